"""CSV and TSV, as spreadsheets and people write them."""

import csv
import re
from collections.abc import Collection, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import rollcage as rc
from rollcage_dataset.text import MAX_LINE_CHARS

_SEPARATORS = ",\t;|"
_HEADER_SEARCH_LINES = 50


def column_name(text: str) -> str:
    """`Ground Truth`, `ground-truth` and `GROUND_TRUTH` are one name."""
    return re.sub(r"[\s_-]+", "_", text.strip().lower())


def read_table(path: Path, lines: Iterator[str], prompts: Collection[str]) -> Iterator[tuple[str, Any]]:
    """The header is the first row that names one of the columns `prompts`. Titles above it are skipped."""
    head = list(islice(lines, _HEADER_SEARCH_LINES))
    if not any(line.strip() for line in head):
        return
    start, separator = _find_header(
        head, _SEPARATORS if ".tsv" not in path.name.lower() else "\t,;|", prompts
    )
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    rows = _rows(path, chain(head[start:], lines), separator, start)
    names = [column_name(cell) for cell in next(rows)[1]]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise rc.UsageError(f"{path}, line {start + 1}: two columns are named '{name}'.")
    width = max((number for number, name in enumerate(names, 1) if name), default=0)
    for place, cells in rows:
        if not any(cells) or [column_name(cell) for cell in cells] == names:
            continue
        if any(cells[width:]):
            raise rc.UsageError(
                f"{place}: {len(cells)} cells under a header of {width}. "
                f"Put quotes around a cell that holds {separator!r}."
            )
        cells += [""] * (width - len(cells))
        yield place, {name: cell for name, cell in zip(names, cells, strict=False) if name}


def _find_header(head: list[str], separators: str, prompts: Collection[str]) -> tuple[int, str]:
    """Of the rows that name a prompt column, the first with several cells wins; else the first row."""
    best, best_rank = (0, separators[0]), (False, False, 0, 0)
    for number, line in enumerate(head):
        for separator in separators if line.strip() and not re.match(r'"?sep=', line, re.I) else "":
            try:
                cells = [
                    column_name(c)
                    for c in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                ]
            except csv.Error:
                continue
            filled = sum(map(bool, cells))
            named = any(cell in prompts for cell in cells)
            rank = (named, filled > 1, len(head) - number, filled)
            if filled and rank > best_rank:
                best, best_rank = (number, separator), rank
    return best


def _rows(path: Path, lines: Iterator[str], separator: str, skipped: int) -> Iterator[tuple[str, list[str]]]:
    used: list[str] = []

    def tracked() -> Iterator[str]:
        for line in lines:
            used.append(line)
            yield line

    reader = csv.reader(tracked(), delimiter=separator, skipinitialspace=True, strict=True)
    while True:
        place = f"{path}, line {skipped + reader.line_num + 1}"
        used.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            cells = _reread(used, separator) or []
            if not cells:
                raise rc.UsageError(f"{place}: a quote is unclosed or misplaced ({error}).") from None
        yield place, [cell.strip() for cell in cells]


def _reread(lines: list[str], separator: str) -> list[str] | None:
    """A row that strict CSV refuses but whose meaning is plain."""
    if len(lines) != 1:
        return None
    if separator == "\t":  # Most TSV has no quoting, so a quote is just text.
        return lines[0].split("\t")
    tight = re.sub(rf'" +(?={re.escape(separator)}|$)', '"', lines[0])  # spaces after a closing quote
    try:
        return next(csv.reader([tight], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
