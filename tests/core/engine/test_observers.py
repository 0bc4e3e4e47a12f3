import rollcage as rc
from support.running import Numbers, evaluate


def test_an_observer_hears_of_each_episode_once_and_a_failing_one_costs_nothing(caplog):
    heard = []

    class Ranked(Numbers):
        @rc.group_reward
        def bonus(self, traces):
            return [1] * len(traces)

    class Listening(rc.Observer):
        def run_started(self, run):
            heard.append(run.config["model"])

        def episode_finished(self, episode):
            heard.append(episode.reward)

        async def run_finished(self, run):
            heard.append(run.summary["status"])

    class Broken(rc.Observer):
        def episode_finished(self, episode):
            raise SystemExit(episode.id)

    run = evaluate(Ranked, rollouts=2, observers={"bad": Broken, "good": Listening})
    assert (heard, run.summary["scored"]) == (["m", 2, 2, "done"], 2)
    assert caplog.text.count("The observer 'bad' failed in episode_finished()") == 1
