"""`rollcage export`."""

import sys
from argparse import Namespace
from collections import Counter

from rollcage.cli.terminal import say
from rollcage.errors import UsageError
from rollcage.records.codec import dumps
from rollcage.store.run import Run


def write(arguments: Namespace) -> int:
    left_out: Counter[str] = Counter()
    written, has_tokens = 0, False
    for group in Run(arguments.run).groups():
        for episode, reward in zip(group.episodes, group.rewards, strict=True):
            has_tokens |= any(call.tokens for trace in episode.traces for call in trace.calls)
            if reward is None:
                left_out["not scored"] += 1
            elif not all(trace.is_exact for trace in episode.traces):
                left_out["without exact tokens"] += 1
        for sample in group.samples(normalize=arguments.normalize):
            sys.stdout.buffer.write(dumps(sample) + b"\n")
            written += 1
    if not has_tokens:
        raise UsageError(f"{arguments.run} holds no tokens. Run it with --client tokens to record them.")
    reasons = "".join(f" Episodes left out as {reason}: {count}." for reason, count in left_out.items())
    say(f"Samples: {written}.{reasons}")
    return 0
