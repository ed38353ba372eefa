"""The report's size, and how soon Chromium shows it, for 10,000 episodes. It needs playwright."""

import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import common
from playwright.sync_api import Page, sync_playwright


def seconds_until(page: Page, selector: str, action: Callable[[], object]) -> float:
    started = time.monotonic()
    action()
    page.wait_for_selector(selector)
    return time.monotonic() - started


def use(page: Page, report: Path) -> list[float]:
    drawing = seconds_until(page, "#findings", lambda: page.goto(report.as_uri()))
    page.click("#suite-0")
    grid = seconds_until(page, "#tasks tbody a", lambda: page.click("#view-tasks"))
    opening = seconds_until(page, "dialog .message", page.locator("#tasks tbody a").last.click)
    page.keyboard.press("Escape")
    page.fill("header input", "no transcript has these words")
    searching = seconds_until(page, "#found-transcripts", lambda: page.keyboard.press("Enter"))
    return [drawing, grid, opening, searching]


def main() -> None:
    edgeval = common.parser(__doc__, peer=False).parse_args().edgeval
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store, report = ["--db", Path(folder, "report.db")], Path(folder, "report.html")
        common.run(edgeval, "run", "commuter", "--model", "oracle", "--set", "tasks=1000", "--repeats", 10, *store)
        writing = common.run(edgeval, "report", "--out", report, *store).seconds
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        seconds = [writing, *use(browser.new_context(offline=True).new_page(), report)]
        common.headings("MB", "seconds to write", "to draw", "to show the tasks", "to open a transcript", "to search")
        common.row(f"{report.stat().st_size / 1e6:.1f}", *(f"{one:.2f}" for one in seconds))


if __name__ == "__main__":
    main()
