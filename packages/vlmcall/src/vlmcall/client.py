"""The one interface to a model: stored replies, bounded concurrency, and asking again."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TypeVar, cast

from runkit import Dropped, Unfinished, fingerprint, one_line, overlay, provisional
from vlmcall.errors import RequestRefused, TooLong, TooLongForServer, UnusableReply
from vlmcall.messages import Reply, Request, user
from vlmcall.replies import CUT_SHORT, Replies, SharedEngine
from vlmcall.spec import ModelSpec
from vlmcall.store import ReplyStore
from vlmcall.usage import fills

Value = TypeVar("Value")

# A greedy model would repeat its unusable reply word for word.
RETRY_TEMPERATURE = 0.5


class Client:
    """Made by `Models.client`."""

    def __init__(self, shared: SharedEngine, store: ReplyStore, role: str, spec: ModelSpec) -> None:
        self._shared, self._role, self._spec = shared, role, spec
        self._has_settings = spec.thinking is not None or bool(spec.extra_body)
        self.name = shared.engine.name
        self.identity = shared.engine.identity
        if self._has_settings:
            self.identity = fingerprint(self.identity, spec.thinking, spec.extra_body)
        self.concurrency = shared.engine.concurrency
        self.in_process = shared.in_process
        self.stated_context = shared.stated_context
        """`context_tokens` as it was before any call, which a later run can compare with its own."""
        self._replies = Replies(shared, store, role, self.identity)

    @property
    def context_tokens(self) -> int | None:
        """The most tokens in a prompt and its reply, by the model's config or the server's list of models.

        No weights load for it. Memory may allow fewer, which `TooLong.limit` then gives.
        """
        return self._shared.engine.context_tokens

    async def reply(self, request: Request) -> Reply:
        """The stored reply, or else the model's, which is stored before it is returned.

        A refusal, or a reply with a `setback`, makes the `runkit.Step` that asked for it provisional.
        """
        try:
            reply = await self._replies.get(self._with_settings(request))
        except RequestRefused as error:
            if isinstance(error, TooLong):
                is_context = error.limit == self.stated_context and not isinstance(error, TooLongForServer)
                self._report(error.reason, is_context)
            elif not self.in_process:
                self._report(error.reason, is_context=False)
            raise
        if reply.setback:
            self._report(reply.setback, reply.setback == CUT_SHORT and fills(reply, self.stated_context))
        return reply

    def _with_settings(self, request: Request) -> Request:
        if not self._has_settings:
            return request
        thinking = request.thinking if self._spec.thinking is None else self._spec.thinking
        extra_body = overlay(self._spec.extra_body, request.extra_body)
        return replace(request, thinking=thinking, extra_body=extra_body)

    def _report(self, reason: str, is_context: bool) -> None:
        # Trying a model in this process again would load it only to meet the same limit.
        provisional(reason, self._role, self.stated_context if is_context or self.in_process else None)

    async def parsed(self, request: Request, parse: Callable[[Reply], Value], attempts: int = 3) -> Value:
        """Ask until a reply is complete and `parse` raises no `ValueError`."""
        problem = "no attempt was allowed"
        for _ in range(attempts):
            reply = await self.reply(request)
            try:
                if reply.cut_off:
                    raise ValueError(f"it was cut off ({reply.finish}, {reply.output_tokens} tokens)")
                if reply.setback:
                    raise ValueError(reply.setback)
                return parse(reply)
            except ValueError as error:
                problem = f"{one_line(error, 200)}; {self.name} last said {one_line(repr(reply.text), 120)}"
            sampling = replace(
                request.sampling, temperature=request.sampling.temperature or RETRY_TEMPERATURE
            )
            request = replace(request, attempt=request.attempt + 1, sampling=sampling)
        raise UnusableReply("no usable reply", f"after {attempts} attempts, {problem}")

    async def check_images(self, count: int, size: tuple[int, int] | None = None) -> None:
        """Refuse now, not hours into a run, if one request cannot show `count` images.

        With their `size`, it raises `TooLong` if a server's context cannot hold them.
        """
        await self._shared.engine.check_images(count)
        if size and not self.in_process:
            await self._replies.check_fit(count, size)

    def opens_thinking(self) -> bool | None:
        """Whether the chat template starts each reply inside its thinking. None if a server keeps it."""
        folder = getattr(self._shared.engine, "folder", None)
        if folder is None:
            return None
        from vlmcall.template import opens_thinking

        return opens_thinking(folder, self._with_settings(Request((user("Hello"),))))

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
