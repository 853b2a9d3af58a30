"""The one interface to a model: stored replies, bounded concurrency, and asking again."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

from runkit import Dropped, Unfinished, fingerprint, one_line
from vlmcall.engine import Engine
from vlmcall.errors import UnusableReply
from vlmcall.messages import Reply, Request
from vlmcall.store import ReplyStore

Value = TypeVar("Value")

# A greedy model would repeat its unusable reply word for word.
RETRY_TEMPERATURE = 0.5


@dataclass
class SharedEngine:
    """An engine and the limits that all its roles share."""

    engine: Engine
    in_process: bool
    slots: asyncio.Semaphore
    locks: weakref.WeakValueDictionary[str, asyncio.Lock] = field(default_factory=weakref.WeakValueDictionary)


class Client:
    """Made by `Models.client`."""

    def __init__(self, shared: SharedEngine, store: ReplyStore, role: str) -> None:
        self._shared, self._store, self._role = shared, store, role
        self.name = shared.engine.name
        self.identity = shared.engine.identity
        self.concurrency = shared.engine.concurrency
        self.in_process = shared.in_process

    @property
    def context_tokens(self) -> int | None:
        """The most tokens in a prompt and its reply, by the model's config or the server's list of models.

        No weights load for it. Memory may allow fewer, which `TooLong.limit` then gives.
        """
        return self._shared.engine.context_tokens

    async def reply(self, request: Request) -> Reply:
        """The stored reply, or else the model's, which is stored before it is returned."""
        key, limit = fingerprint(self.identity, request.digest), request.sampling.max_tokens
        # The lock makes a request wait for its twin in flight, and then find that one's reply.
        async with self._shared.locks.setdefault(key, asyncio.Lock()):
            if stored := await self._store.get(key, limit):
                return stored
            async with self._shared.slots:
                reply = await self._shared.engine.generate(request)
            await self._store.put(key, limit, self._role, reply)
        return reply

    async def parsed(self, request: Request, parse: Callable[[Reply], Value], attempts: int = 3) -> Value:
        """Ask until a reply is complete and `parse` raises no `ValueError`."""
        problem = "no attempt was allowed"
        for _ in range(attempts):
            reply = await self.reply(request)
            try:
                if reply.cut_off:
                    raise ValueError(f"it was cut off ({reply.finish}, {reply.output_tokens} tokens)")
                return parse(reply)
            except ValueError as error:
                problem = f"{one_line(error, 200)}; {self.name} last said {one_line(repr(reply.text), 120)}"
            sampling = replace(
                request.sampling, temperature=request.sampling.temperature or RETRY_TEMPERATURE
            )
            request = replace(request, attempt=request.attempt + 1, sampling=sampling)
        raise UnusableReply("no usable reply", f"after {attempts} attempts, {problem}")

    async def check_images(self, count: int) -> None:
        """Refuse now, not hours into a run, if one request cannot show `count` images."""
        await self._shared.engine.check_images(count)

    async def release(self) -> None:
        """Free an in-process model's memory. It loads again if it is needed."""
        await self._shared.engine.close()


async def gather(awaitables: Iterable[Awaitable[Value]]) -> list[Value]:
    """Await all, so that one item's failure wastes no other's reply, and then raise the worst failure.

    `Dropped` is worse than `Unfinished`, as no retry can help. Any other error cancels the rest at once.
    """

    async def settle(awaitable: Awaitable[Value]) -> Value | Dropped | Unfinished:
        try:
            return await awaitable
        except (Dropped, Unfinished) as error:
            return error

    started = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        results = await asyncio.gather(*map(settle, started))
    finally:
        for task in started:
            task.cancel()
    for kind in (Dropped, Unfinished):
        for result, task in zip(results, started, strict=True):
            if isinstance(result, kind) and task.exception():
                raise result
    return cast(list[Value], results)
