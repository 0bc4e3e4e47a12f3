"""Which of a task's files go to a box."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import rollcage as rc
from rollcage_harbor.documents import read_text

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".harborignore"
MAX_ENTRIES = 200_000

Tree = dict[str, Path]
"""The host's file or folder for each relative path. A folder comes before its contents."""


def confined(path: Path, root: Path, bound: str = "the task's folder") -> Path:
    """The path with its links followed, which must stay under `root`."""
    real = Path(os.path.realpath(path))
    if not real.is_relative_to(os.path.realpath(root)):
        raise rc.UsageError(f"{path} leads outside {bound}.")
    return real


def followed(folder: Path, task: Path, *, ignoring: bool = True) -> Tree:
    """A folder with its links followed, less what its ignore files name. It is empty if there is none."""
    tree: Tree = {}

    def walk(here: Path, above: list[Path], rules: "list[tuple[Path, GitIgnoreSpec]]") -> None:
        if (real := confined(here, task)) in above:
            raise rc.UsageError(f"{here} is a link to a folder that holds it.")
        if ignoring and os.path.lexists(here / IGNORE_FILE):
            rules = [*rules, (here, _rules(confined(here / IGNORE_FILE, task)))]
        for path in sorted(here.iterdir()):
            if path.name == IGNORE_FILE or _is_ignored(path, rules):
                continue
            tree[path.relative_to(folder).as_posix()] = confined(path, task)
            if len(tree) > MAX_ENTRIES:
                raise rc.UsageError(f"{folder} holds more than {MAX_ENTRIES:,} files.")
            if path.is_dir():
                walk(path, [*above, real], rules)
            elif not path.is_file():
                raise rc.UsageError(f"{path} is a broken link, or not a regular file.")

    if os.path.lexists(folder):
        walk(folder, [], [])
    return tree


def verbatim(folder: Path) -> Tree:
    """A folder whose links stay links."""
    return {path.relative_to(folder).as_posix(): path for path in _descendants(folder)}


def digest(tree: Tree) -> str:
    whole = hashlib.sha256()
    for name, path in sorted(tree.items()):
        content = os.fsencode(os.readlink(path)) if path.is_symlink() else b""
        if not content and path.is_file():
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").digest()
        whole.update(b"%s\0%d\0%s" % (os.fsencode(name), len(content), content))
    return whole.hexdigest()[:16]


def _descendants(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in sorted([*folders, *files]))


def _rules(file: Path) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(read_text(file).splitlines())
    except ValueError as error:
        raise rc.UsageError(f"{file}: {error}.") from None


def _is_ignored(path: Path, rules: "list[tuple[Path, GitIgnoreSpec]]") -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(folder).as_posix() + "/" * path.is_dir()).include
        if verdict is not None:
            return verdict
    return False
