"""A lasting SQLite index of episodes.jsonl, which reads only the lines that are new."""

import json
import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import rollcage as rc
from rollcage_view.cache import cache_path
from rollcage_view.codec import DAMAGE, loads
from rollcage_view.files import EPISODES, Mark, open_inside
from rollcage_view.rows import Row, fields_of, row_of

_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS episodes (
    start INTEGER PRIMARY KEY, length, {", ".join(Row._fields)}, UNIQUE (task, rollout)
);
CREATE TABLE IF NOT EXISTS fields (name, value, task, PRIMARY KEY (name, value, task)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS progress (only INTEGER PRIMARY KEY, mark, damaged);
"""
_PUT = f"INSERT OR REPLACE INTO episodes VALUES (?, ?{', ?' * len(Row._fields)})"
_SLICE_SECONDS = 0.5


class Index:
    def __init__(self, run: Path) -> None:
        self._run = run
        self._lock = threading.Lock()

    def advance(self) -> dict[str, Any]:
        """Read on for a moment. `share` is 1 once no whole line is left."""
        with self._lock, open_inside(self._run, EPISODES) as file, self._connected() as database:
            # Another viewer may be writing the same index.
            database.execute("BEGIN IMMEDIATE")
            kept = database.execute("SELECT mark, damaged FROM progress").fetchone()
            before = Mark(*json.loads(kept["mark"])) if kept else None
            if before and before.holds_for(file):
                end, damaged = before.end, kept["damaged"]
            else:
                end = damaged = 0
                database.execute("DELETE FROM episodes")
                database.execute("DELETE FROM fields")
            end, skipped, is_done = _scan(database, file, end)
            if (mark := Mark.at(file, end)) != before:
                database.execute(
                    "REPLACE INTO progress VALUES (1, ?, ?)", (json.dumps(mark), damaged + skipped)
                )
            database.execute("COMMIT")
        return {
            "share": 1 if is_done else min(end / max(mark.size, 1), 0.999),
            "damaged": damaged + skipped,
            "is_torn": is_done and end < mark.size,
        }

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """One snapshot of the index, brought up to date."""
        while self.advance()["share"] < 1:
            pass
        with self._connected() as database:
            database.execute("BEGIN")
            yield database

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        path = cache_path(self._run, ".sqlite")
        try:
            with closing(_connect(path)) as database:
                yield database
        except sqlite3.OperationalError as error:
            raise rc.UsageError(
                f"Cannot use the index {path}: {error}. ROLLCAGE_CACHE can name another folder."
            ) from None
        except sqlite3.DatabaseError:
            path.unlink(missing_ok=True)
            raise rc.UsageError("The viewer's index was damaged. Reload the page to build it anew.") from None


def _connect(path: Path, *, may_replace: bool = True) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=60, isolation_level=None)
    try:
        database.executescript(_SCHEMA)
    except sqlite3.DatabaseError as error:
        database.close()
        if isinstance(error, sqlite3.OperationalError) or not may_replace:
            raise
        path.unlink()
        return _connect(path, may_replace=False)
    database.row_factory = sqlite3.Row
    return database


def _scan(database: sqlite3.Connection, file: BinaryIO, end: int) -> tuple[int, int, bool]:
    """Returns the new end, the count of damaged lines, and whether it reached the last whole line."""
    skipped, deadline = 0, time.monotonic() + _SLICE_SECONDS
    last_task = None
    file.seek(end)
    for line in file:
        try:
            episode = loads(line)
            row = row_of(episode)
            if not math.isfinite(row.reward or 0):
                raise ValueError
            fields = [] if row.task == last_task else [(*f, row.task) for f in fields_of(episode["task"])]
            database.execute(_PUT, (end, len(line), *row))
            database.executemany("INSERT OR IGNORE INTO fields VALUES (?, ?, ?)", fields)
            last_task = row.task
        except DAMAGE:
            if not line.endswith(b"\n"):
                break
            skipped += bool(line.strip())
        end += len(line)
        if time.monotonic() > deadline:
            return end, skipped, False
    return end, skipped, True


def line_at(file: BinaryIO, row: sqlite3.Row) -> bytes:
    return os.pread(file.fileno(), row["length"], row["start"])
