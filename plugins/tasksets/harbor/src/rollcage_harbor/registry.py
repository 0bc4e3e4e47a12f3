"""A registry file: named and versioned lists of tasks."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import rollcage as rc
from rollcage_harbor.documents import MAX_BYTES, Table, Word, decode, parse_json, validate

_LOOKS_LIKE = [re.compile(rf'"{key}"\s*:\s*{start}') for key, start in [("tasks", r"\["), ("path", '"')]]


class Entry(Table):
    name: str
    path: Word
    git_url: Word | None = None
    git_commit_id: Word | None = None


class Dataset(Table):
    name: str
    version: str
    tasks: list[Entry]
    metrics: list[dict[str, Any]] | None = None


def is_registry(path: Path) -> bool:
    """It goes by the file's start, since it is also asked about large data files."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(2**16).replace(b"\0", b"").decode("ascii", errors="ignore")
    return head.lstrip().startswith("[") and all(pattern.search(head) for pattern in _LOOKS_LIKE)


def download(url: str) -> str:
    from http.client import HTTPException
    from urllib.request import urlopen

    if not url.startswith(("https://", "http://")):
        raise rc.UsageError("taskset.registry_url must start with https://. For a file, set taskset.path.")
    try:
        with urlopen(url, timeout=60) as response:
            return decode(response.read(MAX_BYTES + 1), "The registry")
    except (OSError, ValueError, HTTPException) as error:
        raise rc.UsageError(f"Cannot fetch taskset.registry_url: {error}.") from None


def choose(text: str, place: object, wanted: str | None) -> Dataset:
    """`wanted` is `name` or `name@version`. It may be left out if the registry has only one name."""
    rows = parse_json(text, place)
    if not isinstance(rows, list) or not rows:
        raise rc.UsageError(f"{place} is not a registry, which is a JSON list of data sets.")
    datasets = [validate(Dataset, row, f"{place}, entry {number}") for number, row in enumerate(rows, 1)]
    name, _, version = (wanted or "").partition("@")
    fitting = [d for d in datasets if name in ("", d.name) and version in ("", d.version)]
    if len({dataset.name for dataset in fitting}) != 1:
        same_name = [dataset for dataset in datasets if dataset.name == name]
        known = ", ".join(f"{dataset.name}@{dataset.version}" for dataset in same_name or datasets)
        problem = f"has no data set '{wanted}'" if wanted else "has several data sets"
        raise rc.UsageError(f"{place} {problem}. Set taskset.dataset to one of: {known}.")
    return max(fitting, key=_rank)


def _rank(dataset: Dataset) -> tuple[int, Any]:
    from packaging.version import InvalidVersion, Version

    with suppress(InvalidVersion):
        return 1, Version(dataset.version)
    return 2 if dataset.version == "head" else 0, dataset.version
