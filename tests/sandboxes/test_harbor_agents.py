"""The real Claude Code and Codex on Harbor tasks in Docker. Only the model is scripted."""

import socket
from urllib.parse import urlsplit

import psutil
import pytest

from support.agents import CLIS, shell
from support.dialects import Turn, read, speaking
from support.harbor import make
from support.running import episode

pytestmark = pytest.mark.isolated
SKILL = "---\nname: finishing\ndescription: How to finish a zebrafish report.\n---\nRun: touch done\n"


@pytest.mark.parametrize("harness", [*CLIS, "default"])
def test_it_solves_a_task_by_a_skill_with_no_network_and_reaches_no_port_of_the_host(server, harness):
    environment = {"network_mode": "no-network", "workdir": "/app", "skills_dir": "/app/skills"}
    task = make("task", {"environment/skills/finishing/SKILL.md": SKILL}, environment=environment)
    with socket.create_server(("0.0.0.0", 0)) as ours:
        ports = f"{ours.getsockname()[1]} {urlsplit(server.url).port}"
        hosts = f"127.0.0.1 {bridge_address()}"
        dial = 'timeout 3 bash -c "exec 3<>/dev/tcp/$h/$p" 2>/dev/null && echo reached || echo refused'
        work = "tail -n 1 skills/finishing/SKILL.md | cut -c 6- | sh"
        command = f"for h in {hosts}; do for p in {ports}; do {dial}; done; done; {work}"
        server.answer = speaking(lambda view: "Done." if view.results else Turn("", [shell(view, command)]))
        result = episode(str(task), server=server, harness=harness, runtime="docker")
        ours.setblocking(False)
        with pytest.raises(BlockingIOError):
            ours.accept()
    assert (result.errors, result.reward, result.traces[0].stop) == ([], 1, "done")
    view = read(server.seen[-1])
    assert (view.results[0].count("refused"), "reached" in view.results[0]) == (4, False)
    assert "zebrafish" in view.text


def bridge_address():
    """This machine's address on the test engine's bridge, where a box with a network would find it."""
    return next(a.address for a in psutil.net_if_addrs()["docker0"] if a.family == socket.AF_INET)
