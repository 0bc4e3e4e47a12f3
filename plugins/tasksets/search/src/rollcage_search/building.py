"""Indexes that are built once for a machine."""

import fcntl
import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import rollcage as rc

_FORMAT = 1


@contextmanager
def built(subject: object, stamp: str, build: Callable[[Path], None]) -> Iterator[Path]:
    """The folder that `build` filled. Those of the subject's other stamps go, once no run is using them."""
    name = hashlib.sha256(ascii((_FORMAT, subject)).encode()).hexdigest()[:24]
    home = rc.cache_folder(f"search/{name}")
    folder = home / stamp
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                build(folder)
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            (folder / "complete").touch()
        for other in home.iterdir():
            if other.is_dir() and other != folder and not _is_in_use(other):
                shutil.rmtree(other, ignore_errors=True)
        held = (folder / "complete").open()
        fcntl.flock(held, fcntl.LOCK_SH)
    with held:
        yield folder


def _is_in_use(folder: Path) -> bool:
    try:
        with (folder / "complete").open("r+") as marker:
            fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
