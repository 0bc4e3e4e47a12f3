import logging
import string
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import NonNegativeFloat, model_validator

import rollcage as rc
from rollcage_dataset import scores
from rollcage_dataset.answers import expected_texts, final_answer, marked_answer
from rollcage_dataset.choices import letter
from rollcage_dataset.columns import Columns
from rollcage_dataset.equivalence import equivalent
from rollcage_dataset.numerals import last_number, numbers
from rollcage_dataset.readers import FORMATS, format_of, read_file, read_hub
from rollcage_dataset.rows import BadRow, Row, as_images, as_prompt, as_rubric, extend, take_choices
from rollcage_dataset.tables import column_name

__all__ = ["Dataset"]

MATH_SECONDS = 20


class Dataset(rc.Taskset):
    """Prompts and answers from a data file or a Hugging Face data set."""

    class Config(rc.Taskset.Config):
        resumable = frozenset({"path", "encoding"})

        path: Path | None = None
        encoding: str | None = None
        hf: str | None = None
        subset: str | None = None
        split: str | None = None
        revision: str | None = None
        prompt: str | None = None
        """A column, or a template with columns in braces."""
        answer: str | None = None
        key: str | None = None
        image: str | None = None
        system_prompt: str | None = None
        score: Literal["exact", "contains", "number", "choice", "math", "judge", "none"] = "exact"
        rubric: dict[str, float] | list[str] | str | None = None
        """For `judge`, in place of an answer: criteria, or the column that holds each row's."""
        ignore_case: bool | None = None
        """By default, true for `contains` and false for `exact`."""
        tolerance: NonNegativeFloat = 1e-6

        @model_validator(mode="after")
        def _one_source(self) -> Self:
            if (self.path is None) == (self.hf is None):
                raise ValueError("give either taskset.path, for a file, or taskset.hf, for a data set's name")
            if self.rubric and self.score != "judge":
                raise ValueError('taskset.rubric goes with score = "judge"')
            return self

        @property
        def needs_answer(self) -> bool:
            return self.score != "none" and not self.rubric

    config: Config

    def __init__(self, config: Any = None, /, **options: Any) -> None:
        super().__init__(config, **options)
        self._notices: set[str] = set()
        if self.config.score not in ("choice", "number"):
            self.no_answer = None  # type: ignore[assignment]
        if self.config.score == "none":
            self.correct = None  # type: ignore[assignment]
        elif self.config.score == "math" and type(self).correct is Dataset.correct:
            self.correct = _math  # type: ignore[method-assign]
        elif self.config.score == "judge" and type(self).correct is Dataset.correct:
            self.correct = self._judged  # type: ignore[method-assign,assignment]
        if self.config.rubric:
            self.solve = None  # type: ignore[assignment]

    @classmethod
    def accepts(cls, path: Path) -> bool:
        return path.is_file() and format_of(path) in FORMATS

    def load(self) -> Iterator[rc.Task]:
        return (task for _, task in self.placed_tasks())

    def placed_tasks(self) -> Iterator[tuple[str, rc.Task]]:
        """Each task after its file and line, for a subclass that has more to check."""
        config = self.config
        columns = Columns(config.prompt, config.answer, needs_answer=config.needs_answer)
        if config.path:
            rows = read_file(config.path, config.encoding, [name.split(".")[0] for name in columns.prompts])
        else:
            rows = read_hub(config.hf or "", config.subset, config.split, config.revision)
        place = None
        for place, values in rows:
            try:
                row = Row(values)
                task = self._task(row, columns)
            except BadRow as error:
                raise rc.UsageError(f"{place}: {error}.") from None
            self._notices.update(columns.left_out(row, "\n".join(message.text for message in task.messages)))
            yield place, task
        if place is None:
            raise rc.UsageError(f"{config.path or config.hf} has no rows.")

    async def start(self, run: rc.RunContext) -> None:
        for notice in sorted(self._notices):
            run.notice(notice)
        if self.config.score == "math":
            # It warns that its own timeouts are off. Ours kills the process instead.
            logging.getLogger("math_verify").setLevel(logging.ERROR)
            equivalent(r"\frac{x}{2} + \sqrt{4}", "2 + 0.5x", marked=True)  # Every fork then starts warm.

    def solve(self, task: rc.Task) -> str:
        return f"<answer>{next(iter(expected_texts(task.answer)), '')}</answer>"

    @rc.reward
    def correct(self, task: rc.Task, trace: rc.Trace) -> bool:
        given, config = final_answer(trace.last_reply), self.config
        if config.score == "choice":
            return letter(given, task.info.get("choices", ())) in expected_texts(task.answer)
        for expected in expected_texts(task.answer):
            if config.score == "number":
                found = scores.number(given, expected, tolerance=config.tolerance)
            elif config.score == "contains":
                found = scores.contains(given, expected, ignore_case=config.ignore_case is not False)
            else:
                ignore_case = config.ignore_case or isinstance(task.answer, bool)
                found = scores.exact(given, expected, ignore_case=ignore_case)
            if found:
                return True
        return False

    @rc.metric
    def no_answer(self, task: rc.Task, trace: rc.Trace) -> bool:
        """Tells a reply in which no choice or number was found from one that gives the wrong one."""
        given = final_answer(trace.last_reply)
        if self.config.score == "choice":
            return letter(given, task.info.get("choices", ())) is None
        return last_number(given) is None

    async def _judged(self, task: rc.Task, trace: rc.Trace, judge: rc.Judge) -> float:
        if rubric := self.config.rubric:
            return await judge.rubric(
                task, trace.last_reply, task.info["rubric"] if isinstance(rubric, str) else rubric
            )
        return await judge.reference(task, trace.last_reply, " or ".join(expected_texts(task.answer)))

    def _task(self, row: Row, columns: Columns) -> rc.Task:
        config = self.config
        key = row.need([config.key], "key")[1] if config.key else ""
        if config.key and key in (None, ""):
            raise BadRow("the key is empty")
        prompt, answer = as_prompt(columns.take_prompt(row)), columns.take_answer(row)
        choices = take_choices(row) if config.score == "choice" else []
        listing = "\n".join(
            f"{name}. {text}" for name, text in zip(string.ascii_uppercase, choices, strict=False)
        )
        folder = config.path.parent if config.path else Path()
        images = as_images(row.need([column_name(config.image)], "image")[1], folder) if config.image else []
        more: dict[str, Any] = {"choices": choices} if choices else {}
        if isinstance(config.rubric, str):
            more["rubric"] = as_rubric(row.need([column_name(config.rubric)], "rubric")[1])
        system_prompt = row.take("system_prompt")
        return rc.Task(
            key=str(key),
            prompt=extend(prompt, listing, images),
            system_prompt=config.system_prompt or (str(system_prompt) if system_prompt else None),
            answer=self._checked(answer, choices),
            info=row.info() | more,
        )

    def _checked(self, answer: Any, choices: list[str]) -> Any:
        """The answer as written, or a choice's letter. One that no reply could match is refused."""
        score, texts = self.config.score, expected_texts(answer)
        if self.config.needs_answer and not texts:
            raise BadRow("the answer is empty")
        if score == "number" and any(len(found) != 1 or None in found for found in map(numbers, texts)):
            raise BadRow(f"the answer {answer!r:.60} is not one number, written as in 1,234.5 or 3/4")
        if score != "choice":
            return answer
        letters = [_answer_letter(text, choices, is_index=type(answer) is int) for text in texts]
        return letters if isinstance(answer, list) else letters[0]


@rc.reward(isolated=True, timeout=MATH_SECONDS)
def _math(task: rc.Task, trace: rc.Trace) -> bool:
    given = final_answer(trace.last_reply)
    marked = marked_answer(trace.last_reply) == given
    return any(equivalent(given, text, marked=marked) for text in expected_texts(task.answer))


def _answer_letter(text: str, choices: list[str], *, is_index: bool) -> str:
    if is_index and 0 <= int(text) < len(choices):
        return string.ascii_uppercase[int(text)]
    if not is_index and (found := letter(text, choices)):
        return found
    raise BadRow(
        f"the answer {text!r:.60} is not a choice's letter or text, or a JSON index that counts from 0"
    )


@rc.hookimpl
def rollcage_taskset() -> type[rc.Taskset]:
    return Dataset
