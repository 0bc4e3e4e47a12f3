"""Run by the `harbor` package's own Python: prints what it makes of some tasks and reward files."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from harbor.models.task.task import Task
from harbor.models.task.verifier_mode import resolve_verifier_environment_definition
from harbor.models.trial.config import AgentConfig, EnvironmentConfig, VerifierConfig
from harbor.models.verifier.result import VerifierResult
from harbor.trial.network_policy import resolve_trial_network_plan
from harbor.verifier.verifier import Verifier


def network(policy):
    return [policy.network_mode.value.replace("no-network", "none"), policy.allowed_hosts]


def resources(table):
    return [
        table.docker_image,
        table.workdir,
        table.cpus,
        table.memory_mb,
        table.storage_mb,
        table.gpus or None,
    ]


def stage(task, step):
    config = task.config
    apart = resolve_verifier_environment_definition(config, task.paths, step)
    run = (AgentConfig(), EnvironmentConfig(), VerifierConfig())
    mode = type(config.verifier).model_validate({"environment_mode": "separate" if apart else "shared"})
    plan = resolve_trial_network_plan(config, *run, step, verifier_mode=mode.environment_mode)
    folders = [task.paths.tests_dir, *([task.paths.step_tests_dir(step.name)] if step else [])]
    chosen = [(f, task.file_filter.select(f).relative_paths) for f in folders if f.exists()]
    return {
        "prompt": task.step_instruction(step.name) if step else task.instruction,
        "networks": [network(p) for p in (plan.agent_env_baseline, plan.agent_phase, plan.verifier_phase)],
        "verifier_seconds": (step or config).verifier.timeout_sec,
        "apart": apart and [*resources(apart.config), str(apart.directory), apart.bundled_tests],
        "tests": sorted({str(name) for f, names in chosen for name in names if (f / name).is_file()}),
    }


def describe(path):
    try:
        task = Task(path)
    except (ValueError, OSError):
        return None
    config, user = task.config, task.config.agent.user
    return {
        "name": task.name,
        "metadata": config.metadata,
        "box": [*resources(config.environment), config.environment.os.value, config.environment.env],
        "agent": [user if user is None else str(user), config.agent.timeout_sec],
        "stages": [stage(task, step) for step in config.steps or [None]],
    }


def rewards(path):
    verifier = SimpleNamespace(trial_paths=SimpleNamespace(reward_text_path=path, reward_json_path=path))
    parse = Verifier._parse_reward_json if path.suffix == ".json" else Verifier._parse_reward_text
    try:
        return VerifierResult(rewards=parse(verifier)).rewards or None
    except Exception:
        return None


if __name__ == "__main__":
    paths = sorted(Path(sys.argv[1]).iterdir())
    print(json.dumps({path.name: (describe if path.is_dir() else rewards)(path) for path in paths}))
