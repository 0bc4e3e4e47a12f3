"""One Prime sandbox."""

import asyncio
import math
import shlex
import uuid
from functools import partial

import prime_sandboxes as prime

import rollcage as rc
from rollcage_prime.account import Account, as_list
from rollcage_prime.process import Session

POLICY_SECONDS = 120
_REPLY_SECONDS = 30
_ENDED = ("ERROR", "TERMINATED", "TIMEOUT")


class PrimeBox(rc.RelayBox):
    is_remote = True
    id: str

    def __init__(self, spec: rc.BoxSpec, account: Account, runtime: rc.CloudSandbox) -> None:
        super().__init__(spec)
        self._account, self._client, self._runtime = account, account.client, runtime
        self._key = uuid.uuid4().hex
        self._labels = {**runtime.run.labels, "rollcage-box": self._key}
        self._creation: asyncio.Task[prime.Sandbox] | None = None
        self._applied = [spec.setup_network or rc.Network()]  # Shared with the copies that `as_user` makes.
        account.boxes.add(self)

    async def await_image(self, image: str) -> None:
        """Ask for a sandbox, and wait for as long as Prime is building its image."""
        call, delay = self._account.call, 0.25
        try:
            sandbox = await call(partial(self._create, image))
            while sandbox.status == "PENDING" and sandbox.pending_image_build_id:
                self._account.notice("Prime builds each image on its first use, which can take ten minutes.")
                await asyncio.sleep(delay := min(delay * 1.5, 10))
                sandbox = await call(partial(self._client.get, self.id))
            if sandbox.status in _ENDED:
                raise rc.BoxError(self._why_ended(sandbox))
        except rc.BoxError as error:
            message = f"cannot start a sandbox from {image}: {error}"
            raise rc.BoxError(message, retryable=error.retryable, fatal=error.fatal) from None

    async def start(self, image: str) -> None:
        await self._account.call(partial(self._create, image))
        self.image_user = await self.await_user(image)
        await self.boot(self._execute)

    async def await_user(self, image: str) -> str:
        """Wait until the sandbox runs, and return the id of its image's user, or nothing for root."""
        call = self._account.call
        try:
            # Only the setup deadline should end this wait.
            await call(partial(self._client.wait_for_creation, self.id, max_attempts=10**6))
        except rc.BoxError:
            if cause := await call(self.cause_of_death):
                raise rc.BoxError(f"cannot start a sandbox from {image}: {cause}") from None
            raise
        user = (await call(partial(self._client.execute_command, self.id, "id -u"))).stdout.strip()
        return user if user.isdigit() and user != "0" else ""

    async def set_network(self, network: rc.Network) -> None:
        if [network] == self._applied:
            return
        self._applied.clear()
        call, delay = self._account.call, 0.05
        allow = ["*"] if network.mode == "public" else list(network.hosts) or None
        state = await call(
            partial(self._client.set_network, self.id, allow=allow, deny=None if allow else ["*"])
        )
        wanted = state.generation
        try:
            async with asyncio.timeout(POLICY_SECONDS):
                while not (state.applied and state.applied_generation >= wanted):
                    await asyncio.sleep(delay := min(delay * 2, 2))
                    state = await call(partial(self._client.get_network, self.id))
        except TimeoutError:
            raise rc.BoxError(f"Prime did not apply the network policy in {POLICY_SECONDS:g} s") from None
        self._applied[:] = [network]

    async def cause_of_death(self) -> str | None:
        for _ in range(6):  # The stream ends a moment before Prime knows why.
            if (sandbox := await self._client.get(self.id)).status in _ENDED:
                return self._why_ended(sandbox)
            if not self.relay_pid:
                break
            await asyncio.sleep(0.5)
        return None

    async def destroy(self) -> None:
        try:
            if creation := self._creation:
                await asyncio.wait([creation], timeout=_REPLY_SECONDS)
                if creation.cancel() or creation.cancelled() or creation.exception():
                    await self._account.remove(self._labels)  # It may exist, though no reply named it.
                else:
                    await self._account.delete(creation.result().id)
        finally:
            self._account.boxes.discard(self)

    async def _create(self, image: str) -> prime.Sandbox:
        spec, config, (network,) = self.spec, self._runtime.config, self._applied
        request = prime.CreateSandboxRequest(
            name=f"rollcage-{self._key[:12]}",
            idempotency_key=self._key,
            labels=as_list(self._labels),
            docker_image=image,
            checkpoint_id=None,
            timeout_minutes=math.ceil(config.lifetime_seconds / 60),
            region=config.region,
            cpu_cores=spec.cpus or 1,
            memory_gb=(spec.memory_mb or 1024) / 1024,
            disk_size_gb=spec.disk_mb / 1024 if spec.disk_mb else None,
            gpu_count=spec.gpus or 0,
            gpu_type=spec.gpu_types[0] if spec.gpus else None,
            network_allowlist=None if network.mode == "public" else list(network.hosts),
        )
        await self._runtime.pace()
        self._account.has_created = True
        # A request that is under way may still make a sandbox, so `destroy` waits for its reply.
        self._creation = asyncio.create_task(self._client.create(request))
        sandbox = await asyncio.shield(self._creation)
        self.id = sandbox.id
        return sandbox

    async def _execute(self, argv: list[str]) -> rc.Process:
        user = "root" if self.image_user else None  # Only root can run commands as other users.
        request = partial(self._client.open_process, self.id, f"exec {shlex.join(argv)}", user=user)
        return Session(await self._account.call(request), self._account, self.id)

    def _why_ended(self, sandbox: prime.Sandbox) -> str:
        if sandbox.error_type == "OOM_KILLED":
            return f"it ran out of memory (the limit is {sandbox.memory_gb * 1024:g} MB)"
        if "TIMEOUT" in (sandbox.status, sandbox.error_type):
            return f"its lifetime of {sandbox.timeout_minutes * 60} s is over (runtime.lifetime_seconds)"
        details = filter(None, (sandbox.error_type, sandbox.error_message, sandbox.termination_reason))
        return ": ".join(details) or "its sandbox was terminated from outside"
