"""Reading a text file however it was saved."""

import json
from collections.abc import Iterator
from pathlib import Path

import rollcage as rc


def lines(path: Path) -> Iterator[str]:
    """Each line, with its end as \\n."""
    try:
        with path.open("rb") as raw:
            encoding = json.detect_encoding(raw.read(4))
        # Bad bytes are let through and then looked for, so that the error can name their line.
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                try:
                    line.encode()
                except UnicodeError:
                    raise rc.UsageError(f"{path}, line {number}: not UTF-8. Save it as UTF-8.") from None
                yield line.removeprefix("\ufeff")  # Joined files have a mark in the middle.
    except UnicodeError:
        raise rc.UsageError(f"{path} is not text. Save it as UTF-8.") from None
    except OSError as error:
        raise rc.UsageError(f"Cannot read {path}: {error.strerror}.") from None


def read(path: Path) -> str:
    return "".join(lines(path))
