"""One contract, which every provider's client must keep."""

import json
import time

import openai
import pytest
import sdk_types
import services
from services import KEY, Fault, Turn

ONE = "run commuter --limit 1 --model"
PRICE = "{ input = 2, cached = 1, output = 10 }"
# 400 fresh tokens, 600 cached ones and 50 written.
DOLLARS = (400 * 2 + 600 * 1 + 50 * 10) / 1e6


def says_no(*_):
    return Turn(text="No.")


@pytest.fixture
def start(edgeval):
    started = []

    def start(kind, script):
        started.append(kind(script))
        return started[-1], started[-1].attach(edgeval)

    yield start
    for service in started:
        service.server.shutdown()
        assert not service.violations, service.violations[0]


def give_prices(edgeval, kind):
    (edgeval.folder / "prices.toml").write_text(f'date = 2026-01-02\n[models]\n"{kind.name}:m" = {PRICE}')


@pytest.mark.parametrize("kind", services.ALL)
class TestContract:
    def test_mistakes_are_kept_and_replayed_in_a_form_that_the_server_takes(self, edgeval, start, kind):
        broken = "{\"nome\": 'Termini'"
        turns = [
            Turn([("cerca_fermata", '{"nome":"Termini"}'), ("cerca_fermata", '{"nome": 5}')], "Two at once."),
            Turn([("cerca_fermata", broken)]),
            Turn([("no.such tool", "{}")]),
            Turn(text="Done."),
        ]
        service, model = start(kind, lambda _, turn: turns[turn])
        give_prices(edgeval, kind)
        edgeval(f"{ONE} {model} --prices prices.toml")

        [episode] = edgeval.export()
        messages = episode["messages"][2:]
        assert [message["role"][0] for message in messages] == list("attatata")
        assert messages[0]["content"] == "Two at once." and messages[0]["reasoning_content"].startswith("Hm")
        assert "Termini" in messages[1]["content"] and "5 is not of type" in messages[2]["content"]
        assert "no tool no.such tool" in messages[6]["content"] and messages[7]["content"] == "Done."
        unread = "truncated" if kind is services.Anthropic else "malformed"
        assert [finding["class"] for finding in episode["findings"]] == [
            "wrong_type",
            unread,
            "unknown_tool",
            "no_call",
        ]
        assert kind is services.Anthropic or broken in messages[3]["tool_calls"][0]["function"]["arguments"]
        assert (
            "5 is not of type" in json.dumps(service.bodies[-1])
            and episode["run"]["asked"]["price_date"] == "2026-01-02"
        )

        dollars = pytest.approx(4 * (services.BILLED if kind is services.OpenRouter else DOLLARS))
        counts = "input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens"
        assert edgeval.table("where", "errored", "dollars", *counts) == [[kind.name, 0, dollars, 4000, 2400, 200, 120]]

    def test_names_are_mapped_and_come_back(self, edgeval, start, kind):
        schema = {"type": "object", "properties": {"año": {"type": "integer"}}, "required": ["año"]}
        names = ["car_value", "car.value", "9" * 70]
        tools = [
            {"type": "function", "function": {"name": name, "description": "d", "parameters": schema}} for name in names
        ]
        earlier = {"id": "old:1", "type": "function", "function": {"name": "car.value", "arguments": '{"año": 1}'}}
        messages = [
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": "", "tool_calls": [earlier]},
            {"role": "tool", "tool_call_id": "old:1", "content": "7"},
            {"role": "user", "content": "Again"},
        ]
        expect = [{"name": name, "arguments": {"año": at}} for at, name in enumerate(names)]
        edgeval.write_lines("cars.jsonl", [{"id": "a", "messages": messages, "tools": tools, "expect": expect}])

        def calls_each(body, _):
            return Turn(
                [(name, json.dumps({own["required"][0]: at})) for at, (name, own) in enumerate(service.tools(body))]
            )

        service, model = start(kind, calls_each)
        edgeval(f"run cars.jsonl --model {model}")
        assert edgeval.table("passed") == [[1]]

    def test_a_row_shows_just_what_was_sent(self, edgeval, start, kind):
        service, model = start(kind, says_no)
        edgeval(f"{ONE} {model} --temperature 0,0.6")
        edgeval(f"{ONE} {model} --temperature 0,0.6 --effort low,high --decoding constrained")
        rows = [(row[0], row[1], row[2] == "constrained") for row in edgeval.table("temperature", "effort", "decoding")]
        assert sorted(map(service.sent, service.bodies), key=str) == sorted(rows, key=str)
        assert len(rows) == {services.Anthropic: 3, services.OpenAi: 4}.get(kind, 6)
        assert kind is not services.Anthropic or "default" in edgeval("table").stdout

    def test_endings_are_told_from_outages(self, edgeval, start, kind):
        answers = iter([Turn(text="Well", is_cut=True), kind.too_long, Fault(400, {"error": {"message": "Bad."}})])
        _, model = start(kind, lambda *_: next(answers))
        edgeval(f"{ONE} {model} --repeats 3 --concurrency 1", code=1)
        assert edgeval.table("cut_off", "context_full", "errored", "score") == [[1, 1, 1, 0]]

    def test_retries_are_bounded_and_the_next_run_retries_the_episode(self, edgeval, start, kind):
        faults = [Fault(status, {"error": {"message": "busy"}}) for status in (529, 503, 500, 408)]
        faults.append(Fault(429, {}, {"Retry-After": "0.7"}))
        times = []
        service, model = start(
            kind, lambda *_: times.append(time.monotonic()) or (faults.pop(0) if faults else says_no())
        )
        assert "after 4 attempts" in edgeval(f"{ONE} {model}", code=1).stderr
        assert edgeval.table("errored", "score") == [[1, None]]
        edgeval(f"{ONE} {model}")
        assert edgeval.table("errored", "score") == [[0, 0]] and len(service.bodies) == 6 and times[5] - times[4] >= 0.7

    def test_a_bad_key_or_an_empty_account_stops_only_that_model(self, edgeval, start, kind):
        service, model = start(kind, lambda *_: kind.no_credit)
        sweep = f"run commuter --model {model} --model oracle --concurrency 1"
        assert "the account has no credit" in edgeval(sweep, code=1).stderr
        edgeval.env[kind.key_variable] = "wrong-key-0123456789"
        ran = edgeval(sweep, code=1)
        assert "the key was refused" in ran.stderr and "wrong-key" not in ran.stderr + ran.stdout
        assert len(service.bodies) == 2 and sorted(edgeval.table("episodes", "passed")) == [[1, 0], [10, 10]]
        assert b"wrong-key" not in (edgeval.folder / "edgeval.db").read_bytes()

    def test_a_key_goes_only_to_its_own_service_and_is_stored_nowhere(self, edgeval, start, kind):
        edgeval.env |= {other.key_variable: "another-services-key" for other in services.ALL}
        service, model = start(kind, lambda *_: Turn(text=f"Your key is {KEY}."))
        edgeval(f"run commuter --model {model} --concurrency 3")
        assert "another-services-key" not in str(service.headers) and service.most_active <= 3
        assert KEY.encode() not in (edgeval.folder / "edgeval.db").read_bytes()

    def test_spending_stops_at_the_cap_and_a_dry_run_spends_nothing(self, edgeval, start, kind):
        service, model = start(kind, says_no)
        give_prices(edgeval, kind)
        sweep, each = (
            f"run commuter --model {model} --prices prices.toml",
            services.BILLED if kind is services.OpenRouter else DOLLARS,
        )
        assert [row["to_run"] for row in edgeval.json(f"{sweep} --dry-run")] == [10]
        assert not service.bodies and not (edgeval.folder / "edgeval.db").exists()
        assert "with 6 episodes left" in edgeval(f"{sweep} --max-cost {3.5 * each}").stderr
        assert len(service.bodies) == 4 and edgeval.table("episodes", "errored") == [[4, 0]]
        assert [(row["stored"], row["to_run"]) for row in edgeval.json(f"{sweep} --dry-run")] == [(4, 6)]


