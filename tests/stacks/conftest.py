import pytest


@pytest.fixture(autouse=True)
def no_second_clip_by_chance(monkeypatch):
    """By default, one is due after 10 s. A library's first call can take longer than that."""
    monkeypatch.setattr("wandb_rlvideo._recorder.schedule.FIRST_SECONDS", 300.0)


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    """It is imported on first use, since only one stack has it."""
    from support.browser import launched

    with launched(request.param) as browser:
        yield browser


@pytest.fixture
def page(browser):
    from support.browser import watched_page

    with watched_page(browser) as page:
        yield page
