"""Exported logs in Inspect AI's reader, and in `inspect view` under headless Chromium."""

import sys

from browser import Browser
from conftest import listening, spare_port
from inspect_ai.log import read_eval_log
from trips import store_trips


def test_exported_logs_load_in_inspect_and_open_in_its_viewer(edgeval):
    store_trips(edgeval)
    edgeval("run commuter --model oracle --limit 2 --repeats 2")
    edgeval("run nesting --model lazy --limit 5")
    paths = [edgeval.folder / path for path in edgeval("export --format inspect").stdout.split()]
    logs = [read_eval_log(path) for path in paths]
    found = [[log.eval.task, len(log.samples), log.results.scores[0].metrics["accuracy"].value] for log in logs]
    assert found == edgeval.table("suite", "episodes", "score") and logs[0].eval.model == "scripted/oracle"
    event = [event for event in logs[0].samples[0].events if event.event == "model"][1]
    assert len(event.input) == 4 + len(logs[0].samples[0].messages[2].tool_calls) - 1 and len(event.tools) == 5

    port = spare_port()
    command = [sys.executable, "-m", "inspect_ai._cli.main", "view", "--port", port]
    env = edgeval.env | {"XDG_DATA_HOME": str(edgeval.folder)}
    with listening(command, port, cwd=edgeval.folder, env=env), Browser("chromium") as page:
        sample = f"samples/sample/{logs[0].samples[0].id}/1/messages"
        page.driver.get(f"http://127.0.0.1:{port}/#/logs/{paths[0].name}/{sample}")
        page.until(lambda: "salva_itinerario" in page.run("return document.body.textContent"), seconds=60)
