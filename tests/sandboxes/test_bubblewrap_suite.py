import pytest

from rollcage.testing import RuntimeSuite
from support.sandboxes import KIT

pytestmark = pytest.mark.isolated


class TestOverARootFolderWithNoPython(RuntimeSuite):
    id = "bubblewrap"
    options = {"root": str(KIT / "plain")}


class TestOverTheHostsFolders(RuntimeSuite):
    id = "bubblewrap"
    options = {"image": "host"}
