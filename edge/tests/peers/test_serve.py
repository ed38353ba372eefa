"""`edgeval serve`, driven by the official client and by Inspect AI."""

import contextlib
import json
import socket
import subprocess
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from conftest import ROOT, Edgeval

FIXTURES = ROOT / "models/tests/fixtures"
TEMPLATE = ROOT.parent / "shared/data/chat/templates/gemma4-r4-2026-07-09-edge.jinja"
STORY = {
    "model": "any",
    "messages": [{"role": "user", "content": "Tell a long story about a café in 東京."}],
    "max_tokens": 24,
}


@contextlib.contextmanager
def serving(edgeval, *options):
    command = edgeval.command(["serve", *options, "--port", 0, "--device", "cpu"])
    with subprocess.Popen(command, env=edgeval.env, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield openai.OpenAI(base_url=server.stdout.readline().strip(), api_key="none", max_retries=0)
        finally:
            server.kill()


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    with serving(Edgeval(tmp_path_factory.mktemp("smol")), "smollm2-135m", "--queue", 4, "--context", 4096) as client:
        yield client


@pytest.fixture
def gemma(edgeval):
    """A tiny Gemma 4 that has learnt one nested call by heart."""
    if not TEMPLATE.exists():
        pytest.skip(f"{TEMPLATE} is absent")
    with serving(edgeval, FIXTURES / "gemma4-trained", "--template", TEMPLATE) as client:
        yield client, json.loads((FIXTURES / "gemma4-trained.json").read_text())


def status(client, path, data=None, **headers):
    request = urllib.request.Request(f"http://127.0.0.1:{client.base_url.port}{path}", data, headers)
    try:
        with urllib.request.urlopen(request) as response:
            return response.status, json.load(response)
    except urllib.error.HTTPError as error:
        return error.code, json.load(error)


def wait_for_requests(client, count):
    for _ in range(1000):
        if status(client, "/health")[1]["requests"] == count:
            return
        time.sleep(0.01)
    pytest.fail(f"the server never had {count} requests")


def test_a_stream_adds_up_to_the_whole_reply(smol):
    asked = {**STORY, "temperature": 1, "seed": 7}
    whole = smol.chat.completions.create(**asked)
    chunks = list(smol.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True}))
    pieces = [chunk.choices[0].delta.content for chunk in chunks if chunk.choices and chunk.choices[0].delta.content]
    assert "".join(pieces) == whole.choices[0].message.content and len(pieces) > 1
    assert (chunks[-1].usage, chunks[-2].choices[0].finish_reason) == (whole.usage, "length")
    for one in [whole, *chunks]:
        type(one).model_validate(one.to_dict())

    stop = whole.choices[0].message.content[20:29]
    cut = "".join(
        chunk.choices[0].delta.content or "" for chunk in smol.chat.completions.create(**asked, stop=stop, stream=True)
    )
    assert cut == whole.choices[0].message.content.split(stop)[0]
    assert [model.id for model in smol.models.list()] == ["smollm2-135m"]


def test_requests_at_once_get_what_they_would_alone_and_unseeded_ones_differ(smol):
    def ask(seed):
        return smol.chat.completions.create(**STORY, temperature=1.5, seed=seed).choices[0].message.content

    with ThreadPoolExecutor(4) as clients:
        together = list(clients.map(ask, [1, 2, None, None]))
    assert together[:2] == [ask(1), ask(2)] and len(set(together)) == 4


def test_bad_requests_get_openais_errors(smol):
    for wrong, words in [
        ({"n": 2}, "`n`"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"temperature": -1}, "temperature"),
        ({"messages": []}, "empty"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            smol.chat.completions.create(**STORY | wrong)
    with pytest.raises(openai.BadRequestError, check=lambda error: error.code == "context_length_exceeded"):
        smol.chat.completions.create(model="m", messages=[{"role": "user", "content": "word " * 5000}], stream=True)
    assert [status(smol, "/v1/chat/completions", data)[0] for data in (b"{", b"[]", b" " * (9 << 20))] == [
        400,
        400,
        413,
    ]
    assert [
        status(smol, "/health", **headers)[0]
        for headers in ({"Host": "example.com"}, {"Origin": "https://example.com"})
    ] == [403, 403]


def test_the_queue_is_bounded_and_a_client_that_leaves_frees_its_work(smol):
    """Each of these would take minutes."""
    clients = [socket.create_connection(("127.0.0.1", smol.base_url.port)) for _ in range(4)]
    for at, client in enumerate(clients):
        body = json.dumps({**STORY, "temperature": 100, "max_tokens": 4000, "stream": at % 2 == 0}).encode()
        client.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body)
        )
    wait_for_requests(smol, 4)
    with pytest.raises(openai.RateLimitError):
        smol.chat.completions.create(**STORY)
    for client in clients:
        client.close()
    wait_for_requests(smol, 0)


def test_streams_of_broken_characters_and_unopened_thoughts_add_up_too(edgeval):
    with serving(edgeval, FIXTURES / "gemma4-edge", "--temperature", 1) as client:
        unopened = 0
        for seed in range(60):
            chunks = client.chat.completions.create(**STORY, seed=seed, stream=True)
            streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
            whole = client.chat.completions.create(**STORY, seed=seed).choices[0]
            assert streamed == (whole.message.content or "")
            thought, closer, _ = whole.raw.partition("<channel|>")
            unopened += bool(thought and closer and "<|channel>" not in thought)
        assert unopened


