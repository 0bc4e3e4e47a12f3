from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import match
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import bash


@task
def questions(count: int, shell: bool) -> Task:
    return Task(
        dataset=[Sample(input=f"Question {n}: what is 6 times 7?", target="42") for n in range(count)],
        solver=[use_tools(bash()), generate()] if shell else generate(),
        scorer=match(),
        sandbox="local" if shell else None,
    )
