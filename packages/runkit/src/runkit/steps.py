"""Steps: async functions from the rows of one unit, such as a document, to the next file's rows."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence, Set
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from runkit.errors import Dropped, Unfinished
from runkit.files import Row
from runkit.setbacks import Setbacks, collecting

Context = TypeVar("Context")


@dataclass(frozen=True)
class Failure:
    """Stands in a step's result for an item that gave no row."""

    item: str
    error: Dropped | Unfinished


@dataclass(frozen=True)
class Step(Generic[Context]):
    name: str
    output: Path
    work: Callable[[Context, list[Row]], Awaitable[Sequence[Row | Failure]]]
    """Raising `Dropped` or `Unfinished` fails the whole unit. Any other error stops the run."""
    settings: object = None
    """All that changes the rows, besides the rows that come in."""
    max_drop_share: float = 0.5
    had_setbacks: Callable[[Set[str]], bool] | None = None
    """For an output of release 0.1.0, which recorded none: whether to redo it, given its drops' reasons."""


@dataclass
class Outcome:
    rows: list[Row] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    setbacks: Setbacks = field(default_factory=Setbacks)


@dataclass(frozen=True)
class Unit:
    name: str
    rows: list[Row]


@dataclass(frozen=True)
class Executor:
    execute: Callable[[Unit], Awaitable[list[Outcome]]]
    capacity: int
    """How many units it can work on at once."""


OpenContext = Callable[[Any], AbstractAsyncContextManager[Context]]


async def apply_steps(steps: Sequence[Step[Context]], context: Context, unit: Unit) -> list[Outcome]:
    outcomes, rows = [], unit.rows
    for step in steps:
        with collecting() as setbacks:
            try:
                results = await step.work(context, rows) if rows else []
            except (Dropped, Unfinished) as error:
                results = [Failure(unit.name, error)]
        rows = [result for result in results if not isinstance(result, Failure)]
        failures = [result for result in results if isinstance(result, Failure)]
        outcomes.append(Outcome(rows, failures, setbacks))
    return outcomes


async def row_or_failure(item: str, work: Awaitable[Row]) -> Row | Failure:
    """Let one item of a unit fail alone."""
    try:
        return await work
    except (Dropped, Unfinished) as error:
        return Failure(item, error)


@asynccontextmanager
async def local_executor(
    steps: Sequence[Step[Context]], open_context: OpenContext[Context], shared: object, concurrency: int
) -> AsyncIterator[Executor]:
    async with open_context(shared) as context:
        yield Executor(lambda unit: apply_steps(steps, context, unit), concurrency)
