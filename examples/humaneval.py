"""HumanEval (Chen et al., 2021; MIT licence), from the `human-eval` package and graded in the box."""

import re
import secrets
from collections.abc import Iterator

import rollcage as rc

INSTRUCTION = "Complete this function. Reply with one code block."
TEST_SECONDS = 10


class Problem(rc.Task):
    stub: str
    entry_point: str
    tests: str


class HumanEval(rc.Taskset):
    """Complete a Python function so that its hidden tests pass."""

    def load(self) -> Iterator[Problem]:
        try:
            from human_eval.data import read_problems  # type: ignore[import-untyped]
        except ImportError:
            raise rc.UsageError("This example needs its data: pip install human-eval") from None
        for key, problem in read_problems().items():
            yield Problem(
                key=key,
                prompt=f"{INSTRUCTION}\n\n```python\n{problem['prompt']}```",
                answer=problem["canonical_solution"],
                stub=problem["prompt"],
                entry_point=problem["entry_point"],
                tests=problem["test"],
            )

    def solve(self, task: Problem) -> str:
        return f"```python\n{task.stub}{task.answer}```"

    @rc.reward
    async def passes(self, task: Problem, trace: rc.Trace, box: rc.Box) -> bool:
        if (await box.run(["python3", "-c", ""])).exit_code:
            raise rc.BoxError("the box has no python3", fatal=True)  # That is not the model's 0.
        # An exit status proves nothing, since the model's code can call exit(0) before the tests run.
        proof = secrets.token_hex(8)
        code = extract_code(trace.last_reply, task.entry_point)
        program = f"{task.stub}\n{code}\n{task.tests}\ncheck({task.entry_point})\nprint('{proof}')\n"
        # The name keeps a `__main__` block in the reply from running.
        runner = "import sys; exec(sys.stdin.read(), {'__name__': 'solution'})"
        result = await box.run(["python3", "-c", runner], stdin=program, timeout=TEST_SECONDS)
        return proof in result.stdout


def extract_code(reply: str, function: str) -> str:
    """The last code block that defines the function; else the first block; else the whole reply."""
    blocks: list[str] = re.findall(r"```[\w ]*\n(.*?)(?:```|\Z)", reply, re.S) or [reply]
    return next((block for block in reversed(blocks) if f"def {function}(" in block), blocks[0])
