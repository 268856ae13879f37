"""Regenerate docs/site.png from the latest output of `bench leaderboard build`."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

DOCS = Path(__file__).resolve().parent

with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1200, "height": 780})
    page.goto((DOCS.parent / "leaderboard/site/index.html").as_uri())
    page.screenshot(path=DOCS / "site.png")
