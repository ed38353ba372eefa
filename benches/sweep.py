"""Whole sweeps beside llama-server, from an empty store and a cold cache, loading included.

llama-server gets the very prompts of edgeval's episodes, in the same order and with the same
sampling. Its slots and flash attention are chosen first, on one task. edgeval runs before and after
it, and the ratio uses the mean of the two. Finished measurements are kept in --state.
"""

import argparse
import json
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import common
import llama_server

CONTEXT = 8192
WORK: dict[str, list[object]] = {
    "nesting": ["nesting", "--limit", 6, "--repeats", 4, "--max-tokens", 400],
    "commuter": ["commuter", "--limit", 2, "--repeats", 2, "--max-turns", 4, "--max-tokens", 200],
}
# Each adds one technique to the line before it.
TECHNIQUES: dict[str, list[object]] = {
    "each reply alone": ["--no-reuse"],
    "with the prefix cache": ["--concurrency", 1, "--draft", "off"],
    "with shared and batched steps": ["--draft", "off"],
    "with drafting": [],
}


def edgeval(arguments: argparse.Namespace, options: list[Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        store = ["--db", Path(folder, "sweep.db")]
        model = ["--model", arguments.model, "--context", CONTEXT, *common.ours(arguments)]
        ran = common.run(arguments.edgeval, "run", *options, "--temperature", "0,0.6,1", *model, *store)
        episodes = [json.loads(line) for line in common.run(arguments.edgeval, "export", *store).out.splitlines()]
    episodes.sort(key=lambda episode: (episode["task"], episode["repeat"], episode["temperature"]))
    measured = episodes[0]["run"]["measured"]
    totals = {"output": measured["output_tokens"], "computed": measured["computed_tokens"]}
    return {"seconds": ran.seconds, "peak": ran.peak_mib, **totals, "episodes": episodes}


def replay(arguments: argparse.Namespace, episode: dict[str, Any]) -> dict[str, Any]:
    """What llama-server needs to play an exported episode."""
    messages, prompts = episode["messages"], []
    turns = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    for at, reply in zip(turns, episode["replies"], strict=True):
        messages[at]["raw"] = reply["raw"]
        request = json.dumps({"messages": messages[:at], "tools": episode["tools"]})
        prompt = common.run(arguments.edgeval, "model", "render", arguments.model, given=request).out
        prompts.append((prompt, reply["usage"]["input_tokens"]))
    filters = {"top_k": episode["top_k"] or 0, "top_p": episode["top_p"] or 1, "min_p": episode["min_p"] or 0}
    sampling = {"temperature": episode["temperature"], "n_predict": episode["max_tokens"], **filters}
    return {"task": episode["task"], "repeat": episode["repeat"], "prompts": prompts, "sampling": sampling}


def peer(arguments: argparse.Namespace, work: str, episodes: list[dict[str, Any]], slots: int, flash: str) -> Any:
    measure = partial(llama_server.sweep, arguments, episodes, slots, flash, CONTEXT)
    return common.remembered(arguments.state, f"{work} with {slots} slots and flash attention {flash}", measure)


def best_setting(arguments: argparse.Namespace, work: str, episodes: list[dict[str, Any]]) -> tuple[int, str]:
    settings = [(slots, flash) for slots in arguments.slots for flash in arguments.flash_attn]
    if len(settings) == 1:
        return settings[0]
    first_task = [episode for episode in episodes if episode["task"] == episodes[0]["task"]]
    return min(settings, key=lambda setting: peer(arguments, f"one {work} task", first_task, *setting)["seconds"])


def compare(arguments: argparse.Namespace, work: str) -> None:
    ours = partial(edgeval, arguments, WORK[work])
    before = common.remembered(arguments.state, f"{work} before", ours)
    episodes = [replay(arguments, episode) for episode in before["episodes"]]
    slots, flash = best_setting(arguments, work, episodes)
    theirs = peer(arguments, work, episodes, slots, flash)
    after = common.remembered(arguments.state, f"{work} after", ours)
    sides = {"edgeval": before, f"llama-server, {slots} slots, flash attention {flash}": theirs, "edgeval again": after}
    for side, result in sides.items():
        common.row(work, side, *(f"{result[key]:.0f}" for key in ("seconds", "output", "computed", "peak")))
    speed = 2 * theirs["seconds"] / (before["seconds"] + after["seconds"])
    common.row(work, f"{len(episodes)} episodes", f"{speed:.2f} times as fast", "", "", "")


def shares(arguments: argparse.Namespace) -> None:
    common.headings("one nesting task", "seconds", "tokens computed")
    transcripts = set()
    for name, flags in TECHNIQUES.items():
        options = ["nesting", "--limit", 1, *WORK["nesting"][3:], *flags]
        result = common.remembered(arguments.state, name, partial(edgeval, arguments, options))
        transcripts.add(json.dumps([episode["replies"] for episode in result["episodes"]]))
        common.row(name, f"{result['seconds']:.0f}", result["computed"])
    if len(transcripts) > 1:
        raise SystemExit("the transcripts differ between these runs")


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("model", type=Path, metavar="GGUF")
    parser.add_argument("--state", type=Path, default=Path("sweep-state.json"), help="delete it to start afresh")
    parser.add_argument("--slots", type=int, nargs="+", default=[1, 2, 4], help="llama-server's, to try")
    parser.add_argument("--flash-attn", nargs="+", choices=["off", "on"], default=["off", "on"], help="likewise")
    parser.add_argument("--work", nargs="+", choices=list(WORK), default=list(WORK))
    arguments = parser.parse_args()

    common.headings("work", "by", "seconds", "tokens written", "tokens computed", "peak MiB")
    for work in arguments.work:
        compare(arguments, work)
    shares(arguments)


if __name__ == "__main__":
    main()
