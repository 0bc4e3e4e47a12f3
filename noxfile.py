"""The project's checks. `./run nox` runs the quick ones in the workspace that `run` installs."""

import os
import re
from pathlib import Path

import nox

nox.options.default_venv_backend = "none"
nox.options.sessions = ["lint", "types", "tests"]

ROOT = Path(__file__).parent


@nox.session
def lint(session: nox.Session) -> None:
    """Style, and the rules on what may import what."""
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("lint-imports", "--no-cache", "--no-logo")


@nox.session
def types(session: nox.Session) -> None:
    """Strict mypy on the source."""
    packages = [*ROOT.glob("core/src/rollcage"), *ROOT.glob("plugins/*/*/src/rollcage_*")]
    session.run("mypy", *(str(path.relative_to(ROOT)) for path in packages), "examples")


@nox.session
def tests(session: nox.Session) -> None:
    """The tests that need no download. Arguments after -- go to pytest."""
    session.run("pytest", "-q", *(session.posargs or ["-n", "3"]))


@nox.session
def real(session: nox.Session) -> None:
    """The tests with a real model, and with clean installs."""
    session.run("pytest", "-q", "-m", "real", "--timeout", "900", *session.posargs)


@nox.session
def pins(session: nox.Session) -> None:
    """Write constraints.txt afresh, with the newest versions that fit."""
    command = "uv pip compile pyproject.toml --group dev --all-extras --universal --python-version 3.11"
    quiet = ["--no-header", "--no-annotate", "--quiet"]
    output = session.run(*command.split(), *quiet, silent=True, stderr=None)
    lines = [line for line in str(output).splitlines() if re.match(r"[\w.-]+==", line)]
    header = "# Written by `./run nox -s pins`."
    (ROOT / "constraints.txt").write_text(os.linesep.join([header, *lines, ""]))
