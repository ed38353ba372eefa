"""Peak memory of one reply to a prompt that fills the context, beside edgeval's own plan."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--edgeval", default="edgeval", help="a release build")
    parser.add_argument("--context", type=int, default=2048)
    arguments = parser.parse_args()

    # " a" is one token in every supported vocabulary; the rest is left for the template.
    request = {"messages": [{"role": "user", "content": " a" * (arguments.context - 64)}], "max_tokens": 16}
    command = [arguments.edgeval, "model", "chat", arguments.model, "--device", "cpu"]
    with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+") as log:
        json.dump(request, given)
        given.seek(0)
        child = subprocess.Popen([*command, "--context", str(arguments.context)], stdin=given, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        log.seek(0)
        said = log.read()
    plan = re.search(r"memory: up to (\d+) MiB (\(.*\)).* beside (\d+) MiB", said)
    if status != 0 or plan is None:
        sys.exit(said)
    planned, peak = int(plan[1]) + int(plan[3]), usage.ru_maxrss / 1024
    print(f"planned {planned} MiB: {plan[2]} and {plan[3]} in use; peak {peak:.0f} MiB, {peak / planned:.3f} of it")


if __name__ == "__main__":
    main()
