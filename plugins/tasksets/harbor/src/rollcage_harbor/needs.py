"""What a task asks of a runtime: its boxes, its servers and its time."""

from pathlib import Path
from typing import Literal

from pydantic import ValidationError

import rollcage as rc
from rollcage_harbor.documents import read_text
from rollcage_harbor.folder import COMPOSE, DOCKERFILE, Folder, Place, Stage
from rollcage_harbor.settings import MAIN, Server
from rollcage_harbor.variables import HostVariables

SPARE_SECONDS = 600
"""For the work that no timeout of the task covers, such as copying files."""

Limits = dict[Literal["seconds", "setup_seconds", "scoring_seconds"], float]


def step_box(folder: Folder, stage: Stage) -> rc.BoxSpec:
    scoring = folder.main.table.baseline if stage.separate else stage.verifier_network
    changes = {"user": stage.agent_user, "network": stage.agent_network, "scoring_network": scoring}
    return _box(folder, folder.main).model_copy(update=changes)


def agent_box(folder: Folder) -> rc.BoxSpec:
    """A runtime learns from this alone whether it will have to restrict the network, in any step."""
    specs = [step_box(folder, stage) for stage in folder.stages]
    return next((spec for spec in specs if "network" in spec.needs), specs[0]).model_copy(
        update={"user": folder.settings.agent.user}
    )


def verifier_box(folder: Folder, stage: Stage, host: HostVariables) -> rc.BoxSpec:
    place = stage.separate or folder.main
    changes = {"user": stage.verifier_user, "scoring_network": stage.verifier_network}
    return filled(_box(folder, place).model_copy(update=changes), place, host)


def all_boxes(folder: Folder, host: HostVariables) -> list[rc.BoxSpec]:
    """The agent's, and then each user, policy and image that a rollout will come to need."""
    specs = [main := filled(agent_box(folder), folder.main, host)]
    for stage in folder.stages:
        host.fill(stage.verifier_env)
        specs += [filled(step_box(folder, stage), folder.main, host), verifier_box(folder, stage, host)]
        specs += [main.model_copy(update={"user": h.user}) for h in stage.hooks if h.service == MAIN]
    return specs


def filled(spec: rc.BoxSpec, place: Place, host: HostVariables) -> rc.BoxSpec:
    """The spec with the host's variables in it, which must not be stored."""
    if not (spec.image or spec.dockerfile or spec.compose):
        raise rc.UsageError(f"it has no docker_image, and {place.context} has no {DOCKERFILE} or {COMPOSE}.")
    env = host.fill(spec.env)
    for_compose = host.named_in(read_text(Path(spec.compose))) | env if spec.compose else {}
    return spec.model_copy(update={"env": env, "compose_env": for_compose})


def server(entry: Server, host: HostVariables) -> rc.McpServer:
    try:
        if entry.transport == "stdio":
            return rc.McpServer(command=entry.command, args=entry.args, where="box")
        return rc.McpServer(
            url=entry.url,
            headers={name: host.expand(value) for name, value in entry.headers.items()},
            transport="sse" if entry.transport == "sse" else "streamable-http",
            where="box",
        )
    except ValidationError as error:  # Its own text would show the headers.
        problem = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise rc.UsageError(f"the MCP server '{entry.name}' is not valid: {problem}") from None


def limits(folder: Folder, stage: Stage) -> Limits:
    """The task's own timeouts are applied inside setup and scoring, so these two only have to be longer."""
    table = folder.main.table
    checks = [table.healthcheck, *(each.healthcheck for each in folder.stages)]
    setup = table.build_timeout_sec + max((check.most_seconds for check in checks if check), default=0)
    scoring = max(
        each.verifier_seconds
        + sum(hook.timeout_sec for hook in each.hooks)
        + (2 * table.build_timeout_sec if each.separate else 0)
        for each in folder.stages
    )
    result: Limits = {"setup_seconds": setup + SPARE_SECONDS, "scoring_seconds": scoring + SPARE_SECONDS}
    if stage.agent_seconds:
        result["seconds"] = stage.agent_seconds
    return result


def _box(folder: Folder, place: Place) -> rc.BoxSpec:
    table = place.table
    return rc.BoxSpec(
        image=place.image or None,
        dockerfile=None if place.image else place.file(DOCKERFILE),
        compose=place.file(COMPOSE),
        build_seconds=folder.main.table.build_timeout_sec,
        os=None if table.os == "linux" else table.os,
        workdir=table.workdir or None,
        env=table.env,
        cpus=table.cpus or None,
        memory_mb=table.memory_mb or None,
        disk_mb=table.storage_mb or None,
        gpus=table.gpus or None,
        gpu_types=tuple(table.gpu_types) if table.gpus else (),
        tpu=f"{table.tpu.type}:{table.tpu.topology}" if table.tpu else None,
        setup_network=table.baseline,
    )
