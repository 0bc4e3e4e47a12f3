"""HumanEval (Chen et al., 2021; MIT licence), from the `human-eval` package and graded in the box."""

import json
import re
import secrets
from collections.abc import Iterator

import rollcage as rc

INSTRUCTION = "Complete this function. Reply with one code block."
TEST_SECONDS = 10
# The pieces are compiled apart, since `from __future__` must come first in its source. The module's name
# keeps a `__main__` block from running, and dataclasses look the module up in `sys.modules`.
RUNNER = """
import json, sys, types
stub, reply, tests = json.load(sys.stdin)
try:
    solution = compile(reply, "reply", "exec")
except SyntaxError:  # A function's body alone continues the stub.
    solution = compile(stub + "\\n" + reply, "reply", "exec")
module = sys.modules["solution"] = types.ModuleType("solution")
for piece in (compile(stub, "stub", "exec"), solution, compile(tests, "tests", "exec")):
    exec(piece, vars(module))
"""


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
        tests = f"{task.tests}\ncheck({task.entry_point})\nprint('{proof}')\n"
        pieces = json.dumps([task.stub, code, tests])
        result = await box.run(["python3", "-c", RUNNER], stdin=pieces, timeout=TEST_SECONDS)
        return proof in result.stdout


def extract_code(reply: str, function: str) -> str:
    """The last code block that defines the function; else the first block; else the whole reply."""
    blocks: list[str] = re.findall(r"```[\w ]*\n(.*?)(?:```|\Z)", reply, re.S) or [reply]
    return next((block for block in reversed(blocks) if f"def {function}(" in block), blocks[0])
