from collections.abc import Iterator

import verifiers.v1 as vf

__all__ = ["Questions"]


class Question(vf.Task[vf.TaskData]):
    @vf.reward
    async def correct(self, trace: vf.Trace) -> float:
        return float(trace.last_reply == "42")


class Questions(vf.Taskset[Question, vf.TasksetConfig]):
    def load(self) -> Iterator[Question]:
        for number in range(1000):
            yield Question(vf.TaskData(prompt=f"Question {number}: what is 6 times 7?"), self.config.task)
