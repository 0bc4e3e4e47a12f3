"""Writing a run folder. One writer holds its lock, and an episode is on disk as soon as it ends."""

import fcntl
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from rollcage.config.secrets import CONCEALED
from rollcage.errors import StoreError, UsageError
from rollcage.records.codec import dumps, loads
from rollcage.records.episode import Episode
from rollcage.records.task import Task
from rollcage.records.text import inert
from rollcage.store.index import Entry, Index
from rollcage.store.run import EPISODES, LOG, MANIFEST, SUMMARY, read_manifest, summary_of

# A shorter key is a placeholder such as "EMPTY", and replacing it would damage ordinary text.
_MIN_SECRET_LENGTH = 12


class Writer:
    def __init__(self, path: Path, flags: int) -> None:
        self.path = path
        self.manifest: dict[str, Any] = {}
        self._file = os.open(path / EPISODES, os.O_RDWR | os.O_APPEND | os.O_CREAT | flags, 0o666)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self._file)
            raise UsageError(f"{path} is in use: another process is still running it.") from None
        except OSError:
            pass  # Some network file systems have no locks.
        self.index = Index()
        self._secrets: list[bytes] = []
        self._closed = threading.Event()
        self._syncer = threading.Thread(target=self._sync, name="rollcage-sync", daemon=True)
        self._syncer.start()

    @classmethod
    def create(cls, path: Path) -> Self:
        refuse_existing(path)
        try:
            path.mkdir(parents=True, exist_ok=True)
            writer = cls(path, os.O_EXCL)
            (path / "artifacts").mkdir()
        except OSError as error:
            raise UsageError(f"Cannot create the run folder {path}: {error.strerror}.") from None
        return writer

    @classmethod
    def reopen(cls, path: Path, notice: Callable[[str], None]) -> Self:
        """Take the lock and read the run. Nothing in the folder changes until `begin`."""
        read_manifest(path)
        try:
            writer = cls(path, 0)
        except OSError as error:
            raise UsageError(f"Cannot write to {path}: {error.strerror}.") from None
        try:
            writer.manifest = read_manifest(path)
            writer.index.scan(path / EPISODES, notice)
        except BaseException:
            writer.close()
            raise
        return writer

    def begin(self, manifest: dict[str, Any], secrets: Iterable[str]) -> None:
        long_enough = {dumps(secret)[1:-1] for secret in secrets if len(secret) >= _MIN_SECRET_LENGTH}
        self._secrets = sorted(long_enough, key=len, reverse=True)
        self.manifest = manifest
        with self._writing():
            self._replace(MANIFEST, manifest)
            (self.path / SUMMARY).unlink(missing_ok=True)
            os.ftruncate(self._file, self.index.end)  # half a line, from a writer that was killed
            if self.index.end and os.pread(self._file, 1, self.index.end - 1) != b"\n":
                self.index.end += os.write(self._file, b"\n")

    def append(self, episode: Episode) -> Entry:
        line = self._scrub(dumps(episode)) + b"\n"
        with self._writing():
            try:
                written = 0
                while written < len(line):
                    written += os.write(self._file, line[written:])
            except OSError:
                with suppress(OSError):
                    os.ftruncate(self._file, self.index.end)
                raise
            return self.index.add(line)

    def read(self, entry: Entry) -> dict[str, Any]:
        return dict(loads(os.pread(self._file, entry.length, entry.offset)))

    def other_task(self, entry: Entry, task: Task) -> dict[str, Any] | None:
        """The entry's task, unless it is this one. A field that it was stored without may be anything."""
        line, spelt = os.pread(self._file, entry.length, entry.offset), self._scrub(dumps(task))
        if line.startswith(spelt, line.find(b'"task":') + len(b'"task":')):
            return None
        stored, now = loads(line)["task"], loads(spelt)
        return None if all(now.get(name) == value for name, value in stored.items()) else dict(stored)

    def log(self, text: str) -> None:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {inert(text)}\n".encode(errors="backslashreplace")
        with suppress(OSError), (self.path / LOG).open("ab") as file:
            file.write(self._scrub(line))

    def conceal(self, text: str) -> str:
        return self._scrub(text.encode(errors="backslashreplace")).decode()

    def without_secrets(self, episode: Episode) -> Episode:
        line = dumps(episode)
        return episode if (clean := self._scrub(line)) == line else Episode.model_validate(loads(clean))

    def finish(self, status: str, **more: Any) -> dict[str, Any]:
        with self._writing():
            os.fsync(self._file)
            summary = summary_of(self.manifest, self.index, status) | more
            self._replace(SUMMARY, summary)
        return summary

    def close(self) -> None:
        if not self._closed.is_set():
            self._closed.set()
            self._syncer.join()
            self.index.close()
            os.close(self._file)

    def _sync(self) -> None:
        """A write survives `kill -9` at once, and a power cut within about a second."""
        synced = 0
        while not self._closed.wait(1):
            if (end := self.index.end) != synced:
                with suppress(OSError):
                    os.fsync(self._file)
                synced = end

    def _scrub(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret, CONCEALED.encode())
        return data

    def _replace(self, name: str, value: dict[str, Any]) -> None:
        draft = self.path / f".{name}.tmp"
        try:
            with draft.open("wb") as file:
                file.write(self._scrub(json.dumps(value, indent=2).encode()) + b"\n")
                file.flush()
                os.fsync(file.fileno())
            draft.replace(self.path / name)
        finally:
            draft.unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(f"Cannot write to {self.path}: {error.strerror}.") from None
        except sqlite3.OperationalError as error:
            raise StoreError(f"Cannot write to the temporary folder: {error}.") from None


def refuse_existing(path: Path) -> None:
    if os.path.exists(path / MANIFEST):
        raise UsageError(
            f"{path} already holds a run. Continue it with `rollcage resume`, or choose another."
        )
    if os.path.exists(path) and (not path.is_dir() or any(path.iterdir())):
        raise UsageError(f"{path} exists and is not an empty folder. Choose another for the run.")
