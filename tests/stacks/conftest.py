import os

import pytest


@pytest.fixture(autouse=True)
def no_second_clip_by_chance(monkeypatch):
    """By default, one is due after 10 s. A library's first call can take longer than that."""
    monkeypatch.setattr("wandb_rlvideo._recorder.schedule.FIRST_SECONDS", 300.0)


def pytest_generate_tests(metafunc):
    """Firefox is slow, so CI gives it only the tests that are marked, and `make test-heavy` all."""
    if "browser" in metafunc.fixturenames:
        marks = {mark.name for mark in metafunc.definition.iter_markers()}
        if os.getenv("ALL_IN_FIREFOX"):
            names = [] if "only_in_chromium" in marks else ["firefox"]
        else:
            names = ["chromium", *["firefox"] * ("also_in_firefox" in marks)]
        metafunc.parametrize("browser", names, indirect=True, scope="module")


@pytest.fixture(scope="module")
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
