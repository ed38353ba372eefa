"""Peak memory of a local model's sweep, and of one with ten times the episodes."""

import tempfile
from pathlib import Path

import common

TINY_GEMMA = Path(__file__).parent.parent / "models/tests/fixtures/gemma4-edge-Q4_0.gguf"


def main() -> None:
    parser = common.parser(__doc__, peer=False)
    parser.add_argument("--model", default=TINY_GEMMA, help="a tiny one leaves nothing for growth to hide behind")
    arguments = parser.parse_args()

    sweep = ["nesting", "--model", arguments.model, "--limit", 10, "--temperature", 1, "--max-tokens", 12]
    for repeats in (100, 1000):
        with tempfile.TemporaryDirectory() as folder:
            ran = common.run(arguments.edgeval, "run", *sweep, "--repeats", repeats, "--db", Path(folder, "sweep.db"))
        print(f"{10 * repeats} episodes: {ran.peak_mib:.1f} MiB")


if __name__ == "__main__":
    main()
