"""From traces to what a trainer takes: exact tokens with a mask, and advantages within a group."""

import math
from collections.abc import Iterator, Sequence

from pydantic import Field, SerializeAsAny, field_validator

from rollcage.records.codec import Maybe, Record
from rollcage.records.episode import Episode
from rollcage.records.task import StoredTask, Task
from rollcage.records.trace import LEAD, Call, Trace


class Sample(Record):
    """One branch of one trace. The three lists are of equal length."""

    episode: str
    trace: str
    task: str
    role: str = LEAD
    token_ids: list[int] = Field(default_factory=list)
    loss_mask: list[int] = Field(default_factory=list)
    """1 for a token that the model sampled, in the one sample that trains on it."""
    logprobs: list[float] = Field(default_factory=list)
    """0 where the mask is."""
    reward: float
    advantage: float
    zero_variance: bool
    side: bool = False
    """Whether it is outside the main conversation, as a subagent's or a summary is."""
    temperature: float = 1.0
    logprobs_kind: str = "raw"
    policy_versions: list[str] = Field(default_factory=list)


class Group(Record):
    """The episodes of one task."""

    task: SerializeAsAny[Task]
    episodes: list[Episode]
    policy_version: Maybe[int] = None
    """The stream's version when the group began."""

    @field_validator("task", mode="before")
    @classmethod
    def _keep_unknown_fields(cls, task: object) -> object:
        return StoredTask.model_validate(task) if isinstance(task, dict) else task

    @property
    def rewards(self) -> list[float | None]:
        """For each episode; None if it has no final reward, or one that a stalled server may have caused."""
        return [
            e.reward if e.ok and not (e.pending or any(trace.stalled for trace in e.traces)) else None
            for e in self.episodes
        ]

    @property
    def zero_variance(self) -> bool:
        """Whether its rewards are all alike, so that it teaches nothing."""
        return _are_alike(self.rewards)

    def advantages(self, *, normalize: bool = False) -> list[float | None]:
        """Each reward less the mean of the scored ones; with `normalize`, over their standard deviation."""
        return _advantages(self.rewards, normalize)

    def samples(self, *, normalize: bool = False) -> list[Sample]:
        """Those of the scored episodes' exact, trainable traces. A trace is compared with those of its role.

        It has the episode's reward, unless it has one of its own and is one of several trainable traces.
        """
        by_role: dict[str, list[tuple[Episode, Trace, float]]] = {}
        for episode, reward in zip(self.episodes, self.rewards, strict=True):
            traces = [trace for trace in episode.traces if trace.trainable]
            for trace in traces if reward is not None else ():
                own = reward if len(traces) == 1 or trace.reward is None else trace.reward
                by_role.setdefault(trace.role, []).append((episode, trace, own or 0.0))
        found = []
        for role, members in by_role.items():
            rewards = [reward for *_, reward in members]
            for (episode, trace, reward), advantage in zip(
                members, _advantages(rewards, normalize), strict=True
            ):
                blank = Sample(
                    episode=episode.id,
                    trace=trace.id,
                    task=self.task.key,
                    role=role,
                    reward=reward,
                    advantage=advantage or 0.0,
                    zero_variance=_are_alike(rewards),
                )
                found += [_filled(blank.model_copy(deep=True), b) for b in _branches(trace) if trace.is_exact]
        return found


def _are_alike(rewards: Sequence[float | None]) -> bool:
    scores = [reward for reward in rewards if reward is not None]
    return not scores or math.isclose(min(scores), max(scores), rel_tol=1e-12, abs_tol=1e-12)


def _advantages(rewards: Sequence[float | None], normalize: bool) -> list[float | None]:
    if _are_alike(rewards):
        return [None if reward is None else 0.0 for reward in rewards]
    scores = [reward for reward in rewards if reward is not None]
    mean = math.fsum(scores) / len(scores)
    scale = math.sqrt(math.fsum((score - mean) ** 2 for score in scores) / len(scores)) if normalize else 1
    return [None if reward is None else (reward - mean) / scale for reward in rewards]


def _branches(trace: Trace) -> Iterator[list[tuple[Call, bool]]]:
    """Each chain of calls that extend one another, and whether a call is met for the first time."""
    calls = {number: call.tokens for number, call in enumerate(trace.calls) if call.tokens}
    extended = {tokens.extends for tokens in calls.values()}
    met: set[int] = set()
    for leaf in calls:
        chain: list[int] = []
        at: int | None = None if leaf in extended else leaf
        while at is not None:
            chain.append(at)
            at = calls[at].extends
        if chain:
            yield [(trace.calls[number], number not in met) for number in reversed(chain)]
            met.update(chain)


def _filled(sample: Sample, branch: list[tuple[Call, bool]]) -> Sample:
    for call, is_first in branch:
        tokens = call.tokens
        assert tokens
        sample.side, sample.temperature = call.side, call.sampling.get("temperature", 1.0)
        given, sampled = len(tokens.prompt_ids), len(tokens.sampled_ids)
        sample.token_ids += tokens.prompt_ids + tokens.sampled_ids
        sample.loss_mask += [0] * given + [int(is_first)] * sampled
        sample.logprobs += [0.0] * given + (tokens.logprobs if is_first else [0.0] * sampled)
        sample.logprobs_kind = tokens.logprobs_kind
        if is_first and tokens.policy_version not in (None, *sample.policy_versions):
            sample.policy_versions.append(str(tokens.policy_version))
    return sample
