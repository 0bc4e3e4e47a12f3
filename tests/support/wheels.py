"""Tiny wheels, so that the real pip has something to install with no network."""

import ensurepip
import shutil
import zipfile
from pathlib import Path


def wheel(folder, name, version="1.0"):
    """Its module has `VERSION`, and its console script prints its name and version."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"VERSION = {version!r}\ndef main():\n    print({name!r}, VERSION)\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nGenerator: tests\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for member, text in files.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path


def pip_wheel(folder):
    """A copy of the pip that comes with this Python. `python3 WHEEL/pip` runs it."""
    return Path(shutil.copy(next(Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")), folder))


def image_with_pip(folder, base):
    """A Dockerfile whose image has pip and alpha 1.0, and alpha 2.0 in the folder /index."""
    old, pip = wheel(folder, "alpha").name, pip_wheel(folder).name
    wheel(folder, "alpha", "2.0")
    install = f"PIP_BREAK_SYSTEM_PACKAGES=1 python3 {pip}/pip install --no-index {pip} {old}"
    (folder / "Dockerfile").write_text(f"FROM {base}\nCOPY . /index\nRUN cd /index && {install}\n")
    return folder / "Dockerfile"
