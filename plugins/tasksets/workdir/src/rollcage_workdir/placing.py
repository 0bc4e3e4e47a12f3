"""Putting the workdir in a box. Each rollout gets its own copy, since a server may write beside its code."""

import base64
import hashlib
import io
import os
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

import rollcage as rc
from rollcage_workdir import text

ENTER = 'folder="${TMPDIR:-/tmp}/workdir"'
"""Shell text that names the rollout's copy."""
MAX_BYTES = 2**28

_INSTALL = """set -e
folder="${{VIRTUAL_ENV:-/opt}}/workdir-{digest}"
mkdir -p "$folder"
cd "$folder"
base64 -d <<'END_OF_FILES' | tar -xof -
{files}END_OF_FILES
bash setup.sh || {{ status=$?; echo "The workdir's setup.sh failed." >&2; exit $status; }}
chmod -R a+rX .
"""
# Installed dependencies are large and hold no state, so they are linked.
_COPY = f"""set -e; {ENTER}
for base in /opt "$(dirname "$(command -v python3)")/.." "$VIRTUAL_ENV"; do
    [ -d "$base/workdir-$0" ] || continue
    mkdir -p "$folder"
    cd "$base/workdir-$0"
    for entry in * .[!.]*; do
        case $entry in
            node_modules | .venv | venv) ln -s "$PWD/$entry" "$folder/" ;;
            *) [ ! -e "$entry" ] || cp -RPp "./$entry" "$folder/" ;;
        esac
    done
    exit
done
echo "this box lacks what setup.sh installed" >&2
exit 1
"""


class Placement:
    """The files that the servers have. With a setup.sh, they go in once, with it, so that it can use them."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._archive = pack(files)
        self._digest = hashlib.sha256(self._archive).hexdigest()[:16]
        self.installer = self._write_installer() if "setup.sh" in files else None

    async def put(self, box: rc.Box) -> None:
        if self.installer:
            _check(await box.run(["sh", "-c", _COPY, self._digest]))
        else:
            script = f'{ENTER}; mkdir -p "$folder" && cd "$folder" && tar -xof -'
            _check(await box.run(["sh", "-c", script], stdin=self._archive))

    def _write_installer(self) -> str:
        script = _INSTALL.format(digest=self._digest, files=base64.encodebytes(self._archive).decode())
        (folder := rc.cache_folder("workdirs") / self._digest).mkdir(exist_ok=True)
        # Another process may be reading it.
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            draft.write(script)
        os.replace(draft.name, folder / "setup.sh")
        return str(folder / "setup.sh")


def pack(files: Mapping[str, Path]) -> bytes:
    """The same files give the same bytes, on which the caches of installations depend."""
    if sum(path.stat().st_size for path in files.values()) > MAX_BYTES:
        largest = max(files.values(), key=lambda path: path.stat().st_size)
        raise rc.UsageError(
            f"The workdir holds over {MAX_BYTES >> 20} MiB, and its largest file is {largest}. "
            "Let setup.sh fetch large files, or put them in an image."
        )
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, path in files.items():
            # bash takes neither a BOM nor Windows' line ends.
            data = text.read(path).encode() if name == "setup.sh" else path.read_bytes()
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o755 if path.stat().st_mode & 0o100 else 0o644
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


async def unpack(box: rc.Box, archive: bytes, target: str) -> None:
    _check(await box.run(["sh", "-c", 'mkdir -p "$0" && cd "$0" && tar -xof -', target], stdin=archive))


def _check(result: rc.RunResult) -> None:
    if result.exit_code:
        raise rc.RollcageError(f"cannot copy the workdir into the box: {result.stderr.strip()[-2000:]}")
