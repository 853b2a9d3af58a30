"""Streams units through a chain of steps, so that steps overlap and each still leaves a plain file."""

import asyncio
import itertools
from collections import deque
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack, aclosing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic

from runkit.cluster import ray_executor
from runkit.console import progress
from runkit.errors import UserError
from runkit.files import Row, read_jsonl
from runkit.ledger import Ledger, set_drops_aside, tally
from runkit.run import Run, Stage
from runkit.setbacks import Limits, may_do_better
from runkit.steps import Context, Executor, OpenContext, Outcome, Step, Unit, local_executor

# Rows are written in input order, so finished units wait behind a slow one: this many per running unit.
WAITING_PER_RUNNING = 8


@dataclass(frozen=True)
class Flow(Generic[Context]):
    source: Path
    """The JSONL file that the first step reads."""
    steps: Sequence[Step[Context]]
    unit_key: str
    """Neighbouring rows with one value in this field are one unit."""
    open_context: OpenContext[Context]
    """Called with `shared` once in each process that runs steps."""
    shared: object = None
    """An object with async methods that must exist once, on this host, such as a reply store."""
    concurrency: int = 8
    """Units under way in each process."""
    local_models: int = 0
    """How many models the steps load. Two or more take turns: one step at a time, each in a fresh context."""
    ray_address: str | None = None
    unit_name: str = "item"
    limits: Limits | None = field(default_factory=dict)
    """Today's, for steps that were `provisional`. With None they stand, as when their server is away."""

    async def run(self, run: Run) -> None:
        """Bring every step's output up to date."""
        if self.ray_address and self.local_models:
            raise UserError("--ray needs every model on a server; give --base-url")
        for group in self._stale_groups(run):
            await self._stream(run, group)

    def has_work(self, run: Run) -> bool:
        return next(self._stale_groups(run), None) is not None

    def _stale_groups(self, run: Run) -> Iterator[range]:
        """Steps to stream together. Each group is worked out after the one before it has run."""
        first = 0
        while first < len(self.steps):
            stage, end = self._stage(run, first), first + 1
            if not stage.is_current() or self._may_do_better(self.steps[first], stage):
                limit = len(self.steps) if self.local_models < 2 else end
                while end < limit and not self._stage(run, end).holds_users_output():
                    end += 1
                yield range(first, end)
            elif stage.was_adopted():
                set_drops_aside(stage.output)
            first = end

    def _may_do_better(self, step: Step[Context], stage: Stage) -> bool:
        if self.limits is None:
            return False
        if (met := stage.limits_met()) is not None:
            return may_do_better(met, self.limits)
        return step.had_setbacks is not None and step.had_setbacks(tally(step.output).dropped.keys())

    def _input(self, index: int) -> Path:
        return self.steps[index - 1].output if index else self.source

    def _stage(self, run: Run, index: int) -> Stage:
        step = self.steps[index]
        return run.stage(step.name, step.output, [self._input(index)], step.settings)

    def _units(self, path: Path) -> Iterator[Unit]:
        def name(numbered: tuple[int, Row]) -> str:
            number, row = numbered
            if self.unit_key not in row:
                raise UserError(f"{path}, line {number} has no '{self.unit_key}'")
            return str(row[self.unit_key])

        for key, rows in itertools.groupby(read_jsonl(path), name):
            yield Unit(key, [row for _, row in rows])

    def _executor(self, steps: Sequence[Step[Context]]) -> AbstractAsyncContextManager[Executor]:
        if self.ray_address is None:
            return local_executor(steps, self.open_context, self.shared, self.concurrency)
        return ray_executor(steps, self.open_context, self.shared, self.concurrency, self.ray_address)

    async def _stream(self, run: Run, group: range) -> None:
        source, steps = self._input(group[0]), [self.steps[index] for index in group]
        total = sum(1 for _ in self._units(source))
        stages = [self._stage(run, index) for index in group]
        stages[0].fingerprint()  # the other steps' inputs are yet to be written
        with ExitStack() as cleanup:
            ledgers = [Ledger(step, stage, cleanup) for step, stage in zip(steps, stages, strict=True)]
            async with self._executor(steps) as executor:
                with progress(" > ".join(step.name for step in steps), total, self.unit_name) as bar:
                    async with aclosing(_in_order(executor, self._units(source), bar.update)) as results:
                        async for outcomes in results:
                            for ledger, outcome in zip(ledgers, outcomes, strict=True):
                                ledger.add(outcome)
            for ledger in ledgers:
                ledger.publish()


async def _in_order(
    executor: Executor, units: Iterator[Unit], count_done: Callable[[], object]
) -> AsyncGenerator[list[Outcome], None]:
    running = asyncio.Semaphore(executor.capacity)
    window: deque[asyncio.Task[list[Outcome]]] = deque()

    async def execute(unit: Unit) -> list[Outcome]:
        async with running:
            outcomes = await executor.execute(unit)
        count_done()
        return outcomes

    try:
        for unit in units:
            window.append(asyncio.create_task(execute(unit)))
            if len(window) >= WAITING_PER_RUNNING * executor.capacity:
                yield await window.popleft()
        while window:
            yield await window.popleft()
    finally:
        for task in window:
            task.cancel()
        await asyncio.gather(*window, return_exceptions=True)
