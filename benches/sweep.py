"""Whole sweeps beside llama-server, from an empty store and a cold cache, loading included.

llama-server gets the very prompts of edgeval's episodes, in the same order and with the same
sampling. Its settings are chosen first, on one task: the best that drafts, and the best that does not.
edgeval runs before and after it, and the ratio uses the mean of the two. Finished measurements are kept
in --state.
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
TEMPERATURES = ["--temperature", "0,0.6,1"]
WORK: dict[str, list[object]] = {
    "nesting": ["nesting", "--limit", 6, "--repeats", 4, "--max-tokens", 400],
    "commuter": ["commuter", "--limit", 2, "--repeats", 2, "--max-turns", 4, "--max-tokens", 200],
}
SPECULATION = "--spec-type ngram-mod --spec-ngram-mod-n-min 1"
SETTINGS = [
    "-np 1 -fa off",
    "-np 1 -fa on",
    "-np 4 -fa off -kvu",
    "-np 9 -fa off -kvu",
    f"-np 1 -fa off {SPECULATION} --spec-ngram-mod-n-match 6 --spec-ngram-mod-n-max 7",
    f"-np 1 -fa off {SPECULATION} --spec-ngram-mod-n-match 12 --spec-ngram-mod-n-max 15",
]


def edgeval(arguments: argparse.Namespace, options: list[Any]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        store = ["--db", Path(folder, "sweep.db")]
        model = ["--model", arguments.model, "--context", CONTEXT, *common.ours(arguments)]
        ran = common.run(arguments.edgeval, "run", *options, *model, *store)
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


def peer(arguments: argparse.Namespace, work: str, episodes: list[dict[str, Any]], flags: str) -> Any:
    measure = partial(llama_server.sweep, arguments, episodes, flags, CONTEXT)
    return common.remembered(arguments.state, f"{work} with {flags}", measure)


def best_settings(arguments: argparse.Namespace, work: str, episodes: list[dict[str, Any]]) -> list[str]:
    """The fastest flags of each kind that there is: without speculation, and with it."""
    first_task = [episode for episode in episodes if episode["task"] == episodes[0]["task"]]

    def seconds(flags: str) -> float:
        return float(peer(arguments, f"one {work} task", first_task, flags)["seconds"])

    plain = [flags for flags in arguments.setting if "--spec-type" not in flags]
    drafting = [flags for flags in arguments.setting if "--spec-type" in flags]
    return [min(kind, key=seconds) if len(kind) > 1 else kind[0] for kind in (plain, drafting) if kind]


def figures(result: dict[str, Any]) -> list[str]:
    return [f"{result[key]:.0f}" for key in ("seconds", "output", "computed", "peak")]


def compare(arguments: argparse.Namespace, work: str) -> None:
    ours = partial(edgeval, arguments, [*WORK[work], *TEMPERATURES])
    before = common.remembered(arguments.state, f"{work} before", ours)
    episodes = [replay(arguments, episode) for episode in before["episodes"]]
    theirs = {flags: peer(arguments, work, episodes, flags) for flags in best_settings(arguments, work, episodes)}
    after = common.remembered(arguments.state, f"{work} after", ours)
    label = f"{work}, {len(episodes)} episodes"
    common.row(label, "edgeval", *figures(before), "")
    for flags, result in theirs.items():
        ratio = 2 * result["seconds"] / (before["seconds"] + after["seconds"])
        common.row(label, f"llama-server {flags}", *figures(result), f"{ratio:.2f}")
    common.row(label, "edgeval again", *figures(after), "")


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("model", type=Path, metavar="GGUF")
    parser.add_argument("--state", type=Path, default=Path("sweep-state.json"), help="delete it to start afresh")
    parser.add_argument("--setting", action="append", metavar="FLAGS", help="llama-server's, with -np, to try")
    parser.add_argument("--work", nargs="+", choices=list(WORK), default=list(WORK))
    arguments = parser.parse_args()
    arguments.setting = arguments.setting or SETTINGS

    common.headings("work", "by", "seconds", "tokens written", "tokens computed", "peak MiB", "ratio")
    for work in arguments.work:
        compare(arguments, work)


if __name__ == "__main__":
    main()
