import pytest
from report_browser import CHROMIUM, open_tab


@pytest.fixture(scope="session")
def tab():
    if not CHROMIUM:
        pytest.skip("Chromium is not installed")
    with open_tab() as tab:
        yield tab


@pytest.fixture
def browse(tab, tmp_path):
    """Opens a page, and checks what must hold for every one."""

    def browse(page, name="group.html"):
        (path := tmp_path / name).write_text(page.html, encoding="utf-8")
        tab.open(path)
        assert tab.complaints == [] and tab.requests == [path.as_uri()]
        assert tab.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
        assert tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return tab

    return browse
