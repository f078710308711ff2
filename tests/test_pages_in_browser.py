"""Each kind of page, opened in headless Chromium."""

import os
import shutil

import pytest
from page_cases import NAME, PAGES

playwright = pytest.importorskip("playwright.sync_api", reason="browser tests need: pip install playwright")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="browser tests need chromium on PATH")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    root = hasattr(os, "geteuid") and os.geteuid() == 0
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET, chromium_sandbox=not root)


@pytest.fixture
def opened(browser, tmp_path):
    """Fails the test if the page logs an error, or asks for anything but itself."""
    tab, file, faults = browser.new_page(offline=True), tmp_path / "page.html", []
    tab.on("console", lambda message: message.type == "error" and faults.append(message.text))
    tab.on("pageerror", lambda error: faults.append(str(error)))
    own = (file.as_uri(), "data:", "blob:")
    tab.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))

    def show(kind):
        file.write_text(PAGES[kind](), encoding="utf-8")
        tab.goto(file.as_uri())
        tab.wait_for_selector("body.drawn")
        return tab

    yield show
    tab.close()
    assert faults == []


@pytest.mark.parametrize("kind", PAGES)
def test_a_page_draws_offline_and_names_stay_text(opened, kind):
    tab = opened(kind)
    assert tab.locator(".chart.js-plotly-plot").count() == tab.locator(".chart").count() >= 2
    assert NAME in tab.inner_text("body")
    assert (
        any("</script><b>x" in text for text in tab.locator("svg text").all_text_contents())
        or kind == "search"
    )
    assert tab.locator("b, img, a, tspan[style*=bold]").count() == 0


def test_the_timeline_zooms_from_passes_to_layers(opened):
    tab = opened("run")
    tab.locator(".timeline").scroll_into_view_if_needed()
    box = tab.locator(".timeline canvas").bounding_box()
    lane = box["y"] + box["height"] / 6

    def tips():
        seen = ""
        for step in range(1, 12):
            tab.mouse.move(box["x"] + box["width"] * step / 12, lane)
            seen += tab.text_content(".tip")
        return seen

    before = tips()
    assert "0F" in before
    assert "layer" not in before
    tab.mouse.move(box["x"] + box["width"] * 0.01, lane)
    tab.mouse.down()
    tab.mouse.move(box["x"] + box["width"] * 0.2, lane, steps=3)
    tab.mouse.up()
    whole = "JSON.parse(document.querySelector('.timeline script').textContent).step"
    assert tab.evaluate(f"document.querySelector('.axes').layout.xaxis.range[1] / {whole}") < 0.25
    assert "layer 0" in tips()
