"""One Modal sandbox."""

import asyncio
import ipaddress
import uuid
from functools import partial

import modal
from modal import exception

import rollcage as rc
from rollcage_modal.account import Account
from rollcage_modal.images import Built
from rollcage_modal.process import Exec

_REPLY_SECONDS = 30
# It outlasts an agent's `pkill sleep`, and `pkill -f sleep` does not match it.
_IDLE = 'trap "" TERM; while :; do sl""eep 86400; [ $? != 127 ] || exit 127; done'


class ModalBox(rc.RelayBox):
    is_remote = True
    sandbox: modal.Sandbox

    def __init__(self, spec: rc.BoxSpec, account: Account, runtime: rc.CloudSandbox) -> None:
        super().__init__(spec)
        self._account, self._runtime = account, runtime
        self._tags = {**runtime.run.labels, "rollcage-box": uuid.uuid4().hex}
        self._creation: asyncio.Future[modal.Sandbox] | None = None
        self._applied = [spec.setup_network or rc.Network()]  # Shared with the copies that `as_user` makes.
        account.boxes.add(self)

    async def start(self, built: Built) -> None:
        self.image_user = built.user
        self.sandbox = await self._account.call(partial(self._create, built.image))
        await self.boot(self._execute)

    async def set_network(self, network: rc.Network) -> None:
        if [network] != self._applied:
            self._applied.clear()
            await self._account.call(partial(self.sandbox.set_outbound_policy.aio, _policy(network)))
            self._applied[:] = [network]

    async def cause_of_death(self) -> str | None:
        for _ in range(10):  # The stream ends a moment before Modal knows why.
            if (code := await self.sandbox.poll.aio()) is not None or not self.relay_pid:
                break
            await asyncio.sleep(0.3)
        if code is None:
            return None
        try:
            await self.sandbox.wait.aio()
        except exception.SandboxTimeoutError:
            seconds = self._runtime.config.lifetime_seconds
            return f"its lifetime of {seconds} s is over (runtime.lifetime_seconds)"
        except exception.SandboxTerminatedError:
            return "its sandbox was terminated from outside"
        if code == 137:
            limit = f" (the limit is {self.spec.memory_mb} MB)" if self.spec.memory_mb else ""
            return f"it was killed, most likely for running out of memory{limit}"
        return f"its entrypoint exited with status {code}"

    async def destroy(self) -> None:
        try:
            if creation := self._creation:
                await asyncio.wait([creation], timeout=_REPLY_SECONDS)
                if creation.cancel() or creation.cancelled() or creation.exception():
                    await self._account.remove(self._tags)  # It may exist, though no reply named it.
                else:
                    await self._account.terminate(creation.result())
        finally:
            self._account.boxes.discard(self)

    async def _create(self, image: modal.Image) -> modal.Sandbox:
        spec, config = self.spec, self._runtime.config
        await self._runtime.pace()
        self._account.has_created = True
        request = modal.Sandbox.create.aio(
            *("sh", "-c", _IDLE),
            app=self._account.app,
            image=image,
            tags=self._tags,
            timeout=config.lifetime_seconds,
            region=config.region,
            # Each pair is a reservation and a limit.
            cpu=(spec.cpus, spec.cpus) if spec.cpus else None,
            memory=(spec.memory_mb, spec.memory_mb) if spec.memory_mb else None,
            gpu=[f"{kind}:{spec.gpus}" for kind in spec.gpu_types or ["any"]] if spec.gpus else None,
            outbound_policy=_policy(self._applied[0]),
        )
        # A request that is under way may still make a sandbox, so `destroy` waits for its reply.
        self._creation = asyncio.ensure_future(request)
        return await asyncio.shield(self._creation)

    async def _execute(self, argv: list[str]) -> rc.Process:
        try:
            process = await self._account.call(lambda: self.sandbox.exec.aio(*argv, text=False))
        except rc.BoxError:
            if cause := await self._account.call(self.cause_of_death):
                raise rc.BoxError(f"the box did not start: {cause}") from None
            raise
        return Exec(process, self._account)


def _policy(network: rc.Network) -> modal.OutboundPolicy:
    route, names, ranges = modal.OutboundRoute, [], []
    for host in network.hosts:
        try:
            ranges.append(str(ipaddress.ip_network(host, strict=False)))
        except ValueError:
            names.append(host)
    routes = [route.tls(domains=names)] if names else []
    routes += [route.ip(cidrs=ranges)] if ranges else []
    rest = route.any() if network.mode == "public" else route.any().block()
    return modal.OutboundPolicy(routes=[*routes, rest])
