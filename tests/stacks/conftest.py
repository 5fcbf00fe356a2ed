"""The browser is imported on first use, since only one stack has it."""

import pytest


@pytest.fixture(scope="module")
def browser():
    from support.browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    from support.browser import watched_page

    with watched_page(browser) as page:
        yield page
