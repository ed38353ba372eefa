"""Harness time for each episode with an instant model, beside Inspect AI (pip install inspect-ai).

Both play the nesting suite's tasks: one reply, its call checked and answered, a score and a stored
log. Each runs at two sizes, so that the difference leaves out its start-up.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import common
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import Generate, Solver, TaskState, solver
from inspect_ai.tool import ToolDef, ToolParams


def edgeval(arguments: argparse.Namespace, count: int, folder: str) -> common.Ran:
    options = ["--set", f"tasks={count}", "--db", Path(folder, f"{count}.db")]
    return common.run(arguments.edgeval, "run", "nesting", "--model", "oracle", *options)


@solver
def one_reply() -> Solver:
    async def solve(state: TaskState, generate: Generate) -> TaskState:
        # A function of its own for each sample, since Inspect keeps a tool's schema on its function.
        async def record(**kwargs: Any) -> str:
            return "Recorded."

        tool = state.metadata["tools"][0]["function"]
        parameters = ToolParams.model_validate(tool["parameters"])
        for name, field in parameters.properties.items():
            field.description = field.description or name
        state.tools = [ToolDef(record, tool["name"], tool["description"], parameters).as_tool()]
        return await generate(state, tool_calls="single")

    return solve


@scorer(metrics=[accuracy()])
def expected_call() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        calls = [{"name": call.function, "arguments": call.arguments} for call in state.output.message.tool_calls or []]
        answered = state.messages[-1].text == "Recorded."
        return Score(value=int(answered and calls == state.metadata["task_data"]["expect"]))

    return score


def inspect_ai(episodes: list[dict[str, Any]], folder: str) -> float:
    samples, answers = [], {}
    for episode in episodes:
        system, user = (message["content"] for message in episode["messages"][:2])
        question = ChatMessageUser(content=user, metadata={"task": episode["task"]})
        metadata = {key: episode[key] for key in ("tools", "task_data")}
        samples.append(Sample([ChatMessageSystem(content=system), question], id=episode["task"], metadata=metadata))
        call = episode["task_data"]["expect"][0]
        answers[episode["task"]] = ModelOutput.for_tool_call("instant", call["name"], call["arguments"])
        # Without this, the mock would count tokens itself.
        answers[episode["task"]].usage = ModelUsage()
    model = get_model("mockllm/instant", custom_outputs=lambda messages, *_: answers[messages[1].metadata["task"]])
    started = time.monotonic()
    [log] = eval(Task(samples, solver=one_reply(), scorer=expected_call()), model, log_dir=folder, display="none")
    if log.results is None or log.results.scores[0].metrics["accuracy"].value != 1:
        raise SystemExit(f"Inspect did not pass every task: {log.error or log.results}")
    return time.monotonic() - started


def main() -> None:
    parser = common.parser(__doc__, peer=False)
    parser.add_argument("--tasks", type=int, default=1000)
    arguments = parser.parse_args()

    small, large = arguments.tasks // 10, arguments.tasks
    with tempfile.TemporaryDirectory() as folder:
        ours = [edgeval(arguments, count, folder).seconds for count in (small, large)]
        lines = common.run(arguments.edgeval, "export", "--db", Path(folder, f"{large}.db")).out.splitlines()
        episodes = [json.loads(line) for line in lines]
        # The first run pays for Inspect's imports.
        theirs = [inspect_ai(episodes[:count], folder) for count in (1, small, large)][1:]
    one, other = (1000 * (times[1] - times[0]) / (large - small) for times in (ours, theirs))
    common.headings("edgeval, ms an episode", "Inspect AI", "ratio")
    common.row(f"{one:.2f}", f"{other:.1f}", f"{other / one:.0f}")


if __name__ == "__main__":
    main()
