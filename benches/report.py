"""The report's size, and how soon Chromium shows it, for 10,000 episodes. It needs playwright."""

import shutil
import tempfile
import time
from pathlib import Path

import common
from playwright.sync_api import sync_playwright


def main() -> None:
    edgeval = common.parser(__doc__, peer=False).parse_args().edgeval
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        store, report = ["--db", Path(folder, "report.db")], Path(folder, "report.html")
        common.run(edgeval, "run", "commuter", "--model", "oracle", "--set", "tasks=1000", "--repeats", 10, *store)
        writing = common.run(edgeval, "report", "--out", report, *store).seconds
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_context(offline=True).new_page()
        started = time.monotonic()
        page.goto(report.as_uri())
        page.wait_for_selector("#tasks button")
        drawn = time.monotonic()
        page.locator("#tasks tbody button").last.click()
        page.wait_for_selector("dialog .message")
        seconds = [writing, drawn - started, time.monotonic() - drawn]
        common.headings("MB", "seconds to write", "to draw", "to open a transcript")
        common.row(f"{report.stat().st_size / 1e6:.1f}", *(f"{one:.2f}" for one in seconds))


if __name__ == "__main__":
    main()
