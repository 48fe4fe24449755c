import pytest

from tests.support.browser import chromium, fresh_page, three_voices


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """One Chromium for a file's tests, with three of the scripted pipeline's voices as its microphone."""
    with chromium(tmp_path_factory.mktemp("browser"), three_voices()) as browser:
        yield browser


@pytest.fixture
def page(browser, tmp_path):
    with fresh_page(browser, tmp_path) as page:
        yield page
