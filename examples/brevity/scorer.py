"""Passes a short answer that has the task's keyword. Its other fields become columns of the table."""

import json
import sys

MAX_WORDS = 30

episode = json.load(sys.stdin)
answer: str = episode["answer"] or ""
words = len(answer.split())
has_keyword = episode["task"]["keyword"] in answer.lower()
verdict = {
    "passed": has_keyword and words <= MAX_WORDS,
    "reason": f"it has {words} words, {'with' if has_keyword else 'without'} the keyword",
    "words": words,
    "has_keyword": has_keyword,
    "length": "short" if words <= MAX_WORDS else "long",
}
print(json.dumps(verdict))
