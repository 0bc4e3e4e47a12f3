"""`rollcage view`. Nothing in this package is a public interface."""

import rollcage as rc
from rollcage_view.command import View


@rc.hookimpl
def rollcage_command() -> type[rc.Command]:
    return View