def test_a_key_is_needed_off_loopback_and_checked_if_set(edgeval):
    assert "needs a key" in edgeval(["serve", FIXTURES / "qwen3", "--host", "0.0.0.0"], code=2).stderr
    edgeval.env["EDGEVAL_API_KEY"] = "secret"
    with serving(edgeval, FIXTURES / "gemma4-edge") as client:
        with pytest.raises(openai.AuthenticationError):
            client.chat.completions.create(**STORY)
        assert client.with_options(api_key="secret").chat.completions.create(**STORY).usage.completion_tokens > 0


@pytest.mark.parametrize("streams", [False, True])
def test_the_client_plays_a_whole_exchange_with_a_tool(gemma, streams):
    client, learnt = gemma
    messages = [{"role": "user", "content": "book it"}]
    asked = {
        "model": "m",
        "messages": messages,
        "tools": learnt["tools"],
        "extra_body": {"chat_template_kwargs": {"enable_thinking": True}},
    }

    def ask():
        if not streams:
            return client.chat.completions.create(**asked).choices[0]
        state = openai.lib.streaming.chat.ChatCompletionStreamState()
        for chunk in client.chat.completions.create(**asked, stream=True):
            state.handle_chunk(chunk)
        return state.get_final_completion().choices[0]

    first = ask()
    [call] = first.message.tool_calls
    assert (first.finish_reason, json.loads(call.function.arguments), first.message.reasoning_content) == (
        "tool_calls",
        learnt["arguments"],
        "two legs",
    )
    messages += [first.message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "ok"}]
    assert ask().message.content == "booked"


def test_a_rewrite_is_applied_and_undone_with_no_change_to_the_client(edgeval):
    """The model knows its tool only without the wrapper, and answers only if its call is replayed so."""
    if not TEMPLATE.exists():
        pytest.skip(f"{TEMPLATE} is absent")
    learnt = json.loads((FIXTURES / "gemma4-trained.json").read_text())
    function = learnt["tools"][0]["function"]
    function["parameters"] = {"type": "object", "properties": {"trip": function["parameters"]}, "required": ["trip"]}
    messages = [{"role": "user", "content": "book it"}]
    thinking = {"chat_template_kwargs": {"enable_thinking": True}}
    asked = {"model": "m", "messages": messages, "tools": learnt["tools"], "extra_body": thinking}
    with serving(edgeval, FIXTURES / "gemma4-trained", "--template", TEMPLATE, "--schema", "unwrapped") as client:
        first = client.chat.completions.create(**asked)
        [call] = first.choices[0].message.tool_calls
        assert json.loads(call.function.arguments) == {"trip": learnt["arguments"]}
        chunks = client.chat.completions.create(**asked, stream=True)
        streamed = [call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or []]
        assert [it.function.arguments for it in streamed] == [call.function.arguments]
        messages += [first.choices[0].message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "ok"}]
        second = client.chat.completions.create(**asked)
    assert second.choices[0].message.content == "booked"
    with_thinking = learnt["prompts"][2:]
    assert [it.usage.prompt_tokens for it in (first, second)] == [len(prompt) for prompt in with_thinking]


def test_inspect_drives_it_and_its_log_comes_back(smol, edgeval, monkeypatch):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import includes
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import tool

    @tool
    def weather():
        async def execute(city: str):
            """Gives the weather.

            Args:
                city: Where.
            """
            return "sunny"

        return execute

    monkeypatch.setenv("EDGE_BASE_URL", str(smol.base_url))
    monkeypatch.setenv("EDGE_API_KEY", "none")
    samples = [Sample("What is the capital of France?", target=target) for target in ("Paris", "zzz")]
    options = {
        "model": "openai-api/edge/m",
        "log_dir": str(edgeval.folder),
        "display": "none",
        "temperature": 0,
        "max_tokens": 16,
    }
    tasks = [inspect_ai.Task(samples, name="plain", scorer=includes())]
    tasks.append(
        inspect_ai.Task(samples[1:], name="tools", solver=[use_tools(weather()), generate("single")], scorer=includes())
    )
    logs = inspect_ai.eval(tasks, max_tasks=1, **options)
    assert [log.status for log in logs] == ["success"] * 2
    edgeval(["import", *edgeval.folder.glob("*.eval")])
    assert edgeval.table("suite", "passed", "episodes", "temperature") == [["plain", 1, 2, 0], ["tools", 0, 1, 0]]


@pytest.mark.parametrize(
    "name, template",
    [("qwen35", "qwen3.5-think"), ("ministral3", "ministral-3-reasoning"), ("lfm2", "lfm2.5-instruct")],
)
def test_each_call_syntax_is_served_whole_and_in_a_stream(edgeval, name, template):
    template = TEMPLATE.with_name(f"{template}.jinja")
    if not template.exists():
        pytest.skip(f"{template} is absent")
    learnt = json.loads((FIXTURES / f"{name}-trained.json").read_text())
    asked = {"model": "any", "messages": [{"role": "user", "content": "book it"}], "tools": learnt["tools"]}
    with serving(edgeval, FIXTURES / f"{name}-trained", "--template", template) as client:
        message = client.chat.completions.create(**asked).choices[0].message
        deltas = [chunk.choices[0].delta for chunk in client.chat.completions.create(**asked, stream=True)]
        [call] = message.tool_calls
        asked["messages"] += [message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": "ok"}]
        answer = client.chat.completions.create(**asked).choices[0].message.content
    assert json.loads(call.function.arguments) == learnt["arguments"] and answer == "booked"
    streamed = "".join(part.function.arguments for delta in deltas for part in delta.tool_calls or [])
    assert streamed == call.function.arguments and not any(delta.content for delta in deltas)
