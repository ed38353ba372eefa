"""Peak memory of one reply to a prompt that fills the context, beside edgeval's own plan."""

import json
import re

import common


def main() -> None:
    parser = common.parser(__doc__, peer=False)
    parser.add_argument("model")
    parser.add_argument("--context", type=int, default=2048)
    arguments = parser.parse_args()

    # " a" is one token in every supported vocabulary; the rest is left for the template.
    request = {"messages": [{"role": "user", "content": " a" * (arguments.context - 64)}], "max_tokens": 16}
    options = ["--device", "cpu", "--context", arguments.context]
    ran = common.run(arguments.edgeval, "model", "chat", arguments.model, *options, given=json.dumps(request))
    plan = re.search(r"memory: up to (\d+) MiB (\(.*\)).* beside (\d+) MiB", ran.err)
    if plan is None:
        raise SystemExit(ran.err)
    planned, peak = int(plan[1]) + int(plan[3]), ran.peak_mib
    print(f"planned {planned} MiB: {plan[2]} and {plan[3]} in use; peak {peak:.0f} MiB, {peak / planned:.3f} of it")


if __name__ == "__main__":
    main()
