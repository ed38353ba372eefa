"""Passes an episode that left the order book with the task's total, in at most one order."""

import json
import os
import sys
from pathlib import Path

episode = json.load(sys.stdin)
book = Path(os.environ["EDGEVAL_STATE"], "totals.json")
totals: list[int] = json.loads(book.read_text()) if book.exists() else []
wanted = episode["task"]["total"]
passed = len(totals) <= 1 and sum(totals) == wanted
print(json.dumps({"passed": passed, "reason": f"the orders came to {totals} euros, and {wanted} is right"}))
