"""The report, and exported logs in `inspect view`, in headless Chromium."""

import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from inspect_ai.log import read_eval_log
from playwright.sync_api import expect, sync_playwright

HOSTILE = "</script><img src=x onerror=\"document.title='hit'\"><!--"
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)


@pytest.fixture
def report(browser, edgeval):
    """Opens the store's report with no network, and fails on any error or request of the page's."""
    complaints = []

    def report(**options):
        edgeval("report --out report.html")
        page = browser.new_context(offline=True, **options).new_page()
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: complaints.append(message.text))
        page.on(
            "request",
            lambda request: request.url.startswith(("file:", "data:", "blob:")) or complaints.append(request.url),
        )
        page.goto((edgeval.folder / "report.html").as_uri())
        return page

    yield report
    assert not complaints


def trip(model, temperature, task, to, text="Saved."):
    """An exported line in which the second leg should end at Bologna."""
    leg = {
        "type": "object",
        "properties": {"from": {"type": "string"}, "to": {"type": "string"}},
        "required": ["from", "to"],
    }
    parameters = {"type": "object", "properties": {"legs": {"type": "array", "items": leg}}, "required": ["legs"]}
    arguments = json.dumps({"legs": [{"from": "Ostia", "to": "Termini"}, {"from": "Termini", "to": to}]})
    call = {
        "id": "c",
        "type": "function",
        "function": {"name": "save", "arguments": arguments if to else arguments[:30]},
    }
    messages = [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": text, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": text},
    ]
    line = {
        "suite": "trips",
        "model": model,
        "temperature": temperature,
        "task": task,
        "passed": to == "Bologna",
        "messages": messages,
    }
    return line | {
        "tools": [{"name": "save", "parameters": parameters}],
        "dollars": 0.01 if model == "good" else None,
        "seconds": 2,
    }


def store_trips(edgeval):
    lines = [
        trip("good", heat, task, "Termini" if task == "t3" else "Bologna")
        for heat in (0, 1)
        for task in ("t1", "t2", "t3")
    ]
    lines += [trip(HOSTILE, 0, task, to, HOSTILE) for task, to in [("t1", "Bologna"), ("t2", "Termini"), ("t3", None)]]
    edgeval.write_lines("trips.jsonl", [*lines, trip("partial", 0, "t1", "Bologna"), trip("partial", 0, "t3", 7)])
    edgeval("import trips.jsonl")


def test_every_view_leads_to_the_wrong_value_and_text_stays_text(edgeval, report):
    store_trips(edgeval)
    page = report()
    first, second = page.locator("#leaderboard table").all()
    assert first.locator("tbody td:first-child").all_inner_texts() == ["1", "1", "3"] and "21–94%" in first.inner_text()
    assert "partial" in second.inner_text() and HOSTILE in first.inner_text()
    assert [page.locator(f"#{chart} .point").count() for chart in ("temperature", "cost")] == [4, 2]
    page.get_by_label("Unit of cost").select_option("seconds")
    assert page.locator("#cost .point").count() == 4

    field = page.locator('.field[title="$.legs[*].to"]')
    assert (
        "1/3" in field.inner_text()
        and field.get_attribute("style")
        and not page.locator('.field[title="$.legs[*].from"]').get_attribute("style")
    )
    field.click()
    expect(page.locator("dialog mark.chosen")).to_have_text('"Termini"')
    before = page.locator("dialog mark").evaluate("mark => mark.previousSibling.textContent")
    assert before.count("Termini") == 2 and before.endswith('"to": ') and HOSTILE in page.locator("dialog").inner_text()
    page.keyboard.press("Escape")

    assert page.locator("#tasks tbody th").all_inner_texts() == [
        "t3",
        "t2",
        "t1",
    ] and "every model fails 1 task: t3" in page.inner_text("#tasks")
    page.locator("#tasks tbody tr").first.locator("button").last.click()
    expect(page.locator("dialog mark")).to_have_text("7")
    assert page.title() == "edgeval report" and page.locator("img").count() == 0


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(edgeval, report, scheme):
    store_trips(edgeval)
    page = report(color_scheme=scheme)
    page.locator('.field[title="$.legs[*].to"]').click()
    expect(page.locator("dialog mark")).to_be_visible()
    worst, background = page.evaluate(Path(__file__).with_name("contrast.js").read_text())
    assert worst >= 4.5 and (background > 0.5) == (scheme == "light")


def test_ten_thousand_episodes_are_drawn_a_page_at_a_time(edgeval, report):
    edgeval("run nesting --model oracle --model lazy --set tasks=1000 --repeats 5")
    page = report()
    assert "10,000 episodes" in page.inner_text("body") and page.locator("*").count() < 2000
    page.get_by_label("Find a task").fill("200-")
    page.locator("#tasks tbody button").last.click()
    expect(page.locator("dialog .body")).to_contain_text("Passed: it made the expected calls")


def test_exported_logs_load_in_inspect_and_open_in_its_viewer(edgeval, browser):
    store_trips(edgeval)
    edgeval("run commuter --model oracle --limit 2 --repeats 2")
    edgeval("run nesting --model lazy --limit 5")
    paths = [edgeval.folder / path for path in edgeval("export --format inspect").stdout.split()]
    logs = [read_eval_log(path) for path in paths]
    found = [[log.eval.task, len(log.samples), log.results.scores[0].metrics["accuracy"].value] for log in logs]
    assert found == edgeval.table("suite", "episodes", "score") and logs[0].eval.model == "scripted/oracle"
    event = [event for event in logs[0].samples[0].events if event.event == "model"][1]
    assert len(event.input) == 4 + len(logs[0].samples[0].messages[2].tool_calls) - 1 and len(event.tools) == 5

    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    command = [sys.executable, "-m", "inspect_ai._cli.main", "view", "--port", str(port)]
    with subprocess.Popen(
        command, cwd=edgeval.folder, env=edgeval.env | {"XDG_DATA_HOME": str(edgeval.folder)}
    ) as viewer:
        try:
            while viewer.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)) != 0:
                time.sleep(0.1)
            page = browser.new_page()
            page.goto(
                f"http://127.0.0.1:{port}/#/logs/{paths[0].name}/samples/sample/{logs[0].samples[0].id}/1/messages"
            )
            expect(page.get_by_text("salva_itinerario").first).to_be_attached(timeout=60_000)
        finally:
            viewer.terminate()
