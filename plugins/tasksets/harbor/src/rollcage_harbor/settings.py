"""The tables of task.toml."""

import ipaddress
import math
import re
import unicodedata
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    field_validator,
    model_validator,
)

import rollcage as rc
from rollcage_harbor.documents import Table, Word

MAIN = "main"
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_CREDENTIAL_HEADER = re.compile(r"key|secret|token(?!s)|password|credential|auth|^(set-)?cookie$", re.I)
_CREDENTIAL_FROM_HOST = re.compile(r"([A-Za-z]+\s+)?(\$\{\w+(:-)?\}[\s:-]*)*")
_UNPORTABLE = re.compile(
    r'[<>:"/\\|?*\x00-\x1f\x7f]|[. ]$|^(con|prn|aux|nul|com[1-9]|lpt[1-9]) *(\.|$)', re.I
)


def _shaped(pattern: str, shape: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text := text.strip()):
            raise ValueError(f"{text!r} is not {shape}")
        return text

    return AfterValidator(check)


def _host(text: str) -> str:
    host = text.strip().lower().rstrip(".")
    if re.fullmatch(rf"(\*\.(?![\d.]+$))?{_LABEL}(\.{_LABEL})*", host):
        return host
    try:
        return str(ipaddress.ip_network(host) if "/" in host else ipaddress.IPv6Address(host))
    except ValueError:
        raise ValueError(f"{text!r} is not a host's name, *.suffix, an address or a range") from None


def _megabytes(key: str, size: str) -> int:
    text = size.strip().upper()
    try:
        return math.trunc(float(text[:-1]) * {"G": 1024, "M": 1, "K": 1 / 1024}[text[-1:]])
    except (KeyError, ValueError, OverflowError):
        raise ValueError(f"{key} = {size!r} must be a number and then G, M or K, such as '2G'") from None


User = Annotated[Word, BeforeValidator(lambda user: str(user) if type(user) is int else user)]
Service = Annotated[str, _shaped(_NAME, "the name of a compose service")]
Variables = dict[Annotated[str, _shaped(r"[^=\0]+", "the name of a variable")], Word]


class Policy(Table):
    network_mode: Literal["public", "no-network", "allowlist"] | None = None
    allowed_hosts: list[Annotated[str, AfterValidator(_host)]] | None = None

    @model_validator(mode="after")
    def _hosts_need_allowlist(self) -> Self:
        is_stray = self.allowed_hosts == [] and not (self.network_mode or isinstance(self, Environment))
        if is_stray or (self.allowed_hosts and self.network_mode != "allowlist"):
            raise ValueError("allowed_hosts needs network_mode = 'allowlist' in the same table")
        return self

    @property
    def network(self) -> rc.Network | None:
        if self.network_mode == "allowlist":
            return rc.Network(mode="allowlist", hosts=tuple(self.allowed_hosts or ()))
        return self.network_mode and rc.Network(mode="public" if self.network_mode == "public" else "none")


class Healthcheck(Table):
    command: Word
    interval_sec: NonNegativeFloat = 5
    timeout_sec: PositiveFloat = 30
    start_period_sec: NonNegativeFloat = 0
    start_interval_sec: NonNegativeFloat = 5
    retries: NonNegativeInt = 3

    @property
    def most_seconds(self) -> float:
        probes = (self.retries + 2) * (self.timeout_sec + self.interval_sec)
        return self.start_period_sec + self.start_interval_sec + probes


class Server(Table):
    name: str
    transport: Literal["sse", "stdio", "streamable-http", "http"] = "sse"
    url: str | None = None
    command: Word | None = None
    args: list[Word] = []
    headers: dict[Annotated[str, _shaped(r"[\w!#$%&'*+.^`|~-]+", "the name of a header")], Word] = {}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.transport == "stdio" and (self.headers or not self.command):
            raise ValueError("the stdio transport needs a command, and takes no headers")
        if self.transport != "stdio" and not self.url:
            raise ValueError(f"the {self.transport} transport needs a url")
        for name, value in self.headers.items():
            if "\n" in value or "\r" in value:
                raise ValueError(f"the header {name} holds a line break")
            if _CREDENTIAL_HEADER.search(name) and not _CREDENTIAL_FROM_HOST.fullmatch(value.strip()):
                raise ValueError(f"the header {name} must take its credential from a ${{VARIABLE}}")
        return self


