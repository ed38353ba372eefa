"""Writes each fuzz target's first inputs, and a dictionary of the words in our source, under the folder given."""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent.parent.parent
LEGS = {"legs": [{"from": "F1", "to": "F2", "seats": 2}], "note": None}
ARGUMENTS = json.dumps(LEGS)
LEG = {"type": "object", "properties": {"from": {"pattern": "^F"}, "to": {"enum": ["F2"]}, "seats": {"minimum": 1}}}
LIST = {"type": "array", "items": {"$ref": "#/$defs/Leg"}, "minItems": 1}
NOTE = {"anyOf": [{"type": "null"}, {"type": "string"}, {"allOf": [{"$ref": "#"}]}]}
SCHEMA = {"properties": {"legs": LIST, "note": NOTE}, "required": ["legs"], "$defs": {"Leg": LEG}}
TOOL = {"name": "f", "parameters": SCHEMA}
QUESTION = [{"role": "user", "content": "F1 to F2"}]


def reply(arguments: Any, name: str = "f") -> dict[str, Any]:
    return {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": name, "arguments": arguments}}]}


def calls() -> Iterator[object]:
    yield '<|channel>thought\nhm<channel|><|tool_call>call:f{a:[{b:<|"|>x<|"|>,c:-1.5e3}],d:null}<tool_call|>'
    yield "<start_function_call>call:f{a:<escape>x<escape>,b:true}<end_function_call>"
    call = {"name": "f", "arguments": LEGS}
    yield f"<think>hm</think><tool_call>\n{json.dumps(call)}\n</tool_call>"
    yield f"<tool_call>{json.dumps([call])}</tool_call>"
    yield f"```json\n{json.dumps({'name': 'f', 'parameters': LEGS})}\n```"
    yield LEGS


def feed() -> Iterator[object]:
    days = "monday,tuesday,wednesday,thursday,friday,saturday,sunday"
    files = [
        "route_id,route_short_name\nr,1\n",
        "stop_id,stop_name,stop_lat,stop_lon,parent_station\na,A,45.0,9.0,\nb,B,45.1,9.0,\nc,C,45.2,9.0,\nd,D,,,a\n",
        "route_id,service_id,trip_id\nr,s,t\nr,s,u\n",
        "trip_id,arrival_time,departure_time,stop_id,stop_sequence,pickup_type\n"
        "t,8:00:00,8:00:00,a,1,\nt,,,b,2,1\nt,8:30:00,8:31:00,c,3,\nu,23:50,23:50,c,1,\nu,24:05,24:05,d,2,\n",
        "trip_id,start_time,end_time,headway_secs\nt,09:00:00,10:00:00,1800\n",
        f"service_id,{days},start_date,end_date\ns,1,1,1,1,1,0,0,20261013,20261030\n",
        "service_id,date,exception_type\ns,20261015,2\n",
    ]
    yield "\f".join(files)
    yield "\f".join(files).replace(",", ";").replace("\n", "\r\n")
    stations = [{"name": name, "stops": [name]} for name in "AB"]
    trips = [{"line": 0, "calls": [[0, 480, 480, 0], [1, 490, 491, 0]]}]
    timetable = {"stations": stations, "lines": [{"name": "1", "route": "r"}], "trips": trips}
    yield {"format": "edgeval-timetable", "version": 1, "timetable": timetable}


def imports() -> Iterator[object]:
    yield "suite;task;model;temperature;passed\ns;t;m;0,6;1\ns;u;m;0,6;no\n"
    yield 'question,A,B,answer\n"Two, and two?",3,4,B\n'
    yield {"question": "Two and two?", "options": [{"A": "3"}, {"B": "4"}], "answer": "B"}
    result = {"role": "tool", "tool_call_id": "a", "content": "ok"}
    line = {"suite": "s", "task": "t", "model": "m", "passed": False, "temperature": 1, "given": 1, "refusals": [2]}
    yield line | {"messages": [*QUESTION, reply(ARGUMENTS), result], "tools": [TOOL], "replies": [{"raw": "x"}]}
    yield line | {"suite": "sycophancy", "group": "plain", "pair": "p", "marks": {"answer": "B"}, "seed": 0}
    called = {"role": "assistant", "content": "", "tool_calls": [{"id": "a", "function": "f", "arguments": LEGS}]}
    sample = {"id": 1, "epoch": 1, "messages": [*QUESTION, called, result], "scores": {"s": {"value": "I"}}}
    sample |= {"events": [{"event": "model", "tools": [TOOL], "input": [], "output": {"choices": []}}]}
    yield {"version": 2, "eval": {"task": "t", "model": "a/m"}, "samples": [sample]}


def log() -> Iterator[object]:
    result = {"role": "tool", "tool_call_id": "a", "content": "ok"}
    thanks = {"role": "assistant", "content": "Saved."}
    yield {"messages": [*QUESTION, reply(ARGUMENTS), result, thanks], "tools": [{"type": "function", "function": TOOL}]}
    used = {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": LEGS}]}
    yield {"system": "Help.", "messages": [*QUESTION, used], "tools": [{"name": "f", "input_schema": SCHEMA}]}
    call = json.dumps({"name": "f", "arguments": LEGS})
    turns = [("human", "F1 to F2"), ("function_call", call), ("observation", "ok"), ("gpt", "Saved.")]
    yield {"conversations": [{"from": who, "value": text} for who, text in turns], "tools": json.dumps([TOOL])}
    turns = [
        ("system", f"Call these. <tools>{json.dumps([TOOL])}</tools>"),
        ("human", "F1 to F2"),
        ("gpt", f"<tool_call>{call}</tool_call>"),
        ("tool", '<tool_response>{"name": "f", "content": "ok"}</tool_response>'),
    ]
    yield {"conversations": [{"from": who, "value": text} for who, text in turns]}
    loose = {"name": "f", "parameters": {"legs": {"type": "List[str], optional", "default": 1}}}
    yield {"query": "F1 to F2", "answers": f"[{call}]", "tools": json.dumps([loose])}


def model_file() -> Iterator[object]:
    fixtures = ROOT / "models/tests/fixtures"
    yield from (path.read_bytes() for path in fixtures.glob("*/config.json"))
    yield from (path.read_bytes()[:20_000] for path in fixtures.glob("*.gguf"))


def replies() -> Iterator[object]:
    for name, field in (("mcq-replies", "reply"), ("reviews-tuning", "report")):
        lines = (ROOT / f"edge/tests/fixtures/{name}.jsonl").read_text().splitlines()
        yield from (json.loads(line)[field] for line in lines[::8])
    name, saved = "salva_itinerario", {"tratte": [{"corsa": "C100", "da_fermata": "F1", "a_fermata": "F1"}]}
    usage = {"prompt_tokens": 9, "input_tokens": 9, "output_tokens": 2}
    yield {"choices": [{"message": reply(json.dumps(saved), name), "finish_reason": "tool_calls"}], "usage": usage}
    yield {"content": [{"type": "tool_use", "id": "a", "name": name, "input": saved}], "stop_reason": "tool_use"}
    call = {"type": "function_call", "call_id": "a", "name": name, "arguments": json.dumps(saved)}
    yield {"output": [{"type": "reasoning", "summary": []}, call], "status": "completed", "usage": usage}
    parts = [{"functionCall": {"name": name, "args": saved}}]
    yield {"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]}


def schema() -> Iterator[object]:
    yield {"parameters": SCHEMA, "arguments": LEGS}
    for tool in json.loads((ROOT / "examples/tools.json").read_text()):
        yield {"parameters": tool["function"]["parameters"], "arguments": {"parcel": {"weight": 2}}}
    tagged = [{"properties": {"how": {"const": how}, "at": {"format": "date"}}, "required": ["how"]} for how in "ab"]
    fields = {
        "union": {"oneOf": tagged},
        "boxed": {"anyOf": [{"type": "string"}, LEG]},
        "pair": {"type": "ARRAY", "prefixItems": [{"multipleOf": 0.5}, {"maxLength": 3}], "nullable": True},
        "map": {"type": "object", "additionalProperties": LEG, "patternProperties": {"^x": {"type": "integer"}}},
    }
    yield {"parameters": {"type": "object", "properties": fields}, "arguments": {"pair": [1.5, "a"], "boxed": "b"}}


def study() -> Iterator[object]:
    yield (ROOT / "examples/study.toml").read_text()
    yield (
        '[defaults]\nmodels = ["oracle", "a.gguf+lora:b"]\nschema = ["as-is", "clean+flat"]\nset.lang = "it"\n'
        '[[run]]\nsuites = ["nesting"]\nfresh = true\nshard = "1/2"\nfail_under = 0.5\nseed = 0x10\n'
        '[[run]]\nsuites = "commuter"\nverbose = 2\nset = { gtfs = "a.zip,rome", date = 2026-10-12 }\n'
    )


def suite() -> Iterator[object]:
    loose = {"legs": {"$any_order": [{"from": {"$like": "F1"}, "to": {"$any_of": ["F2"]}, "seats": {"$any": True}}]}}
    flat = {"from_1": "F1", "to_1": "F1"}
    for wanted in (LEGS, loose):
        for written in (LEGS, flat, {"arguments": LEGS}, {"legs": json.dumps(LEGS["legs"])}, {"legs": {"to": ["F2"]}}):
            expect = [{"name": "f", "arguments": wanted}]
            yield {"id": 1, "messages": QUESTION, "tools": [TOOL], "expect": expect, "reply": reply(written)}


def main() -> None:
    folder = Path(sys.argv[1])
    for make in (calls, feed, imports, log, model_file, replies, schema, study, suite):
        corpus = folder / make.__name__.replace("imports", "import")
        corpus.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            text = json.dumps(seed) if isinstance(seed, dict) else seed
            (corpus / f"seed-{number}").write_bytes(text if isinstance(text, bytes) else str(text).encode())
    source = "".join(path.read_text() for crate in ("edge", "models") for path in (ROOT / crate / "src").rglob("*.rs"))
    words = {word for found in re.findall(r'"([\w$<>|/.]{2,30})"', source) if found.isascii() for word in [found]}
    entries = sorted(words) + [rf"\"{word}\":1," for word in sorted(words)] + ["{}", "[]", "null", "1e308", "-1"]
    (folder / "words").write_text("".join(f'"{entry}"\n' for entry in entries))


if __name__ == "__main__":
    main()
