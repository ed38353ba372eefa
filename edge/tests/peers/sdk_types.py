"""Holds JSON to an SDK's TypedDicts. Unlike pydantic, it also refuses keys that they do not list."""

import collections.abc
import functools
import types
import typing

import typing_extensions as more


@functools.cache
def fields(kind):
    return more.get_type_hints(kind, include_extras=True)


def problems(value, kind, path="$"):
    origin, arguments = more.get_origin(kind), more.get_args(kind)
    if isinstance(origin or kind, more.TypeAliasType):
        return problems(value, typing.Optional[arguments[0]] if origin else kind.__value__, path)  # noqa: UP045
    if origin in (more.Annotated, more.Required, more.NotRequired):
        return problems(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        return min(
            (problems(value, option, path) for option in arguments), key=lambda found: (len(found), -len(str(found)))
        )
    if origin is more.Literal:
        return [] if value in arguments else [f"{path} is {value!r}"]
    if more.is_typeddict(kind) and isinstance(value, dict):
        known = fields(kind)
        is_needed = {more.Required: True, more.NotRequired: False}
        needed = [
            key for key, own in known.items() if is_needed.get(more.get_origin(own), key in kind.__required_keys__)
        ]
        found = [f"{path}.{key} is missing" for key in needed if key not in value]
        found += [f"{path}.{key} is unknown" for key in value if key not in known]
        return found + [
            one for key in value if key in known for one in problems(value[key], known[key], f"{path}.{key}")
        ]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence) and isinstance(value, list):
        return [one for at, item in enumerate(value) for one in problems(item, arguments[0], f"{path}[{at}]")]
    if origin in (dict, collections.abc.Mapping) and isinstance(value, dict):
        return [one for key, item in value.items() for one in problems(item, arguments[1], f"{path}.{key}")]
    is_plain = kind in (str, int, float, bool, type(None))
    fits = kind in (object, typing.Any) or (is_plain and (type(value) is kind or (kind, type(value)) == (float, int)))
    return [] if fits else [f"{path} is not {kind}"]


def check(value, kind):
    found = problems(value, kind)
    assert not found, found