def test_a_setting_that_the_server_refuses_becomes_its_default_and_runs_once(edgeval, start):
    refusal = Fault(
        400, {"error": {"message": "Unsupported parameter: 'temperature' is not supported with this model."}}
    )
    service, model = start(services.OpenAi, lambda body, _: refusal if "temperature" in body else says_no())
    for _ in range(2):
        assert "temperature is left out" in edgeval(f"run commuter --model {model} --temperature 0,0.6,1").stderr
        assert edgeval.table("temperature", "episodes", "errored") == [[None, 10, 0]]
    assert sum("temperature" not in body for body in service.bodies) == 10


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (services.OpenAi, Fault(400, {"error": {"message": "Unsupported parameter: 'reasoning.effort'."}})),
        (services.OpenRouter, Fault(404, {"error": {"message": "No endpoints found that can handle the parameters."}})),
    ],
)
def test_only_the_setting_at_fault_is_given_up(edgeval, start, kind, fault):
    _, model = start(kind, lambda body, _: fault if "reasoning" in body else says_no())
    edgeval(f"{ONE} {model} --temperature 0,1 --top-p 0.9 --effort low")
    assert edgeval.table("temperature", "top_p", "effort", "errored") == [[0, 0.9, None, 0], [1, 0.9, None, 0]]


