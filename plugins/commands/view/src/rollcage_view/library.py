"""Finding the run folders under the paths that the user named."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import rollcage as rc
from rollcage_view.cache import prune
from rollcage_view.codec import storable
from rollcage_view.files import EPISODES, MANIFEST, Missing
from rollcage_view.folder import Folder

_DEPTH = 3


class Library:
    """A request can name a run only by a name given here, never by a path."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots
        self._folders: dict[str, Folder] = {}
        for root in roots:
            _check(root)
        prune()

    def folders(self) -> list[Folder]:
        """Those that are there now."""
        found: dict[str, Folder] = {}
        seen: set[str] = set()
        for root in self._roots:
            for path in _runs_under(root, _DEPTH):
                if (real := os.path.realpath(path)) not in seen:
                    seen.add(real)
                    name = _name(root, path, found)
                    known = self._folders.get(name)
                    found[name] = known if known and known.path == path else Folder(name, path)
        self._folders = found
        return list(found.values())

    def __getitem__(self, name: str) -> Folder:
        if name not in self._folders:
            self.folders()
        if not (folder := self._folders.get(name)):
            raise Missing(f"There is no run '{name}' in the folders that this viewer was given.")
        return folder


def _check(root: Path) -> None:
    try:
        is_empty = not os.listdir(root)
    except OSError as error:
        raise rc.UsageError(
            f"Cannot read {root}: {error.strerror}. Name a run folder, or a folder of runs."
        ) from None
    first = next(_runs_under(root, _DEPTH), None)
    if first == root:
        try:
            Folder(root.name, root).manifest()
        except Missing as error:
            raise rc.UsageError(f"{root} is not a whole run folder. {error}") from None
    elif not (first or is_empty):
        raise rc.UsageError(f"{root} holds no run: there is no {MANIFEST} in it, or {_DEPTH} folders down.")


def _runs_under(folder: Path, depth: int) -> Iterator[Path]:
    if any(os.path.lexists(folder / name) for name in (MANIFEST, EPISODES)):
        yield folder
    elif depth:
        try:
            with os.scandir(folder) as entries:
                names = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
        except OSError:
            return
        for name in names:
            if not name.startswith("."):
                yield from _runs_under(folder / name, depth - 1)


def _name(root: Path, path: Path, taken: dict[str, Folder]) -> str:
    """It holds nothing of the path above `root`, so that a link works on another machine."""
    name = stem = storable(root.resolve().name if path == root else path.relative_to(root).as_posix())
    number = 1
    while name in taken:
        name = f"{stem} ({(number := number + 1)})"
    return name