class Tpu(Table):
    type: Annotated[str, Field(min_length=1)]
    topology: Annotated[str, _shaped(r"[1-9]\d*(x[1-9]\d*)+", "a topology such as 2x4")]


class Environment(Policy):
    docker_image: Word | None = None
    build_timeout_sec: PositiveFloat = 600
    os: Annotated[Literal["linux", "windows"], BeforeValidator(lambda os: str(os).lower())] = "linux"
    workdir: Word | None = None
    env: Variables = {}
    skills_dir: Word | None = None
    mcp_servers: list[Server] = []
    healthcheck: Healthcheck | None = None
    cpus: NonNegativeFloat | None = None
    memory_mb: NonNegativeInt | None = None
    storage_mb: NonNegativeInt | None = None
    gpus: NonNegativeInt | None = None
    gpu_types: list[str] = []
    tpu: Tpu | None = None
    allow_internet: bool = True

    @model_validator(mode="before")
    @classmethod
    def _accept_legacy_sizes(cls, data: Any) -> Any:
        for key in ("memory", "storage"):
            if isinstance(data, dict) and isinstance(data.get(key), str):
                size = _megabytes(key, data[key])
                if data.get(f"{key}_mb", size) != size:
                    raise ValueError(f"{key} and {key}_mb disagree")
                data = {**data, f"{key}_mb": size}
        return data

    @property
    def baseline(self) -> rc.Network:
        is_open = self.allow_internet or self.allowed_hosts is not None
        return self.network or rc.Network(mode="public" if is_open else "none")


class Artifact(Table):
    source: Word
    destination: Word | None = None
    exclude: list[Word] = []
    service: Service = MAIN

    @model_validator(mode="before")
    @classmethod
    def _accept_a_path(cls, data: Any) -> Any:
        return {"source": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if ".." in PurePosixPath(self.source).parts:
            raise ValueError("the source cannot hold '..'")
        if self.service != MAIN and not re.match(r"/|[A-Za-z]:[/\\]", self.source):
            raise ValueError("the source must be an absolute path, since it is a sidecar's")
        if self.destination:
            path = PurePosixPath(self.destination)
            if path.is_absolute() or ".." in path.parts or not path.parts or "\\" in self.destination:
                raise ValueError("the destination must be a relative path with no '..' or backslash")
            if path.parts == ("manifest.json",):
                raise ValueError("the destination manifest.json is reserved")
        return self


class Hook(Table):
    command: Word
    service: Service = MAIN
    timeout_sec: PositiveFloat = 60
    user: User | None = None


class Agent(Policy):
    timeout_sec: PositiveFloat | None = None
    user: User | None = None


class Verifier(Policy):
    timeout_sec: PositiveFloat = 600
    env: Variables = {}
    user: User | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: Environment | None = None
    collect: list[Hook] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.environment and self.environment_mode == "shared":
            raise ValueError("a verifier with an environment of its own cannot be 'shared'")
        return self

    @property
    def mode(self) -> str | None:
        return "separate" if self.environment else self.environment_mode


class Step(Table):
    name: str
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=Verifier)
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[Artifact] = []

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not name.strip() or len(name.encode()) > 255 or _UNPORTABLE.search(name):
            raise ValueError(f"{name!r} is not a folder's name on every system")
        return name


class Package(Table):
    name: Annotated[str, _shaped(rf"(?!.*\.\.){_NAME}/{_NAME}", "of the form org/name")]


class Solution(Table):
    env: Variables = {}


class Settings(Table):
    task: Package | None = None
    metadata: dict[str, Any] = {}
    agent: Agent = Field(default_factory=Agent)
    verifier: Verifier = Field(default_factory=Verifier)
    environment: Environment = Field(default_factory=Environment)
    solution: Solution = Field(default_factory=Solution)
    artifacts: list[Artifact] = []
    steps: list[Step] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"

    @field_validator("steps")
    @classmethod
    def _check_steps(cls, steps: list[Step]) -> list[Step]:
        if len({unicodedata.normalize("NFC", step.name).casefold() for step in steps}) < len(steps):
            raise ValueError("two steps have the same name, letter case aside")
        return steps
