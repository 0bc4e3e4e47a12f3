"""An executor's workers, as one agent. Whatever dies, each episode has one result."""

import asyncio
import os
import pickle
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

import cloudpickle

from rollcage.engine.agent import Status
from rollcage.engine.plan import Plan
from rollcage.engine.scoring import Scorer
from rollcage.engine.usercode import UserCode
from rollcage.errors import RollcageError, StoreError, TaskError, describe
from rollcage.records.codec import loads
from rollcage.records.task import Task
from rollcage.records.trace import Trace
from rollcage.specs.deadline import Deadline, Expired
from rollcage.specs.executor import Executor, Remote, WorkerLost
from rollcage.workers.shipping import pack
from rollcage.workers.worker import Orders

MAX_LOSSES = 3
"""How many workers may die under one episode."""
_STOP_SECONDS = 150


@dataclass(eq=False)
class _Seat:
    """A place for a worker, which a new one takes when the last has died."""

    remote: Remote | None = None
    load: int = 0
    status: Status = field(default_factory=Status)
    earlier_tokens: int = 0


class Pool:
    def __init__(self, plan: Plan, executor: Executor, orders: Orders) -> None:
        self.behaviour = plan.behaviour
        self._code = UserCode(plan.notice)
        self.scorer = Scorer(plan.behaviour, self._code, plan.config.settings.limits.scoring_seconds)
        self._executor, self._orders, self._notice = executor, orders, plan.notice
        self._seats = [_Seat() for _ in range(orders.workers)]
        self._share = -(-plan.config.settings.concurrency // orders.workers)
        self._changed = asyncio.Event()
        self._keepers: list[asyncio.Task[None]] = []
        self._numbers = count()
        self._suspects = asyncio.Lock()
        self._switches: dict[str, Any] = {}
        self._failure: RollcageError | None = None

    async def start(self) -> None:
        launches = [asyncio.create_task(self._launch(seat, self._orders)) for seat in self._seats]
        try:
            await asyncio.gather(*launches)
        finally:
            await _cancel(launches)
        self._keepers = [asyncio.create_task(self._keep(seat)) for seat in self._seats]

    async def aclose(self) -> None:
        self._code.close()
        await _cancel(self._keepers)
        await asyncio.gather(*(self._stop(seat.remote) for seat in self._seats if seat.remote))

    def status(self) -> Status:
        parts = [seat.status for seat in self._seats]
        tokens = sum(seat.earlier_tokens + seat.status.tokens for seat in self._seats)
        return Status(
            dict(sum((Counter(p.phases) for p in parts), Counter())), tokens, max(p.trouble for p in parts)
        )

    async def switch(self, **changes: Any) -> None:
        self._switches |= changes
        for seat in self._seats:
            if remote := seat.remote:
                with suppress(WorkerLost):
                    await _call(remote, "switch", changes)

    async def run(self, task: Task, index: int = 0) -> Trace:
        try:
            packed = cloudpickle.dumps(task)
        except Exception as error:
            return _failed(f"the task cannot be sent to a worker: {describe(error)}")
        for losses in range(MAX_LOSSES):
            # One that has seen two workers die runs apart from its like, in case one of them is the cause.
            async with self._suspects if losses > 1 else nullcontext():
                with suppress(WorkerLost):
                    return await self._run_once(packed, index)
        return _failed(f"{MAX_LOSSES} workers died while they ran this episode")

    async def _run_once(self, task: bytes, index: int) -> Trace:
        while not (free := [seat for seat in self._seats if seat.remote and seat.load < self._share]):
            if self._failure:
                raise self._failure
            self._changed.clear()
            await self._changed.wait()
        seat, number = min(free, key=lambda seat: seat.load), next(self._numbers)
        remote = seat.remote
        assert remote
        seat.load += 1
        call = asyncio.create_task(_call(remote, "run", number, task, index))
        try:
            result = await asyncio.shield(call)
        except asyncio.CancelledError:
            await asyncio.gather(call, _call(remote, "cancel", number), return_exceptions=True)
            raise
        except WorkerLost:
            seat.remote = None if seat.remote is remote else seat.remote
            raise
        finally:
            seat.load -= 1
            self._changed.set()
        if result is None:
            raise WorkerLost("it is shutting down")
        self._keep_files(result[1])
        return Trace.model_validate(loads(result[0]))

    def _keep_files(self, files: dict[str, bytes]) -> None:
        try:
            for name, data in files.items():
                (path := Path(self._orders.folder or "", name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        except OSError as error:
            raise StoreError(f"Cannot write to {self._orders.folder}: {error.strerror}.") from None

    async def _launch(self, seat: _Seat, orders: Orders) -> None:
        remote = await self._executor.launch()
        try:
            await _call(remote, "start", orders)
            told: dict[str, Any] = {}
            while told != self._switches:
                await _call(remote, "switch", told := dict(self._switches))
        except BaseException:
            await self._stop(remote)
            raise
        seat.remote = remote
        self._changed.set()

    async def _keep(self, seat: _Seat) -> None:
        """Follow a seat's worker, and replace it when it dies."""
        while remote := seat.remote:
            try:
                while seat.remote:
                    seat.status, notices = await _call(remote, "status")
                    for notice in notices:
                        self._notice(notice)
                    await asyncio.sleep(0.25)
            except WorkerLost:
                seat.remote = None
            self._notice("A worker died. Its episodes run again, and a new one takes its place.")
            seat.earlier_tokens, seat.status = seat.earlier_tokens + seat.status.tokens, Status()
            await remote.close()
            for _ in range(MAX_LOSSES):
                try:
                    await self._launch(seat, replace(self._orders, is_replacement=True))
                    break
                except Exception as error:
                    self._notice(problem := f"A worker could not be replaced: {describe(error)}")
        if sum(not keeper.done() for keeper in self._keepers) == 1:
            self._failure = RollcageError(problem)
            self._changed.set()

    async def _stop(self, remote: Remote) -> None:
        try:
            with suppress(RollcageError, Expired), Deadline(_STOP_SECONDS):
                for notice in await _call(remote, "stop"):
                    self._notice(notice)
        finally:
            await remote.close()


@asynccontextmanager
async def pooled(plan: Plan, run_id: str, folder: Path | None) -> AsyncIterator[Pool]:
    executor: Executor = plan.plugins["executor"]
    shipment = pack(plan, shares_files=executor.shares_files)
    # The client starts here too, so that a missing key shows at once and a key that it holds is known.
    async with plan.started(run_id, folder, kinds=("taskset", "client", "executor")):
        if not executor.shares_files:
            shipment.env = {
                name: value for name, value in os.environ.items() if value.strip() in plan.secrets
            }
        settings = plan.config.settings
        workers = min(
            executor.config.workers,
            settings.concurrency,
            plan.plugins["client"].config.max_concurrent or 2**31,
        )
        pool = Pool(
            plan,
            executor,
            Orders(shipment, run_id, workers, folder and folder.absolute(), executor.shares_files),
        )
        try:
            await pool.start()
            yield pool
        finally:
            await pool.aclose()


async def _call(remote: Remote, *message: Any) -> Any:
    ok, result = pickle.loads(await remote.call(pickle.dumps(message)))
    if not ok:
        raise result
    return result


async def _cancel(tasks: list["asyncio.Task[None]"]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _failed(message: str) -> Trace:
    return Trace(error=TaskError(message, retryable=False).record("agent"))
