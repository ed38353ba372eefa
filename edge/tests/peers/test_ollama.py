"""`compat:` and `ollama:` against a real Ollama, which runs tiny models in a context of 512 tokens."""

import json
import os
import shutil
import subprocess
import urllib.request

import pytest
from conftest import ROOT, listening, spare_port

FIXTURES = ROOT / "models/tests/fixtures"
TEMPLATE = "{{ .Tools }}{{ range .Messages }}{{ .Content }}{{ range .ToolCalls }}{{ . }}{{ end }}{{ end }}"


class Ollama:
    def __init__(self, folder):
        self.folder, self.port = folder, spare_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = os.environ | {
            "HOME": str(folder),
            "OLLAMA_HOST": f"127.0.0.1:{self.port}",
            "OLLAMA_MODELS": str(folder / "models"),
            "OLLAMA_CONTEXT_LENGTH": "512",
            "OLLAMA_NO_CLOUD": "1",
        }

    def create(self, name, file, more=""):
        (self.folder / "Modelfile").write_text(f"FROM {FIXTURES / file}\nPARAMETER num_thread 1\n{more}")
        subprocess.run(["ollama", "create", name], cwd=self.folder, env=self.env, check=True, capture_output=True)
        return f"compat:{name}@{self.url}"

    def prompt(self, model, tools):
        """What the model would be shown."""
        body = {"model": model, "messages": [{"role": "user", "content": "?"}], "tools": tools}
        request = json.dumps(body | {"_debug_render_only": True}).encode()
        with urllib.request.urlopen(f"{self.url}/v1/chat/completions", request) as response:
            return json.load(response)["_debug_info"]["rendered_template"]


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    if not shutil.which("ollama"):
        pytest.skip("it needs ollama on the PATH")
    ollama = Ollama(tmp_path_factory.mktemp("ollama"))
    with listening(["ollama", "serve"], ollama.port, env=ollama.env, stderr=subprocess.DEVNULL):
        yield ollama


def task(name, messages=("book it",), parameters=None):
    turns = [{"role": ["user", "assistant"][at % 2], "content": text} for at, text in enumerate(messages)]
    tool = {"type": "function", "function": {"name": "book", "parameters": parameters or {"type": "object"}}}
    return {"id": name, "messages": turns, "tools": [tool], "expect": []}


def test_a_row_names_only_the_settings_that_change_what_ollama_does(edgeval, ollama):
    edgeval.write_lines("a.jsonl", [task("a")])
    sweep = "run a.jsonl --max-tokens 2 --thinking on,off --decoding free,constrained --min-p 1 --top-k 1"
    said = edgeval(f"{sweep} --model {ollama.create('thinker', 'gemma4-trained.gguf')}").stderr
    assert all(f"does not take {flag}" in said for flag in ["--decoding constrained", "--min-p", "--top-k"])
    assert "samples at temperature 1" in said
    off, on = edgeval.table("thinking", "decoding", "min_p", "top_k", "input_tokens")
    assert [off[:4], on[:4]] == [[False, "free", None, None], [True, "free", None, None]]
    # The prompt asks for thinking.
    assert on[4] > off[4]

    plain = ollama.create("plain", "llama.gguf", f'TEMPLATE """{TEMPLATE}"""')
    rows = edgeval.json(f"{sweep} --effort low --model {plain}")
    assert [[row["thinking"], row["effort"], row["errored"]] for row in rows] == [[None, None, 0]]


def test_a_conversation_that_ollama_cuts_short_is_a_full_context(edgeval, ollama):
    tasks = [task("fits"), task("clipped", ["book it " * 100]), task("dropped", ["book it " * 300, "Yes?", "book it"])]
    edgeval.write_lines("a.jsonl", tasks)
    model = ollama.create("thinker", "gemma4-trained.gguf")
    assert "OLLAMA_CONTEXT_LENGTH" in edgeval(f"run a.jsonl --max-tokens 2 --model {model}").stderr
    full = {episode["task"]: episode["ending"] == "context_full" for episode in edgeval.export()}
    assert full == {"fits": False, "clipped": True, "dropped": True}


