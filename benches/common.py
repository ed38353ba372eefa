"""What the benchmarks share."""

import argparse
import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Ran(NamedTuple):
    out: str
    err: str
    seconds: float
    peak_mib: float


def run(*command: object, given: str = "") -> Ran:
    """Runs a program to its end, which must be a success."""
    with tempfile.TemporaryFile("w+") as fed, tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        fed.write(given)
        fed.seek(0)
        started = time.monotonic()
        child = subprocess.Popen([str(word) for word in command], stdin=fed, stdout=out, stderr=err)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.monotonic() - started
        out.seek(0)
        err.seek(0)
        if status != 0:
            raise SystemExit(f"{command[0]} failed:\n{err.read()[-2000:]}")
        return Ran(out.read(), err.read(), seconds, usage.ru_maxrss / 1024)


def parser(description: str | None, peer: bool = True) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--edgeval", default="edgeval", help="a release build")
    if peer:
        made.add_argument("--llama-bin", type=Path, required=True, help="the bin folder of a llama.cpp build")
        made.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
        made.add_argument("--threads", type=int, default=os.cpu_count())
    return made


def ours(arguments: argparse.Namespace) -> list[object]:
    return ["--threads", arguments.threads, "--device", arguments.device]


def theirs(arguments: argparse.Namespace) -> list[object]:
    return ["-t", arguments.threads, "-ngl", 999 if arguments.device == "cuda" else 0]


def remembered(state: Path, name: str, measure: Callable[[], Any]) -> Any:
    """Measures once, and keeps the result in `state`, so that a long benchmark can be resumed."""
    known = json.loads(state.read_text()) if state.exists() else {}
    if name not in known:
        known[name] = measure()
        draft = state.with_suffix(".draft")
        draft.write_text(json.dumps(known))
        draft.replace(state)
    return known[name]


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def headings(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")
