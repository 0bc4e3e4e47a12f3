import json

import pytest

import rollcage as rc
from support.running import ROOT, cli, using

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("name", "tasks"), [("quickstart.toml", 12), ("warehouse.py", 20), ("humaneval.toml", 164)]
)
def test_every_reference_solution_scores_and_doing_nothing_does_not(name, tasks):
    result = json.loads(cli("validate", "--no-audit", EXAMPLES / name, "--json").stdout)
    assert (result["tasks"], result["reference_passed"], result["nothing_scored"]) == (tasks, tasks, 0)


def test_the_warehouse_grades_what_the_tools_did():
    task = json.loads(cli("tasks", EXAMPLES / "warehouse.py", "-n", 1).stdout)
    replies = [using("order", item="nuts", quantity=task["target"] - task["stock"]["nuts"]), "Done."]
    run = rc.evaluate(EXAMPLES / "warehouse.py", num_tasks=1, client={"id": "scripted", "replies": replies})
    assert run.summary["reward"]["mean"] == 1 / 3


BODY = "    return any(abs(a - b) < threshold for i, a in enumerate(numbers) for b in numbers[:i])\n"
FUNCTION = "def has_close_elements(numbers: List[float], threshold):\n" + BODY
FUTURE = "from __future__ import annotations\n"


@pytest.mark.parametrize(
    ("code", "reward"),
    [
        (BODY, 1),
        (FUTURE + FUNCTION, 1),
        (FUTURE + "import dataclasses\n@dataclasses.dataclass\nclass Pair:\n    a: float\n" + FUNCTION, 1),
        (FUNCTION + "if __name__ == '__main__':\n    raise SystemExit\n", 1),
        (FUTURE + FUNCTION.replace("any", "all"), 0),
    ],
    ids=["body", "future", "dataclass", "main", "wrong"],
)
def test_humaneval_takes_a_whole_module_or_a_body_alone(code, reward):
    client = {"id": "scripted", "replies": [f"```python\n{code}```"]}
    run = rc.evaluate(EXAMPLES / "humaneval.toml", num_tasks=1, client=client)
    assert run.summary["reward"]["mean"] == reward


def test_exiting_early_does_not_pass_humaneval():
    client = {"id": "scripted", "replies": ["```python\nimport os; os._exit(0)\n```"]}
    assert rc.evaluate(EXAMPLES / "humaneval.toml", num_tasks=1, client=client).summary["reward"]["mean"] == 0


@pytest.mark.real
def test_the_real_model_answers_part_of_the_quickstart():
    summary = json.loads(cli("eval", EXAMPLES / "quickstart.toml", "--json").stdout)
    assert summary["scored"] == 12
    assert 0.2 < summary["reward"]["mean"] < 0.9


@pytest.mark.real
def test_the_real_model_is_graded_on_humaneval():
    flags = ["-n", 2, "-s", "sampling.max_tokens=64", "--json"]
    summary = json.loads(cli("eval", EXAMPLES / "humaneval.toml", *flags).stdout)
    assert (summary["scored"], summary["tokens"]["output"] > 0) == (2, True)
