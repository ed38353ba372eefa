"""Time and peak memory to score and diagnose one wrong call, whose array has 100 to 10,000 items.

Each time is the median of three runs of `edgeval suite score`, start-up and reading included.
"""

import json
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import common

Rows = list[dict[str, Any]]


def one_wrong_value(rows: Rows) -> Rows:
    return [row | {"name": "wrong"} if row["number"] == len(rows) // 2 else row for row in rows]


MISTAKES: dict[str, Callable[[Rows], Rows]] = {
    "one wrong value": one_wrong_value,
    "the first item left out": lambda rows: rows[1:],
    "the items in reverse": lambda rows: rows[::-1],
    "a wrong value in every item": lambda rows: [row | {"name": "wrong"} for row in rows],
}


def task(rows: Rows) -> dict[str, Any]:
    row = {"type": "object", "properties": {"number": {"type": "integer"}, "name": {"type": "string"}}}
    parameters = {"type": "object", "properties": {"rows": {"type": "array", "items": row}}}
    return {
        "id": "t",
        "messages": [{"role": "user", "content": "Save the rows."}],
        "tools": [{"name": "save", "parameters": parameters}],
        "expect": [{"name": "save", "arguments": {"rows": rows}}],
    }


def measure(edgeval: str, length: int, mistake: Callable[[Rows], Rows]) -> str:
    rows: Rows = [{"number": number, "name": f"row {number}"} for number in range(length)]
    calls = json.dumps({"id": "t", "calls": [{"name": "save", "arguments": {"rows": mistake(rows)}}]})
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "rows.jsonl")
        suite.write_text(json.dumps(task(rows)))
        runs = [common.run(edgeval, "suite", "score", suite, given=calls) for _ in range(3)]
    if not json.loads(runs[0].out)["findings"]:
        raise SystemExit("the mistake was not found")
    seconds = statistics.median(run.seconds for run in runs)
    return f"{1000 * seconds:.0f} ms, {runs[0].peak_mib:.0f} MiB"


def main() -> None:
    parser = common.parser(__doc__, peer=False)
    parser.add_argument("--items", type=int, nargs="+", default=[100, 1000, 10_000])
    arguments = parser.parse_args()

    common.headings("Mistake", *(f"{length:,} items" for length in arguments.items))
    for name, mistake in MISTAKES.items():
        common.row(name, *(measure(arguments.edgeval, length, mistake) for length in arguments.items))


if __name__ == "__main__":
    main()
