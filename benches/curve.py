"""Holds `edgeval curve` against fresh draws: runs `nesting` at 0.4 and 1, and estimates 0.2, 0.6 and 0.8.

The fresh draws have another seed, so they share no noise with the episodes behind the estimates.
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import common

RUN, ESTIMATED = "0.4,1", "0.2,0.6,0.8"


def percent(record: dict[str, Any], field: str) -> str:
    if record[field] is None:
        return "none"
    low, high = (record.get(f"{field}_{end}") for end in ("low", "high"))
    interval = "" if low is None or high is None else f" ({100 * low:.0f} to {100 * high:.0f})"
    return f"{100 * record[field]:.1f}{interval}"


def main() -> None:
    parser = common.parser(__doc__, peer=False)
    parser.add_argument("model")
    parser.add_argument("--repeats", type=int, default=4)
    parser.add_argument("--keep", type=Path, help="a folder for the two stores, from which it resumes")
    arguments = parser.parse_args()

    sweep = [arguments.edgeval, "run", "nesting", "--model", arguments.model, "--repeats", arguments.repeats]
    with tempfile.TemporaryDirectory() as folder:
        drawn, fresh = (["--db", Path(arguments.keep or folder, name)] for name in ("drawn.db", "fresh.db"))
        first = common.run(*sweep, "--temperature", RUN, *drawn)
        curve = common.run(arguments.edgeval, "curve", "--temperature", ESTIMATED, "--format", "json", *drawn)
        second = common.run(*sweep, "--temperature", ESTIMATED, "--seed", 1, *fresh)
        rows = json.loads(common.run(arguments.edgeval, "table", "--format", "json", *fresh).out)

    common.headings("temperature", "estimated score", "fresh", "estimated nested errors", "fresh", "effective size")
    for point, row in zip(json.loads(curve.out), rows, strict=True):
        rates = [percent(record, field) for field in ("score", "nested_error_rate") for record in (point, row)]
        common.row(point["temperature"], *rates, f"{point['effective_sample_size']:.0f}")
    print(
        f"\nSeconds: {first.seconds:.0f} to run, {curve.seconds:.2f} to estimate, {second.seconds:.0f} to draw afresh."
    )


if __name__ == "__main__":
    main()
