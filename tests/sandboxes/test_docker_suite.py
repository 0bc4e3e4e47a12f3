import pytest

import rollcage as rc
from rollcage.testing import RuntimeSuite
from support.sandboxes import PLAIN

pytestmark = pytest.mark.isolated


class TestInAnImageWithNoPython(RuntimeSuite):
    id = "docker"
    spec = rc.BoxSpec(image=PLAIN)
