"""JUnit output, as junitparser reads it, and the example of a gate in CI."""

import os
import subprocess

from conftest import ROOT, spare_port
from junitparser import Error, Failure, JUnitXml, Skipped


def read(text):
    return JUnitXml.fromstring(text.encode())


def faults(suite):
    return {case.name: [type(result) for result in case.result] for case in suite}


def ask(name, target):
    return {"id": name, "messages": [{"role": "user", "content": "Go."}], "target": target, "match": "exact"}


def test_each_episode_is_a_case_and_any_text_stays_text(edgeval):
    odd = "<b>&\"']]>\x1b\x00\ufffe é"
    edgeval.write_lines("s.jsonl", [ask("done", "Done."), ask(odd, odd)])
    dead = f"compat:m@http://127.0.0.1:{spare_port()}"
    ran = edgeval(f"run s.jsonl --model lazy --model {dead} --retries 0 --fail-under 0.5 --format junit", code=3)
    document = read(ran.stdout)
    gate, outages, lazy = document
    shown = "<b>&\"']]>\\u{1b}\\u{0}\ufffd é"
    assert faults(lazy) == {"done": [], shown: [Failure]}
    assert faults(outages) == {"done": [Error], shown: [Error]}
    assert faults(gate)["s, lazy, scripted"] == []
    assert faults(gate)[f"s, {dead}"] == [Failure]
    assert 'the answer "Done." is not' in list(lazy)[1].result[0].message

    stated = (document.tests, document.failures, document.errors, document.skipped)
    document.update_statistics()
    assert stated == (document.tests, document.failures, document.errors, document.skipped)
    assert [suite.name for suite in read(edgeval("table --format junit").stdout)] == [outages.name, lazy.name]


def test_a_comparison_of_too_few_tasks_is_skipped(edgeval):
    edgeval("run nesting --model oracle --model lazy --limit 3")
    (gate,) = read(edgeval("compare oracle lazy --fail-on-regression --format junit").stdout)
    assert list(faults(gate).values()) == [[Skipped]]


def test_the_example_gate_passes_an_equal_model_and_fails_a_worse_one(edgeval):
    def gate(*candidate):
        command = [ROOT / "examples/ci/gate.sh", ROOT / "examples/tasks.jsonl", "oracle", *candidate]
        ran = subprocess.run(command, cwd=edgeval.folder, env=edgeval.env | {"EDGEVAL": os.environ["EDGEVAL"]})
        report = JUnitXml.fromfile(str(edgeval.folder / "junit.xml"))
        return ran.returncode, report.failures, (edgeval.folder / "summary.md").read_text().splitlines()[0]

    assert gate("oracle") == (0, 0, "### The gate passed")
    assert gate("lazy") == (3, 8, "### The gate failed")
    assert gate(f"compat:m@http://127.0.0.1:{spare_port()}", "--retries", "0")[0] == 3
