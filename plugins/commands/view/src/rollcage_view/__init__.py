"""`rollcage view`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import rollcage as rc


class View(rc.Command):
    """Browse runs in a local web page."""

    def configure(self, parser: ArgumentParser) -> None:
        parser.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a run folder")

    def run(self, arguments: Namespace, config: dict[str, Any]) -> int:
        for path in arguments.paths:
            print(path, rc.Run(path).summary["status"])
        return 0


@rc.hookimpl
def rollcage_command() -> type[rc.Command]:
    return View
