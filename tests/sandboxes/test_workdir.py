import pytest

from support.running import results, using
from support.workdirs import check_rollouts_are_apart, run, workdir

pytestmark = pytest.mark.isolated


def test_concurrent_rollouts_on_docker_never_see_each_others_state():
    check_rollouts_are_apart("docker")


def test_what_the_agent_left_running_cannot_read_the_reward_file():
    reward = """
        import time
        def unseen(workspace):
            time.sleep(1)
            return (workspace / "seen").read_text().split() == ["server.py"]
        reward_functions = [unseen]
    """
    workdir(reward)
    watch = "while :; do find /tmp -name '*.py' -printf '%f\\n' >s; mv s seen; sleep 0.1; done"
    (episode,) = run(using("shell", command=f"({watch}) >/dev/null 2>&1 &"), "", runtime="docker")
    assert (episode.errors, results(episode), episode.reward) == ([], [""], 1)
