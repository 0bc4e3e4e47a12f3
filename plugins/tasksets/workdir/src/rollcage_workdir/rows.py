"""Finding a workdir's rows, and checking each one."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

import rollcage as rc
from rollcage_workdir import text

Row = dict[str, Any]

UNUSED_ARGS = (
    "The rows' init_rollout_args reach only the rewards. If they name files for the workspace, "
    'set taskset.inputs = ["init_rollout_args.FIELD"].'
)


class BadRow(rc.RollcageError):
    """The message goes after the row's place."""


def find(folder: Path, split: str | None, notice: Callable[[str], None]) -> Path:
    """A project often keeps its rows beside the workdir, and not in it."""
    names = [f"{name}_dataset.jsonl" for name in ([split] if split else ["eval", "train"])]
    for name in names:
        for path in (folder / name, folder.resolve().parent / name):
            if path.is_file():
                if name != names[0]:
                    notice(f"There is no {names[0]}, so these are the training rows, from {path}.")
                return path
    others = [path for path in sorted(folder.glob("*.jsonl")) if holds_rows(path)]
    if len(others) == 1 and not split:
        return others[0]
    raise rc.UsageError(
        f"There is no {' or '.join(names)} in {folder} or beside it. Name the rows with -s taskset.data=FILE."
    )


def holds_rows(path: Path) -> bool:
    if path.name.lower().endswith("_dataset.jsonl"):
        return True
    if {".jsonl", ".ndjson", ".json"} & set(path.suffixes):
        with suppress(rc.UsageError):
            return any('"ground_truth"' in line for _, line in zip(range(50), text.lines(path), strict=False))
    return False


def read(path: Path, file_fields: Sequence[str]) -> Iterator[Row]:
    place = None
    for place, row in _values(path):
        if not isinstance(row, dict):
            raise rc.UsageError(f"{place}: a row must be an object, not {json.dumps(row)[:40]}.")
        for name in ("prompt", "ground_truth"):
            if name not in row:
                raise rc.UsageError(f"{place}: the row has no '{name}'. It has: {', '.join(row)}.")
        try:
            prompt(row)
            files(row, file_fields, path.parent)
        except BadRow as error:
            raise rc.UsageError(f"{place}: {error}.") from None
        yield row
    if place is None:
        raise rc.UsageError(f"{path} has no rows.")


def prompt(row: Row) -> str | tuple[rc.Message, ...]:
    value = row["prompt"]
    if isinstance(value, str) and value.strip():
        return value
    if not (isinstance(value, list) and value):
        raise BadRow(f"the prompt must be text or a list of chat messages, not {json.dumps(value)[:40]}")
    try:
        return tuple(map(rc.Message.model_validate, value))
    except ValidationError as error:
        first = error.errors()[0]
        problem = ": ".join([*map(str, first["loc"][:1]), first["msg"]])
        raise BadRow(f"the prompt is a list, but not of chat messages ({problem})") from None


def files(row: Row, fields: Sequence[str], folder: Path) -> dict[str, Path | str]:
    """What these fields put in the workspace: a host's file or a text, by its name there."""
    found: dict[str, Path | str] = {}
    for field in fields:
        value: Any = row
        for part in field.split("."):
            if not isinstance(value, dict) or part not in value:
                raise BadRow(f"the row has no '{field}'")
            value = value[part]
        items = (
            [*value.values()] if isinstance(value, dict) else value if isinstance(value, list) else [value]
        )
        if value is None:
            continue
        if not all(isinstance(item, str) for item in items):
            raise BadRow(f"'{field}' must be a path, a list of paths, or an object of texts by file name")
        if isinstance(value, dict):
            for name in map(PurePosixPath, value):
                if name.is_absolute() or ".." in name.parts or not name.name:
                    raise BadRow(f"'{field}' names '{name}', which is not a file in the workspace")
            found |= value
            continue
        for path in (folder / item for item in items):
            if not path.is_file():
                raise BadRow(f"'{field}' names {path}, which is not a file")
            found[path.name] = path
    return found


def _values(path: Path) -> Iterator[tuple[str, Any]]:
    numbered = enumerate(text.lines(path), 1)
    filled = ((number, line) for number, line in numbered if line.strip())
    if not (first := next(filled, None)):
        return
    if first[1].lstrip().startswith("["):
        items = _parse(first[1] + "".join(line for _, line in numbered), path, first[0])
        yield from ((f"{path}, item {number}", item) for number, item in enumerate(items, 1))
    else:
        for number, line in chain([first], filled):
            yield f"{path}, line {number}", _parse(line.rstrip(), path, number)


def _parse(source: str, path: Path, line: int) -> Any:
    try:
        return json.loads(source, strict=False)
    except json.JSONDecodeError as error:
        place = f"{path}, line {line + error.lineno - 1}, column {error.colno}"
        raise rc.UsageError(f"{place}: bad JSON: {error.msg}. Each line must be one row.") from None
    except (RecursionError, ValueError):
        raise rc.UsageError(f"{path}, line {line}: the JSON is too deep, or a number too long.") from None
