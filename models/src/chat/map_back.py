"""Turns a model's call of a rewritten tool into a call of the original. Written by edgeval.

    arguments = map_back(name, json.loads(text_from_the_model))

It only moves values, and checks none, so validate the result as you did before.
"""

from __future__ import annotations

from typing import Any


def map_back(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    """The original tool's arguments. Raises ValueError for a form that only the original has."""
    for mapping in reversed(MAPPINGS.get(name, [])):
        arguments = _value(mapping, arguments)
    return arguments


def _value(mapping: Any, written: Any) -> Any:
    kind = mapping["kind"]
    if kind == "list" and isinstance(written, list):
        return [_value(mapping["inner"], item) for item in written]
    if kind == "boxed":
        return _unboxed(mapping, written)
    if not isinstance(written, dict):
        return written
    if kind == "object":
        return _object(mapping["fields"], written)
    if kind == "wrapper" and (written or mapping["if_absent"] == "empty_object"):
        return {mapping["name"]: _value(mapping["inner"], written)}
    if kind == "map":
        return {key: _value(mapping["inner"], value) for key, value in written.items()}
    if kind == "union":
        for tag, branch in mapping["branches"]:
            if written.get(mapping["tag"]) == tag:
                return _value(branch, written)
    return written


def _unboxed(mapping: Any, written: Any) -> Any:
    key = mapping["key"]
    if isinstance(written, str):
        raise ValueError(f"the tool takes an object in place of {written!r}")
    if isinstance(written, dict) and list(written) == [key] and isinstance(written[key], str):
        return written[key]
    return _value(mapping["inner"], written)


def _object(fields: list[Any], written: dict[str, Any]) -> dict[str, Any]:
    moved = _keys(fields)
    others = {key: value for key, value in written.items() if key not in moved}
    for field in fields:
        if field["name"] in others:
            raise ValueError(f"the tool has no field {field['name']!r}")
    return {**others, **_fields(fields, written)}


def _keys(fields: list[Any]) -> set[str]:
    """The keys under which the model writes these fields."""
    keys: set[str] = set()
    for field in fields:
        keys |= _keys(field["lifted"]) if "lifted" in field else {field["key"]}
    return keys


def _fields(fields: list[Any], written: dict[str, Any]) -> dict[str, Any]:
    original = {}
    for field in fields:
        is_written = not _keys([field]).isdisjoint(written)
        if "lifted" in field and (is_written or field["if_absent"] == "empty_object"):
            value: Any = _fields(field["lifted"], written)
        elif is_written:
            value = _value(field["inner"], written[field["key"]])
        elif field["if_absent"] == "null":
            value = None
        else:
            continue
        original[field["name"]] = value
    return original


# For each tool whose values have moved, the changes in the order in which they were made.
MAPPINGS: dict[str, list[Any]] = {}
