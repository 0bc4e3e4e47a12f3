import itertools
from collections.abc import Iterator

import rollcage as rc


class Questions(rc.Taskset):
    infinite = True

    def load(self) -> Iterator[rc.Task]:
        for number in itertools.count():
            yield rc.Task(prompt=f"Question {number}: what is 6 times 7?", answer="42")

    @rc.reward
    def correct(self, task: rc.Task, trace: rc.Trace) -> bool:
        return bool(trace.last_reply == task.answer)
