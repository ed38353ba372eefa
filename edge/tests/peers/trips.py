"""A few imported episodes, in which one model's name and words are hostile HTML."""

import json

HOSTILE = "</script><img src=x onerror=\"document.title='hit'\"><!--"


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
