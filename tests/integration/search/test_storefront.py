"""The demo's storefront in headless Chromium."""

import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from reshelf import Shop
from tests.integration.requirements import skip_or_fail
from tests.integration.servers import ROOT, START_TIMEOUT_SECONDS, find_free_port, is_listening, wait_until

SERVE_SCRIPT = """
import pathlib, sys
from reshelf.cli import demo
demo._serve_storefront(pathlib.Path(sys.argv[1]), int(sys.argv[2]))
"""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or skip_or_fail("chromium is not on the PATH: see .ci/install-chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as launched:
        yield launched


@pytest.fixture(scope="module")
def storefront(browser, tmp_path_factory, imported_directory):
    directory = shutil.copytree(imported_directory, tmp_path_factory.mktemp("storefront") / "shop")
    port = find_free_port()
    with Shop(directory) as shop:
        shop.update_items([{"item": "odd", "title": "<img src=x onerror=alert(1)> parasol", "price": 5}])
    with subprocess.Popen([sys.executable, "-c", SERVE_SCRIPT, directory, str(port)], cwd=ROOT) as process:
        try:
            wait_until(lambda: is_listening(port), START_TIMEOUT_SECONDS)
            yield directory, f"http://127.0.0.1:{port}"
        finally:
            process.terminate()


@pytest.fixture
def page(browser, storefront):
    """Fails the test if the page raises an error or sends a request to another host."""
    hosts, errors = set(), []
    with browser.new_context() as context:
        browser_page = context.new_page()
        browser_page.set_default_timeout(120_000)
        browser_page.on("request", lambda request: hosts.add(urlsplit(request.url).hostname))
        browser_page.on("pageerror", lambda error: errors.append(error))
        browser_page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        browser_page.goto(storefront[1])
        browser_page.wait_for_selector("#personalized li")
        yield browser_page
    assert (hosts, errors) == ({"127.0.0.1"}, [])


def get_item_order(page, column):
    return page.locator(f"#{column} li").evaluate_all("rows => rows.map(row => row.dataset.item)")


def test_storefront_promotes_and_explains_item_in_cart(page, storefront):
    engine_order = get_item_order(page, "engine")
    page.click(f"#engine [data-item='{engine_order[-1]}']")
    page.wait_for_selector("#related .tile")
    page.click("text=Add to cart")
    page.keyboard.press("Escape")
    moved_row = page.wait_for_selector(f"#personalized .up[data-item='{engine_order[-1]}']:has-text('In your cart')")
    assert get_item_order(page, "engine") == engine_order
    shift = len(engine_order) - 1 - get_item_order(page, "personalized").index(engine_order[-1])
    assert f"▲ {shift}" in moved_row.inner_text()
    assert page.inner_text("#cart") == "1"
    assert all(page.locator("#personalized .reason").all_inner_texts())

    page.click("#personalized li")
    page.wait_for_selector("#related .tile")
    with Shop(storefront[0]) as shop:
        assert shop.log.read_events().filter(type="click")["list"][-1].startswith("search-")
    page.click("[aria-label=Close]")
    page.click("text=New visitor")
    page.wait_for_selector("#personalized :text('In your cart')", state="detached")
    assert page.inner_text("#cart") == "0"


def test_storefront_escapes_query_and_titles(page):
    page.fill("#query", "<b>zzz")
    page.keyboard.press("Enter")
    page.wait_for_selector("#notice:has-text('Nothing matches “<b>zzz”')")
    page.fill("#query", "parasol")
    page.keyboard.press("Enter")
    assert page.inner_text("#personalized [data-item=odd] .title") == "<img src=x onerror=alert(1)> parasol"
