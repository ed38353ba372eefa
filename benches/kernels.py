"""Prefill and decode speed and peak memory beside llama.cpp, on the same GGUF files and threads.

The two take turns, so that both meet the same machine. llama.cpp runs with each choice of flash
attention, and has its best for each kind of work. Each ratio is the median over the rounds.
"""

import argparse
import json
from pathlib import Path
from statistics import median

import common

WORK = ["prefill", "decode", "batch", "peak"]


def edgeval(arguments: argparse.Namespace, model: Path) -> dict[str, float]:
    sizes = ["--prompt", arguments.prompt, "--reply", arguments.reply, "--format", "json"]
    batch = ["--context", arguments.context, "--sequences", arguments.sequences]
    ran = common.run(arguments.edgeval, "model", "bench", model, *sizes, *batch, *common.ours(arguments))
    rates = json.loads(ran.out)[0]
    return {**rates, "batch": rates[f"decode_{arguments.sequences}"], "peak": ran.peak_mib}


def llama_cpp(arguments: argparse.Namespace, model: Path, mapped: bool, flash: str) -> dict[str, float]:
    shared = ["-m", model, "-fa", flash, *common.theirs(arguments)]
    sizes = ["-p", arguments.prompt, "-n", arguments.reply, "-r", 1, "-o", "json"]
    ran = common.run(arguments.llama_bin / "llama-bench", *shared, *sizes, "--load-mode", "mmap" if mapped else "none")
    prefill, decode = json.loads(ran.out)
    decode_rate = decode["avg_ts"]
    if arguments.context > 0:
        decode_rate = decode_together(arguments, shared, 1)
    batch_rate = decode_together(arguments, shared, arguments.sequences)
    return dict(zip(WORK, [prefill["avg_ts"], decode_rate, batch_rate, ran.peak_mib], strict=True))


def best_of_llama_cpp(arguments: argparse.Namespace, model: Path, mapped: bool) -> dict[str, float]:
    each = [llama_cpp(arguments, model, mapped, flash) for flash in arguments.flash_attn]
    return {key: (min if key == "peak" else max)(one[key] for one in each) for key in WORK}


def decode_together(arguments: argparse.Namespace, shared: list[object], sequences: int) -> float:
    """The total rate of sequences that share their context, as edgeval's do."""
    context = ["-npp", arguments.context, "-pps", "-kvu"] if arguments.context > 0 else ["-npp", 1]
    room = max(2048, arguments.context + sequences * (arguments.reply + 1) + 256)
    batch = ["-c", room, *context, "-ntg", arguments.reply, "-npl", sequences, "--output-format", "jsonl"]
    lines = common.run(arguments.llama_bin / "llama-batched-bench", *shared, *batch).out.splitlines()
    return float(json.loads(next(line for line in lines if line.startswith("{")))["speed_tg"])


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="GGUF")
    parser.add_argument("--prompt", type=int, default=256)
    parser.add_argument("--reply", type=int, default=32)
    parser.add_argument("--context", type=int, default=0, help="tokens before those that are decoded")
    parser.add_argument("--sequences", type=int, default=8, choices=range(2, 129), metavar="N", help="in the batch")
    parser.add_argument("--flash-attn", nargs="+", choices=["auto", "on", "off"], default=["off", "on"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    # llama.cpp's peak is llama-bench's, which holds no context.
    work = WORK if arguments.context == 0 else WORK[:-1]
    names = ["prefill", "decode", f"decode of {arguments.sequences}", "peak MiB"]
    common.headings("edgeval / llama.cpp = ratio", *names[: len(work)])
    for model in arguments.models:
        rounds = [
            (edgeval(arguments, model), best_of_llama_cpp(arguments, model, at % 2 == 1))
            for at in range(arguments.rounds)
        ]
        # Mapping the file costs llama.cpp memory with some models and saves it with others.
        least = min(peer["peak"] for _, peer in rounds)
        rounds = [(own, {**peer, "peak": least}) for own, peer in rounds]
        cells = []
        for key in work:
            ours, theirs = (median(pair[side][key] for pair in rounds) for side in (0, 1))
            digits = 0 if key == "peak" else 1
            ratio = median(one[key] / other[key] for one, other in rounds)
            cells.append(f"{ours:.{digits}f} / {theirs:.{digits}f} = {ratio:.2f}")
        common.row(model.stem, *cells)


if __name__ == "__main__":
    main()
