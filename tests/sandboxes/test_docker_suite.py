import pytest

import rollcage as rc
from rollcage.testing import RuntimeSuite
from support.running import alive, eventually
from support.sandboxes import PLAIN

pytestmark = pytest.mark.isolated


class TestInAnImageWithNoPython(RuntimeSuite):
    id = "docker"
    spec = rc.BoxSpec(image=PLAIN)

    async def test_a_process_in_its_own_session_is_gone_when_the_box_closes(self, marker):
        async with self.box() as box:
            await box.run(f"setsid sleep {marker} >/dev/null 2>&1 &")
            eventually(lambda: alive(marker))
        assert not alive(marker)
