"""One container, served by a relay that runs in it as root."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import rollcage as rc
from rollcage_docker.engine import Refusal, new_name, settled
from rollcage_docker.site import IDLE, KIT, Site
from rollcage_docker.stream import Attached

_LIMITS = ("NanoCpus", "Memory", "MemorySwap", "PidsLimit", "DeviceRequests", "Devices", "Ulimits")
_NO_HEALTHCHECK = {"Test": ["NONE"]}
# Control groups of version 2, and of version 1.
_OOM_COUNTERS = ["cat", "/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"]


class ContainerBox(rc.RelayBox):
    """A box over a container that something else has started."""

    def __init__(self, spec: rc.BoxSpec, site: Site, container: str = "") -> None:
        super().__init__(spec)
        self.site, self.engine, self.container = site, site.engine, container
        self._facts: dict[str, Any] = {}
        self._words: list[str] = []
        self._oom_kills: set[int] = {0}  # Shared with the copies that `as_user` makes.

    async def join(self) -> None:
        self._facts = await self.engine.call(self.engine.api.inspect_container, self.container)
        config = self._facts["Config"]
        self.image_user = config["User"] or "root"
        if not any(entry.startswith("HOME=") for entry in config["Env"] or ()):
            self._words = ["unset=HOME"]  # Docker fills in root's, and each user has their own.
        argv = self.site.kit.argv(KIT, ["stop-init", *self._words])
        try:
            process = await Attached.execute(self.engine, self.container, argv)
        except Refusal as refusal:
            raise rc.BoxError(f"the box did not start: {await self.cause_of_death() or refusal}") from None
        await self.attach(process)

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        stdin: bool = False,
    ) -> rc.Process:
        process = await super().spawn(argv, env=env, cwd=cwd, stdin=stdin)
        return _Limited(process, self) if self._facts["HostConfig"]["Memory"] else process

    async def share(self, path: Path) -> str:
        return await self.site.share(path, self._facts["Image"])

    async def start_sealed(self, words: Sequence[str]) -> rc.Process:
        engine, helper, own = self.engine, new_name(), self._facts["HostConfig"]
        host = {name: own.get(name) for name in (*_LIMITS, "Privileged")} | {
            "PidMode": f"container:{self.container}",
            "NetworkMode": "none",
            "Mounts": [self.site.mount],
            "CapAdd": [*(own["CapAdd"] or ()), "SYS_ADMIN", "LEASE"],
            "SecurityOpt": ["apparmor=unconfined"],
            "LogConfig": {"Type": "none"},
        }
        config = {
            "Image": self._facts["Image"],
            "Entrypoint": self.site.kit.argv(KIT, [f"enter={self.relay_pid}", *self._words, *words]),
            "User": "0:0",
            "OpenStdin": True,
            "StdinOnce": True,
            "Healthcheck": _NO_HEALTHCHECK,
            "Labels": self.site.labels,
            "HostConfig": host,
        }
        remove, process = partial(engine.remove, "container", helper), None
        try:
            await engine.make(engine.api.create_container_from_config, config, helper)
            process = await Attached.open(
                engine, f"containers/{helper}/attach?stream=1&stdin=1&stdout=1&stderr=1"
            )
            process.after_kill = remove
            await engine.make(engine.api.start, helper)
        except BaseException:
            await settled(process.kill() if process else remove())
            raise
        return process

    async def cause_of_death(self) -> str | None:
        try:
            for _ in range(10):  # The stream ends a moment before the engine knows why.
                state = (await self.engine.call(self.engine.api.inspect_container, self.container))["State"]
                if not state["Running"]:
                    break
                await asyncio.sleep(0.2)
            if state["Running"]:
                return self.out_of_memory if await self.had_oom_kill() else None
            if state["OOMKilled"] and state["ExitCode"] in (137, 143):  # 143: the relay stopped it.
                return self.out_of_memory
            log = await self.engine.logs(self.container)
            return f"its entrypoint exited with status {state['ExitCode']}" + (log and f":\n{log}")
        except Refusal as refusal:
            return "its container was removed" if refusal.status == 404 else None
        except rc.BoxError as error:
            return str(error)

    @property
    def out_of_memory(self) -> str:
        limit = self._facts["HostConfig"]["Memory"] >> 20
        return "it ran out of memory" + (f" (the limit is {limit} MB)" if limit else "")

    async def had_oom_kill(self) -> bool:
        """Whether the kernel has killed a process for memory since this was last asked."""
        said = b""
        with suppress(rc.BoxError):
            process = await Attached.execute(self.engine, self.container, _OOM_COUNTERS)
            try:
                async for _, data in process.output():
                    if len(said := said + data) > 4096:
                        break
            finally:
                await process.kill()
        found = re.search(rb"^oom_kill (\d+)", said, re.M)
        is_new = (count := int(found[1]) if found else 0) not in self._oom_kills
        self._oom_kills.add(count)
        return is_new


class LoneBox(ContainerBox):
    """A box that makes its own container."""

    async def start(self, image: str) -> None:
        spec, engine, site = self.spec, self.engine, self.site
        network = spec.setup_network or rc.Network()
        await site.prepare(image)
        self._attached: set[str] = {await site.public() if network.mode == "public" else "none"}
        memory = (spec.memory_mb or 0) << 20
        gpus = [{"Count": spec.gpus, "Capabilities": [["gpu"]]}] if spec.gpus else None
        config = {
            "Image": image,
            "Cmd": [IDLE],
            "Env": [f"{name}={value}" for name, value in spec.env.items()],
            "Hostname": "box",
            "Healthcheck": _NO_HEALTHCHECK,
            "Labels": site.labels,
            "HostConfig": {
                "Init": True,
                "Mounts": [site.mount],
                "NetworkMode": next(iter(self._attached)),
                # With a network, Docker removes each line of /etc/hosts that ends in the host name.
                "ExtraHosts": ["box box.localdomain:127.0.1.1"],
                "NanoCpus": int((spec.cpus or 0) * 1e9),
                "Memory": memory,
                "MemorySwap": memory,
                "PidsLimit": spec.pids,
                "DeviceRequests": gpus,
            },
        }
        self.container = new_name()
        await engine.make(engine.api.create_container_from_config, config, self.container)
        await engine.make(engine.api.start, self.container)
        await self.join()
        await self.set_network(network)

    async def set_network(self, network: rc.Network) -> None:
        engine = self.engine
        wanted = {await self.site.public()} if network.mode == "public" else self._attached & {"none"}
        for name in self._attached - wanted:
            await engine.make(engine.api.disconnect_container_from_network, self.container, name)
            self._attached.discard(name)
        for name in wanted - self._attached:
            await engine.make(engine.api.connect_container_to_network, self.container, name)
            self._attached.add(name)
        await self.proxy(network if network.mode == "allowlist" else None, direct=["box"])

    async def destroy(self) -> None:
        if self.container:
            await self.engine.remove("container", self.container)


class _Limited(rc.Process):
    """A command under a memory limit. The kernel's kill is silent, so this says what it was for."""

    def __init__(self, process: rc.Process, box: ContainerBox) -> None:
        self._process, self._box = process, box

    async def output(self) -> AsyncIterator[tuple[Literal["stdout", "stderr"], bytes]]:
        async for chunk in self._process.output():
            yield chunk
        if await self.wait() == 137 and await self._box.had_oom_kill():
            yield "stderr", f"Killed: {self._box.out_of_memory}\n".encode()

    async def write(self, data: bytes) -> None:
        await self._process.write(data)

    async def close_stdin(self) -> None:
        await self._process.close_stdin()

    async def wait(self) -> int:
        return await self._process.wait()

    async def kill(self) -> None:
        await self._process.kill()
