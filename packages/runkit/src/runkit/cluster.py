"""Runs steps on a Ray cluster: one worker on each node, and the shared object on this host alone."""

import asyncio
import contextlib
import os
import sys
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, Generic

from runkit.console import note
from runkit.errors import Unfinished, UserError, one_line
from runkit.steps import Context, Executor, Failure, OpenContext, Outcome, Step, Unit, apply_steps

# A unit that has been on this many lost workers may be what kills them.
MAX_LOSSES_PER_UNIT = 4
CLOSE_SECONDS = 30


class _Host:
    """Holds the shared object."""

    def __init__(self, shared: object) -> None:
        self._shared = shared

    async def call(self, method: str, *arguments: object) -> object:
        return await getattr(self._shared, method)(*arguments)


class _Proxy:
    """Stands for the shared object on other hosts."""

    def __init__(self, host: Any) -> None:
        self._host = host

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        return lambda *arguments: _result(self._host.call.remote(method, *arguments))


class _Worker(Generic[Context]):
    def __init__(self, steps: Sequence[Step[Context]], open_context: OpenContext[Context], host: Any) -> None:
        self._steps = steps
        self._exit = contextlib.AsyncExitStack()
        self._open = lambda: self._exit.enter_async_context(open_context(_Proxy(host)))
        self._context: asyncio.Future[Context] | None = None

    async def execute(self, unit: Unit) -> list[Outcome]:
        self._context = self._context or asyncio.ensure_future(self._open())
        return await apply_steps(self._steps, await self._context, unit)

    async def close(self) -> None:
        await self._exit.aclose()


async def _result(reference: Any) -> Any:
    from ray.exceptions import RayTaskError

    try:
        return await reference
    except RayTaskError as error:
        # Ray puts the remote traceback in the message.
        if isinstance(error.cause, UserError | OSError):
            raise error.cause from None
        raise


class _Workers:
    """Gives each unit to the least busy worker, and replaces a lost worker on any node that is left."""

    def __init__(self, start: Callable[[], Any], count: int, step_count: int) -> None:
        self._start, self._step_count = start, step_count
        self.load = Counter({start(): 0 for _ in range(count)})

    async def execute(self, unit: Unit) -> list[Outcome]:
        from ray.exceptions import OutOfMemoryError, RayActorError

        for _ in range(MAX_LOSSES_PER_UNIT):
            worker = min(self.load, key=self.load.__getitem__)
            self.load[worker] += 1
            try:
                outcomes: list[Outcome] = await _result(worker.execute.remote(unit))
            except (RayActorError, OutOfMemoryError):  # the second is Ray's own killing of a worker
                if worker in self.load:
                    note("A Ray worker was lost; its work goes to the others.")
                    del self.load[worker]
                    self.load[self._start()] = 0
            else:
                if worker in self.load:
                    self.load[worker] -= 1
                return outcomes
        lost = Failure(unit.name, Unfinished(f"{MAX_LOSSES_PER_UNIT} Ray workers were lost while on it"))
        return [Outcome(failures=[lost]), *(Outcome() for _ in range(self._step_count - 1))]


@contextlib.asynccontextmanager
async def ray_executor(
    steps: Sequence[Step[Context]],
    open_context: OpenContext[Context],
    shared: object,
    concurrency: int,
    address: str,
) -> AsyncIterator[Executor]:
    # Under `uv run`, Ray would upload the working folder, documents and all, and install it on every node.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
    except ImportError as error:
        raise UserError("--ray needs Ray; install runkit's 'ray' extra") from error
    try:
        ray.init(address=address, logging_level="error")
    except (ConnectionError, ValueError) as error:
        raise UserError(f"cannot join a Ray cluster at {address}: {one_line(error, 150)}") from error
    with contextlib.ExitStack() as joined:
        # Ray reports a lost worker on standard output, which is for results.
        joined.enter_context(contextlib.redirect_stdout(sys.stderr))
        joined.callback(ray.shutdown)
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        host = ray.remote(_Host).options(num_cpus=0, scheduling_strategy=here).remote(shared)
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        if not nodes:
            raise UserError(f"the Ray cluster at {address} has no node with a CPU")
        places = iter([node["NodeID"] for node in nodes])

        def start() -> Any:
            node = next(places, None)
            place = NodeAffinitySchedulingStrategy(node, soft=True) if node else "SPREAD"
            # No CPU is reserved, so that a replacement fits on a node that already has a worker.
            worker = ray.remote(_Worker).options(num_cpus=0, scheduling_strategy=place)
            return worker.remote(steps, open_context, host)

        workers = _Workers(start, len(nodes), len(steps))
        yield Executor(workers.execute, concurrency * len(nodes))
        closing = asyncio.gather(*(each.close.remote() for each in workers.load), return_exceptions=True)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(closing, CLOSE_SECONDS)
