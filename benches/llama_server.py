"""Plays a sweep's prompts to a fresh llama-server."""

import argparse
import json
import socket
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import common

# The server is on this machine, so no proxy applies.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(url: str, body: dict[str, Any] | None = None) -> Any:
    data = None if body is None else json.dumps(body).encode()
    with OPENER.open(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as response:
        return json.load(response)


def wait_for(url: str, server: subprocess.Popen[bytes]) -> None:
    while server.poll() is None:
        try:
            ask(f"{url}/health")
            return
        except OSError:
            time.sleep(0.05)
    raise SystemExit(f"llama-server ended with {server.returncode}")


def play(url: str, episode: dict[str, Any]) -> list[Any]:
    """An episode's turns, one after another."""
    answers = []
    for turn, (prompt, length) in enumerate(episode["prompts"]):
        seed = 1000 * episode["repeat"] + turn + 1
        answers.append(ask(f"{url}/completion", {"prompt": prompt, "seed": seed, **episode["sampling"]}))
        if answers[-1]["tokens_evaluated"] != length:
            raise SystemExit(f"a prompt of {length} tokens became {answers[-1]['tokens_evaluated']} in llama-server")
    return answers


def sweep(arguments: argparse.Namespace, episodes: list[dict[str, Any]], flags: str, context: int) -> dict[str, float]:
    """From the server's start to its last answer, with one client for each slot."""
    words = flags.split()
    slots = int(words[words.index("-np") + 1])
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        port = spare.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    options = ["-c", context, *words, "--port", port, "--load-mode", "none"]
    command = [arguments.llama_bin / "llama-server", "-m", arguments.model, *common.theirs(arguments), *options]
    started = time.monotonic()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(url, server)
            with ThreadPoolExecutor(slots) as clients:
                answers = [answer for turns in clients.map(lambda one: play(url, one), episodes) for answer in turns]
            seconds = time.monotonic() - started
            status = Path(f"/proc/{server.pid}/status").read_text()
        finally:
            server.terminate()
    return {
        "seconds": seconds,
        "output": sum(answer["tokens_predicted"] for answer in answers),
        "computed": sum(answer["timings"]["prompt_n"] + answer["tokens_predicted"] for answer in answers),
        "peak": int(status.split("VmHWM:")[1].split()[0]) / 1024,
    }
