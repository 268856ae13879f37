"""The site in Chromium, opened from disk. AXE_CORE is the path of axe-core's axe.min.js."""

import os
import shutil
from pathlib import Path

import pytest

from leaderboards import UNSAFE_MODEL_NAME

CHROMIUM, AXE = shutil.which("chromium"), os.environ.get("AXE_CORE")
DESKTOP_WIDTH, PHONE_WIDTH = 1280, 360

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def load_page(browser, shared_leaderboard):
    """Open pages. Fail on console output, errors, dialogs, or requests outside the site."""
    context, events = browser.new_context(permissions=["clipboard-read", "clipboard-write"]), []
    page, site = context.new_page(), shared_leaderboard.site_directory.as_uri()
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda payload: events.append(payload))
    page.on("request", lambda request: request.url.startswith(site) or events.append(request))

    def open_page(name, width=DESKTOP_WIDTH):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(f"{site}/{name}")
        return page

    yield open_page
    context.close()
    assert events == []


def list_sample_pages(leaderboard):
    filter_sets = [
        {"model": UNSAFE_MODEL_NAME},
        {"model": "Ridge"},
        {"folds": 3},
        {"task": "demo-class"},
    ]
    pages = ["index.html", "models.html", "guide.html", "tasks/alloys.html", "models/ridge.html"]
    return [
        *pages,
        "published/llm.html",
        *(leaderboard.get_entry_page_path(**filters) for filters in filter_sets),
    ]


def get_visible_names(page):
    return page.locator("section").first.locator("tbody tr:visible th > a").all_inner_texts()


@pytest.mark.skipif(not AXE, reason="AXE_CORE is not set")
@pytest.mark.parametrize(("width", "scheme"), [(DESKTOP_WIDTH, "light"), (PHONE_WIDTH, "dark")])
def test_axe_reports_no_accessibility_violations(load_page, shared_leaderboard, width, scheme):
    errors = []
    for name in list_sample_pages(shared_leaderboard):
        page = load_page(name, width)
        page.emulate_media(color_scheme=scheme)
        page.evaluate(Path(AXE).read_text())
        violations = page.evaluate("axe.run({preload: false}).then((all) => all.violations)")
        errors += [
            (name, violation["id"], violation["nodes"][0]["html"]) for violation in violations
        ]
    assert errors == []


def test_mobile_layout_has_no_horizontal_overflow(load_page, shared_leaderboard):
    overflow = "[document.documentElement, ...document.querySelectorAll('.scroll')].some((e) => e.scrollWidth > e.clientWidth)"
    assert [
        name
        for name in list_sample_pages(shared_leaderboard)
        if load_page(name, PHONE_WIDTH).evaluate(overflow)
    ] == []
    row = load_page("tasks/alloys.html", PHONE_WIDTH).locator("tbody tr").first
    assert all(
        row.locator(selector).first.is_visible() for selector in ("th > a", ".score", ".tag")
    )


def test_sorting_and_filtering(load_page, shared_leaderboard):
    page = load_page("tasks/alloys.html")
    ranked = [row["model"] for row in shared_leaderboard.find_rows(task="alloys")]
    for expected in (ranked, ranked[::-1]):
        page.get_by_role("button", name="MAE [J/(mol K)]").click()
        assert get_visible_names(page) == expected
    page.get_by_role("button", name="Rank").click()
    page.get_by_label("Hide models with outside data").check()
    assert get_visible_names(page) == [name for name in ranked if name != "llm"]
    page.get_by_label("Source", exact=True).select_option("Published")
    assert get_visible_names(page) == ["Ridge", "Oracle"]
    page.get_by_role("searchbox").fill("ORA")
    assert (get_visible_names(page), page.inner_text("output")) == (
        ["Oracle"],
        f"1 of {len(ranked)} shown",
    )


def move_focus_to(page, text):
    for _ in range(60):
        page.keyboard.press("Tab")
        focused = "(e => e.ariaLabel ?? e.textContent)(document.activeElement)"
        if page.evaluate(focused).startswith(text):
            assert page.evaluate("getComputedStyle(document.activeElement).outlineStyle") != "none"
            return
    pytest.fail(f"Tab never moves the focus to {text!r}")


@pytest.mark.parametrize("width", [DESKTOP_WIDTH, PHONE_WIDTH])
def test_keyboard_navigation_from_search_to_copy_button(load_page, width):
    page = load_page("index.html", width)
    move_focus_to(page, "Search")
    page.keyboard.type("capacity of alloys\n")
    assert page.locator("[data-find]:visible").count() == 1
    move_focus_to(page, "Heat capacity of alloys")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.inner_text("h1") == "Heat capacity of alloys in J/(mol K)"
    move_focus_to(page, "MAE [")
    page.keyboard.press("Space")
    assert page.locator("th[aria-sort=ascending]").count() == 1
    move_focus_to(page, UNSAFE_MODEL_NAME)
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert page.inner_text("h1") == f"{UNSAFE_MODEL_NAME} on Heat capacity of alloys"
    move_focus_to(page, "Copy the command that trains")
    page.keyboard.press("Enter")
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == page.inner_text("#train code")
