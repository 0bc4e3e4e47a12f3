"""Reading a run folder. It imports no plugin, and is safe while the run is still being written."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from rollcage.errors import UsageError
from rollcage.records.codec import loads
from rollcage.records.episode import FORMAT_VERSION, Episode
from rollcage.records.samples import Group
from rollcage.store.index import Index
from rollcage.store.summary import summarise

MANIFEST, EPISODES, SUMMARY, LOG = "run.json", "episodes.jsonl", "summary.json", "run.log"


class Run:
    """A run folder."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self._manifest = read_manifest(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def config(self) -> dict[str, Any]:
        """The resolved config, without its secrets."""
        return dict(self._manifest["config"])

    @property
    def summary(self) -> dict[str, Any]:
        """What summary.json holds. For a run that is live or was killed, it is worked out afresh."""
        with suppress(OSError, ValueError):
            return dict(loads((self.path / SUMMARY).read_bytes()))
        with closing(self._index()) as index:
            return summary_of(self._manifest, index, "unfinished")

    def episodes(self) -> Iterator[Episode]:
        """The episodes that count, group by group: the newest for each task and index."""
        for episodes in self._by_task():
            yield from episodes

    def groups(self) -> Iterator[Group]:
        """The same episodes by task, with their advantages and training samples."""
        for episodes in map(list, self._by_task()):
            yield Group(task=episodes[0].task, episodes=episodes)

    def _by_task(self) -> Iterator[Iterator[Episode]]:
        with closing(self._index()) as index, (self.path / EPISODES).open("rb") as file:
            for group in index.groups(in_file_order=True):
                yield (
                    Episode.model_validate(loads(os.pread(file.fileno(), e.length, e.offset))) for e in group
                )

    def _index(self) -> Index:
        index = Index()
        try:
            index.scan(self.path / EPISODES, logging.getLogger("rollcage").warning)
        except OSError as error:
            raise UsageError(f"Cannot read {self.path / EPISODES}: {error.strerror}.") from None
        return index


def summary_of(manifest: dict[str, Any], index: Index, status: str) -> dict[str, Any]:
    summary = summarise(index.groups(), manifest["config"].get("pass_threshold", 1.0))
    return {"run": manifest["id"], "status": status, "planned": manifest.get("planned"), **summary}


def read_manifest(folder: Path) -> dict[str, Any]:
    try:
        manifest = dict(loads((folder / MANIFEST).read_bytes()))
        version = int(manifest["version"])
        if version <= FORMAT_VERSION and not (manifest["id"] and isinstance(manifest["config"], dict)):
            raise ValueError
    except (FileNotFoundError, NotADirectoryError):
        raise UsageError(f"{folder} is not a run folder: it has no {MANIFEST}.") from None
    except OSError as error:
        raise UsageError(f"Cannot read {folder / MANIFEST}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{folder / MANIFEST} is damaged, or was not written by Rollcage.") from None
    if version > FORMAT_VERSION:
        raise UsageError(f"{folder} has format version {version}. Upgrade Rollcage to read it.")
    return manifest
