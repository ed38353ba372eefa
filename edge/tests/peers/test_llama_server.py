"""`compat:` against a real llama-server, which runs a tiny Gemma 4 that has learnt one call by heart."""

import json
import shutil
import subprocess
import time
import urllib.request

import pytest
from conftest import ROOT, spare_port

FIXTURES = ROOT / "models/tests/fixtures"
TEMPLATE = ROOT.parent / "shared/data/chat/templates/gemma4-r4-2026-07-09-edge.jinja"


@pytest.fixture
def model(edgeval):
    if not shutil.which("llama-server") or not TEMPLATE.exists():
        pytest.skip(f"it needs llama-server on the PATH, and {TEMPLATE}")
    port = spare_port()
    options = [
        "--jinja",
        "--chat-template-file",
        TEMPLATE,
        "-c",
        1024,
        "--parallel",
        1,
        "-t",
        1,
        "--port",
        port,
        "--api-key",
        "right-key",
    ]
    with subprocess.Popen(list(map(str, ["llama-server", "-m", FIXTURES / "gemma4-trained.gguf", *options]))) as server:
        try:
            while server.poll() is None:
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                except OSError:
                    time.sleep(0.1)
            edgeval.env["COMPAT_API_KEY"] = "right-key"
            yield f"compat:tiny@http://127.0.0.1:{port}"
        finally:
            server.kill()


def test_a_nested_call_a_full_context_and_a_wrong_key(edgeval, model):
    learnt = json.loads((FIXTURES / "gemma4-trained.json").read_text())
    task = {
        "tools": learnt["tools"],
        "expect": [{"name": learnt["tools"][0]["function"]["name"], "arguments": learnt["arguments"]}],
    }
    prompts = {"fits": "book it", "long": "book it " * 2000}
    edgeval.write_lines(
        "book.jsonl",
        [{"id": name, "messages": [{"role": "user", "content": text}], **task} for name, text in prompts.items()],
    )
    sweep = f"run book.jsonl --model {model} --temperature 0 --thinking on,off --max-tokens 200"
    edgeval(sweep)
    assert edgeval.table("thinking", "passed", "context_full", "errored") == [[False, 1, 1, 0], [True, 1, 1, 0]]
    edgeval.env["COMPAT_API_KEY"] = "wrong-key"
    assert "the key was refused" in edgeval(f"{sweep} --seed 1", code=1).stderr