def test_references_reach_the_model_and_what_does_not_is_a_loss(edgeval, ollama):
    place = {"type": "object", "properties": {"city": {"type": "string", "pattern": "^[A-Z]"}}}
    by_reference = {"type": "object", "properties": {"to": {"$ref": "#/$defs/place"}}, "$defs": {"place": place}}
    inlined = {"type": "object", "properties": {"to": place}}
    tasks = [task("reference", parameters=by_reference), task("inlined", parameters=inlined)]
    model = ollama.create("thinker", "gemma4-trained.gguf")
    as_written, as_inlined = (ollama.prompt("thinker", one["tools"]) for one in tasks)
    assert "city" not in as_written and "city" in as_inlined and "A-Z" not in as_inlined

    edgeval.write_lines("a.jsonl", tasks)
    edgeval(f"run a.jsonl --max-tokens 2 --model {model}")
    first, second = edgeval.export()
    assert first["usage"]["input_tokens"] == second["usage"]["input_tokens"]
    assert first["schema_losses"] == [{"tool": "book", "path": "$.to.city", "keyword": "pattern"}]


def test_other_weights_under_the_same_name_get_a_row_of_their_own(edgeval, ollama):
    edgeval.write_lines("a.jsonl", [task("a")])
    for file, has_changed in [("llama.gguf", False), ("llama.gguf", False), ("gemma4-trained.gguf", True)]:
        model = ollama.create("same", file, f'TEMPLATE """{TEMPLATE}"""')
        assert ("has changed" in edgeval(f"run a.jsonl --max-tokens 2 --model {model}").stderr) == has_changed
    assert edgeval.table("episodes") == [[1], [1]]


def logits(edgeval, *model):
    tokens = ",".join(str(at * 37 % 250) for at in range(40))
    rows = json.loads(edgeval(["model", "logits", *model, "--tokens", tokens, "--device", "cpu"]).stdout)
    return [value for row in rows for value in row[:250]]


@pytest.mark.parametrize("folder", ["gemma3-text", "ministral3", "qwen35", "lfm2"])
def test_what_ollamas_own_converter_wrote_is_the_same_model(edgeval, ollama, folder):
    ollama.create(f"converted:{folder}", folder)
    edgeval.env["OLLAMA_MODELS"] = ollama.env["OLLAMA_MODELS"]
    assert logits(edgeval, f"ollama:converted:{folder}") == pytest.approx(logits(edgeval, FIXTURES / folder), abs=1e-3)


def test_what_its_converter_garbles_is_refused(edgeval, ollama):
    """It reads neither the newer place of RoPE's base, nor a head size that the width does not imply."""
    edgeval.env["OLLAMA_MODELS"] = ollama.env["OLLAMA_MODELS"]
    for folder, cause in [("qwen2", "RoPE base is 0"), ("llama", "only a part of each head")]:
        ollama.create("garbled", folder)
        assert cause in edgeval("model logits ollama:garbled --tokens 1", code=2).stderr


def test_a_stored_model_is_listed_and_runs_with_its_adapter(edgeval, ollama):
    ollama.create("stored", "gemma4-edge-Q4_0.gguf")
    ollama.create("me/tuned:v1", "llama.gguf", f"ADAPTER {FIXTURES / 'llama-lora.gguf'}")
    edgeval.env["OLLAMA_MODELS"] = ollama.env["OLLAMA_MODELS"]
    names = {model["name"] for model in edgeval.json("model list") if model["source"] == "ollama"}
    assert {"ollama:stored:latest", "ollama:me/tuned:v1"} <= names
    tuned = logits(edgeval, FIXTURES / "llama.gguf", "--lora", FIXTURES / "llama-lora.gguf")
    assert logits(edgeval, "ollama:me/tuned:v1") == tuned

    edgeval("run nesting --model ollama:stored --limit 2 --max-tokens 4 --temperature 0 --device cpu")
    assert edgeval.table("model", "where", "episodes") == [["ollama:stored", "cpu", 2]]
    assert "all identical" in edgeval("replay").stderr
