"""What each way of saving work is worth in a sweep of `nesting`, and what a later rerun costs.

With --emulate, the runs are on the emulated GPU, whose launches are counted in place of seconds. Drafting
is then `on`, since the emulator's timings say nothing of what a draft costs on a GPU.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import common

EMULATE = Path(__file__).resolve().parent.parent / "cross/emulate"
# Each adds one technique to the line before it.
TECHNIQUES: dict[str, list[object]] = {
    "each reply alone": ["--no-reuse"],
    "with the prefix cache": ["--concurrency", 1, "--draft", "off"],
    "with shared and batched steps": ["--concurrency", 9, "--draft", "off"],
    "with a task's episodes started together": ["--draft", "off"],
    "with drafting": [],
}
RERUN = 0.8


def sweep(arguments: argparse.Namespace, store: Path, name: str, temperatures: object, flags: list[object]) -> str:
    """Prints a line of figures, and gives the replies of the episodes that it added."""
    counts = store.with_suffix(".json")
    wrapper = [EMULATE, "--counts", counts] if arguments.emulate else []
    size = ["--limit", arguments.tasks, "--repeats", 4, "--max-tokens", arguments.max_tokens]
    model = ["--model", arguments.model, "--device", "cuda" if arguments.emulate else arguments.device]
    drafting = ["--draft", "on"] if arguments.emulate and not flags else []
    options = [*size, "--temperature", temperatures, *model, *flags, *drafting, "--db", store]
    ran = common.run(*wrapper, arguments.edgeval, "run", "nesting", *options)
    lines = common.run(arguments.edgeval, "export", "--db", store).out.splitlines()
    episodes: list[dict[str, Any]] = [json.loads(line) for line in lines]
    latest = max(episode["run"]["started"] for episode in episodes)
    episodes = [episode for episode in episodes if episode["run"]["started"] == latest]
    measured = episodes[0]["run"]["measured"]
    cost = json.loads(counts.read_text())["launches"] if arguments.emulate else f"{ran.seconds:.1f}"
    work = [measured[key] for key in ("output_tokens", "steps", "computed_tokens")]
    waste = [measured["waste"][key] for key in ("drafted", "rejected", "recomputed", "unused_logits")]
    common.row(name, cost, *work, *waste)
    return json.dumps([episode["replies"] for episode in episodes])


def main() -> None:
    parser = common.parser(__doc__, peer=False)
    parser.add_argument("model")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--emulate", action="store_true")
    parser.add_argument("--tasks", type=int, default=6)
    parser.add_argument("--max-tokens", type=int, default=400)
    arguments = parser.parse_args()

    cost = "launches" if arguments.emulate else "seconds"
    common.headings("run", cost, "written", "steps", "computed", "drafted", "rejected", "again", "unused logits")
    with tempfile.TemporaryDirectory() as folder:
        stores = [Path(folder, f"{index}.db") for index in range(len(TECHNIQUES))]
        runs = zip(stores, TECHNIQUES.items(), strict=True)
        first = {sweep(arguments, store, name, "0,0.6,1", flags) for store, (name, flags) in runs}
        reruns = {
            sweep(arguments, Path(folder, "empty.db"), f"{RERUN} alone, from an empty store", RERUN, []),
            sweep(arguments, stores[-1], f"{RERUN} as a rerun", RERUN, []),
        }
    if len(first) > 1 or len(reruns) > 1:
        raise SystemExit("the transcripts differ between these runs")


if __name__ == "__main__":
    main()
