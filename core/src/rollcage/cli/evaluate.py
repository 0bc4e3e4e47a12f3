"""`rollcage eval` and `rollcage resume`."""

import gc
import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from rollcage.cli.display import showing
from rollcage.cli.options import overrides
from rollcage.cli.report import report
from rollcage.cli.terminal import guarded_stdout, one_line, say
from rollcage.driving.evaluation import Evaluation
from rollcage.engine.loop import run_to_end
from rollcage.errors import StoreError


def start(arguments: Namespace) -> int:
    output = Path(arguments.output) if arguments.output else None
    return _run(lambda: Evaluation.new(arguments.tasks, overrides(arguments), output, say), arguments.json)


def resume(arguments: Namespace) -> int:
    path, allow = Path(arguments.run), arguments.allow_code_change
    return _run(lambda: Evaluation.resumed(path, overrides(arguments), allow, say), arguments.json)


def _run(prepare: Callable[[], Evaluation], as_json: bool) -> int:
    # The event loop waits this long for a reward that spins in a thread, each time it does any I/O.
    sys.setswitchinterval(0.0005)
    # Rollouts in flight are many long-lived objects, which the default threshold scans again and again.
    gc.set_threshold(20_000, 20, 20)
    status = 0
    with guarded_stdout():
        evaluation = prepare()
        settings, path = evaluation.config.settings, str(evaluation.path)
        try:
            with showing(evaluation.progress, f"{settings.model} -> {path}"):
                run_to_end(evaluation.run(), say)
        except KeyboardInterrupt:
            status = 130
        except StoreError as error:
            say(f"rollcage: {error} What had finished is kept.")
            status = 1

    hint = "Continue"
    if summary := evaluation.summary:
        summary = {**summary, "path": path}
        print(json.dumps(summary, indent=2) if as_json else report(summary), flush=True)
        if summary["halted_by"]:
            say(f"Stopped early, since {one_line(summary['halted_by'], 900)}")
            status = status or 1
        elif summary["status"] == "done" and summary["errored"]:
            hint = "Retry the errors"
            status = status or int(summary["errored"] > settings.max_error_rate * summary["episodes"] + 1e-9)
    if (status or hint != "Continue") and evaluation.has_begun:
        say(f"{'Interrupted. ' if status == 130 else ''}{hint} with: rollcage resume {shlex.quote(path)}")
    return status
