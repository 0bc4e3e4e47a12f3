import pytest

import rollcage as rc
from rollcage.testing import ClientSuite
from support.running import Numbers

pytestmark = pytest.mark.real


class TestLocal(ClientSuite):
    id = "local"


def test_a_reply_is_cut_at_max_tokens_and_a_prompt_past_the_window_is_an_error():
    class Lengths(Numbers):
        def load(self):
            yield rc.Task(key="short", prompt="Tell a long story.")
            yield rc.Task(key="long", prompt="a b " * 9000)

    run = rc.evaluate(Lengths, client="local", num_tasks=2, sampling={"max_tokens": 5, "temperature": 0})
    episodes = {episode.task.key: episode for episode in run.episodes()}
    assert (episodes["short"].traces[0].stop, episodes["short"].traces[0].usage.output) == ("length", 5)
    assert "window of 8192" in episodes["long"].errors[0].message


def test_a_folder_that_is_no_model_is_refused(tmp_path):
    with pytest.raises(rc.UsageError, match="safetensors"):
        rc.evaluate(Numbers, client="local", model=str(tmp_path), num_tasks=1)
