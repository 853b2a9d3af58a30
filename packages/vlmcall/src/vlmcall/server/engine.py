"""One model on one or more servers: routing, rate limits and retries."""

import contextlib
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Self, TypeVar

import tenacity
from aiolimiter import AsyncLimiter

from runkit import fingerprint, one_line
from vlmcall.errors import CallFailed, LessRoom, ModelError, RequestRefused, TooLong
from vlmcall.messages import Reply, Request, Sampling, user
from vlmcall.replies import probe
from vlmcall.server.failures import Transient, Unreachable
from vlmcall.server.replica import Replica
from vlmcall.server.waiting import Waiting
from vlmcall.spec import ModelSpec

Value = TypeVar("Value")

MAX_BACKOFF_SECONDS = 60
# After this many requests in a row have used up their tries, the server is down and the rest would only wait.
FAILURES_OF_A_DEAD_SERVER = 256


class ServerEngine:
    def __init__(self, spec: ModelSpec) -> None:
        self._spec = spec
        self._replicas = [Replica(url, spec) for url in spec.urls]
        self._failures_in_a_row = self._images_checked = 0
        rate = spec.requests_per_minute
        self._pace = AsyncLimiter(1, 60 / rate) if rate else contextlib.nullcontext()
        self.concurrency = spec.concurrency * len(self._replicas)
        self.name = self.identity = ""
        self.is_anonymous = False
        self._waiting = Waiting(" and ".join(replica.url for replica in self._replicas))

    @property
    def context_tokens(self) -> int | None:
        return min(filter(None, (replica.context_tokens for replica in self._replicas)), default=None)

    @property
    def refuses_long_prompts(self) -> bool:
        """Whether every server is known to refuse a prompt past its context, and never to cut it."""
        dialects = (replica.dialect for replica in self._replicas)
        return all(each.kind in ("vllm", "sglang") and each.context_tokens for each in dialects)

    @classmethod
    async def connect(cls, spec: ModelSpec) -> Self:
        engine = cls(spec)
        try:
            await engine._identify()
        except BaseException:
            await engine.close()
            raise
        return engine

    async def _identify(self) -> None:
        for replica in self._replicas:
            try:
                await self._tried(replica.discover, min(3, self._spec.tries), stop_on=Unreachable)
            except Transient as error:
                raise ModelError(f"{error}; start the server, or check --base-url") from error
        first = self._replicas[0]
        if len({(replica.dialect.model, replica.weights) for replica in self._replicas}) > 1:
            serving = ", ".join(
                f"{each.url} has {each.weights or each.dialect.model}" for each in self._replicas
            )
            raise ModelError(f"the servers of one role must serve the same model, but {serving}")
        self.name = first.dialect.model
        self.is_anonymous = first.is_anonymous and not self._spec.revision
        if self.name not in first.served:
            await self._check_unlisted(first)
        # With nothing else to know the weights by, two addresses must not share replies.
        is_known = first.weights or self._spec.revision
        places = [] if is_known else sorted(replica.url for replica in self._replicas)
        self.identity = fingerprint("server", self.name, first.weights, self._spec.revision, places)

    async def _check_unlisted(self, replica: Replica) -> None:
        """Hosted APIs serve names that they do not list, so only a request can tell."""
        try:
            await self.generate(Request((user("Hello"),), Sampling(max_tokens=16)))
        except (ModelError, RequestRefused, CallFailed) as error:
            listed = f"it lists {one_line(', '.join(replica.served), 200)}" if replica.served else str(error)
            raise ModelError(f"{replica.url} does not serve the model '{self.name}'; {listed}") from error

    async def generate(self, request: Request) -> Reply:
        # Requests that open with the same image go to one replica, whose prefix cache then holds it.
        images = request.images
        home = zlib.crc32((images[0] if images else request).digest.encode())
        tries = 0

        async def send() -> Reply:
            nonlocal tries
            replica = self._replicas[(home + tries) % len(self._replicas)]
            tries += 1
            async with self._pace:
                return await replica.send(request)

        try:
            reply = await self._tried(send, self._spec.tries)
        except Transient as error:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= FAILURES_OF_A_DEAD_SERVER:
                raise ModelError(f"{error}; when the server is back, run the same command again") from error
            raise CallFailed(f"after {tries} tries, {error}") from error
        self._failures_in_a_row = 0
        return reply

    async def _tried(
        self, work: Callable[[], Awaitable[Value]], tries: int, stop_on: type[Exception] | tuple[()] = ()
    ) -> Value:
        def tell(state: tenacity.RetryCallState) -> None:
            self._waiting.last_failure = str(state.outcome and state.outcome.exception())

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Transient) & tenacity.retry_if_not_exception_type(stop_on),
            wait=tenacity.wait_random_exponential(self._spec.backoff_seconds, MAX_BACKOFF_SECONDS),
            stop=tenacity.stop_after_attempt(tries),
            before_sleep=tell,
            reraise=True,
        )
        with self._waiting:
            return await retrying(work)

    async def check_images(self, count: int) -> None:
        if count <= self._images_checked:
            return
        request, tries = probe(count, (64, 64)), self._spec.tries
        for replica in self._replicas:
            try:
                # It took the count. Callers fit what they send to the context.
                with contextlib.suppress(TooLong, LessRoom):
                    await self._tried(partial(replica.send, request), tries)
                reorders = partial(replica.moves_images_first, request.images[0])
                is_reordered = count > 1 and await self._tried(reorders, tries)
            except (RequestRefused, Transient) as error:
                raise ModelError(f"'{self.name}' must take {count} images at once, but {error}") from error
            if is_reordered:
                fix = "start it with --chat-template-content-format openai, or --interleave-mm-strings"
                raise ModelError(f"{replica.url} moves images ahead of the text that labels them; {fix}")
        self._images_checked = count

    async def close(self) -> None:
        for replica in self._replicas:
            await replica.close()