@pytest.mark.parametrize(
    ("fault", "errored"),
    [
        (Fault(502, {"error": {"message": "error parsing tool call"}}), 1),
        (Fault(400, {"error": {"message": "'max_tokens' is too large. The maximum context length is 8192."}}), 1),
        (Fault(200, {"choices": [{"message": {"content": ""}, "finish_reason": "abort"}]}), 1),
        (Fault(200, {"choices": [{"message": {"content": "Hi \ud83d"}, "finish_reason": "length"}]}), 0),
        (Fault(200, {"choices": [{"message": {"tool_calls": [{"function": {"name": None, "arguments": "{"}}]}}]}), 0),
    ],
)
def test_the_right_party_is_blamed(edgeval, start, fault, errored):
    _, model = start(services.Compat, lambda *_: fault)
    edgeval(f"{ONE} {model} --max-turns 1", code=errored)
    assert edgeval.table("errored") == [[errored]]


def test_an_unknown_price_is_blank_until_one_is_given(edgeval, start):
    _, model = start(services.OpenAi, says_no)
    assert "no known price" in edgeval(f"{ONE} {model} --max-cost 1", code=2).stderr
    edgeval(f"{ONE} {model}")
    assert edgeval.table("dollars") == [[None]]
    give_prices(edgeval, services.OpenAi)
    edgeval("rescore --prices prices.toml")
    assert edgeval.table("dollars") == [[pytest.approx(DOLLARS)]]


def test_a_missing_key_stops_the_sweep_before_it_starts(edgeval, start):
    service, model = start(services.Anthropic, says_no)
    del edgeval.env["ANTHROPIC_API_KEY"]
    assert "set ANTHROPIC_API_KEY" in edgeval(f"{ONE} oracle --model {model}", code=2).stderr
    assert not service.bodies and not edgeval.export()


def test_a_stalled_server_is_an_outage_and_a_redirect_gets_no_key(edgeval, start):
    _, model = start(services.Gemini, lambda *_: time.sleep(3) or says_no())
    assert "timed out" in edgeval(f"{ONE} {model} --timeout 1 --retries 0", code=1).stderr
    other, _ = start(services.Gemini, says_no)
    start(services.Gemini, lambda *_: Fault(307, {}, {"Location": other.url + other.path}))
    assert "redirects" in edgeval(f"{ONE} {model}", code=1).stderr and not other.bodies


def test_a_call_that_the_servers_parser_gave_up_on_is_the_models_mistake(edgeval, start):
    fault = Fault(500, {"error": {"message": "error parsing tool call: raw='{\"nome\": ', err=unexpected end"}})
    service, model = start(services.Compat, lambda body, _: fault if len(body["messages"]) == 2 else says_no())
    give_prices(edgeval, services.Compat)
    edgeval(f"{ONE} {model} --prices prices.toml --max-cost 1")
    assert edgeval.table("dollars") == [[pytest.approx(DOLLARS)]]
    assert len(service.bodies) == 2 and edgeval.export()[0]["findings"][0]["class"] == "malformed"


def test_the_type_check_can_fail():
    kind = openai.types.responses.response_create_params.ResponseCreateParamsNonStreaming
    assert not sdk_types.problems({"model": "m", "input": [{"role": "user", "content": "Hi"}]}, kind)
    for wrong in [
        {"max_tokens": 1},
        {"temperature": "0"},
        {"input": [{"role": "tool", "content": "x"}]},
        {"tools": [{"type": "function", "name": "f"}]},
    ]:
        assert sdk_types.problems(wrong, kind)
