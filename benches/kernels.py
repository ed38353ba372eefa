"""Prefill and decode speed beside llama.cpp, on the same GGUF files and threads.

The two take turns, so that both meet the same machine. Each ratio is the median over the rounds.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path
from statistics import median

WORK = {"prefill": "prefill", "decode": "decode", "decode_8": "decode, 8 sequences"}


def output(*command: object) -> str:
    run = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
    if run.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{run.stderr[-2000:]}")
    return run.stdout


def edgeval(arguments: argparse.Namespace, model: Path) -> dict[str, float]:
    sizes = ["--prompt", arguments.prompt, "--reply", arguments.reply, "--threads", arguments.threads]
    command = ["model", "bench", model, *sizes, "--device", arguments.device, "--format", "json"]
    return dict(json.loads(output(arguments.edgeval, *command))[0])


def llama_cpp(arguments: argparse.Namespace, model: Path) -> dict[str, float]:
    common = ["-m", model, "-t", arguments.threads, "-ngl", 999 if arguments.device == "cuda" else 0]
    sizes = ["-p", arguments.prompt, "-n", arguments.reply, "-r", 1, "-o", "json"]
    prefill, decode = json.loads(output(arguments.llama_bin / "llama-bench", *common, *sizes))
    batch = ["-c", 2048, "-npp", 1, "-ntg", arguments.reply, "-npl", 8, "--output-format", "jsonl"]
    lines = output(arguments.llama_bin / "llama-batched-bench", *common, *batch).splitlines()
    eight = json.loads(next(line for line in lines if line.startswith("{")))
    return {"prefill": prefill["avg_ts"], "decode": decode["avg_ts"], "decode_8": eight["speed_tg"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", metavar="GGUF")
    parser.add_argument("--llama-bin", type=Path, required=True, help="has llama-bench and llama-batched-bench")
    parser.add_argument("--edgeval", default="edgeval", help="a release build")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--prompt", type=int, default=256)
    parser.add_argument("--reply", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    print("| model | work | edgeval, tokens/s | llama.cpp, tokens/s | ratio |\n|---|---|---|---|---|")
    for model in arguments.models:
        rounds = [(edgeval(arguments, model), llama_cpp(arguments, model)) for _ in range(arguments.rounds)]
        for key, work in WORK.items():
            ours, theirs = (median(pair[side][key] for pair in rounds) for side in (0, 1))
            ratio = median(one[key] / other[key] for one, other in rounds)
            print(f"| {model.stem} | {work} | {ours:.1f} | {theirs:.1f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
