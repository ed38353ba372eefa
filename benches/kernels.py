"""Prefill and decode speed and peak memory beside llama.cpp, on the same GGUF files and threads.

The two take turns, so that both meet the same machine. Each ratio is the median over the rounds.
"""

import argparse
import json
from pathlib import Path
from statistics import median

import common

WORK = {"prefill": "prefill", "decode": "decode", "decode_8": "decode of 8", "peak": "peak MiB"}


def edgeval(arguments: argparse.Namespace, model: Path) -> dict[str, float]:
    sizes = ["--prompt", arguments.prompt, "--reply", arguments.reply, "--format", "json"]
    ran = common.run(arguments.edgeval, "model", "bench", model, *sizes, *common.ours(arguments))
    return {**json.loads(ran.out)[0], "peak": ran.peak_mib}


def llama_cpp(arguments: argparse.Namespace, model: Path, mapped: bool) -> dict[str, float]:
    shared = ["-m", model, "-fa", arguments.flash_attn, *common.theirs(arguments)]
    sizes = ["-p", arguments.prompt, "-n", arguments.reply, "-r", 1, "-o", "json"]
    ran = common.run(arguments.llama_bin / "llama-bench", *shared, *sizes, "--load-mode", "mmap" if mapped else "none")
    prefill, decode = json.loads(ran.out)
    batch = ["-c", 2048, "-npp", 1, "-ntg", arguments.reply, "-npl", 8, "--output-format", "jsonl"]
    lines = common.run(arguments.llama_bin / "llama-batched-bench", *shared, *batch).out.splitlines()
    eight = json.loads(next(line for line in lines if line.startswith("{")))
    return dict(zip(WORK, [prefill["avg_ts"], decode["avg_ts"], eight["speed_tg"], ran.peak_mib], strict=True))


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="GGUF")
    parser.add_argument("--prompt", type=int, default=256)
    parser.add_argument("--reply", type=int, default=32)
    parser.add_argument("--flash-attn", choices=["auto", "on", "off"], default="auto", help="llama.cpp's")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    common.headings("edgeval / llama.cpp = ratio", *WORK.values())
    for model in arguments.models:
        rounds = [
            (edgeval(arguments, model), llama_cpp(arguments, model, at % 2 == 1)) for at in range(arguments.rounds)
        ]
        # Mapping the file costs llama.cpp memory with some models and saves it with others.
        least = min(peer["peak"] for _, peer in rounds)
        rounds = [(own, {**peer, "peak": least}) for own, peer in rounds]
        cells = []
        for key in WORK:
            ours, theirs = (median(pair[side][key] for pair in rounds) for side in (0, 1))
            digits = 0 if key == "peak" else 1
            ratio = median(one[key] / other[key] for one, other in rounds)
            cells.append(f"{ours:.{digits}f} / {theirs:.{digits}f} = {ratio:.2f}")
        common.row(model.stem, *cells)


if __name__ == "__main__":
    main()
