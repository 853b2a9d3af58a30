"""Which stored replies still hold, and asking the engine for the others."""

import asyncio
import weakref
from dataclasses import replace

from runkit import ending_of, fingerprint
from vlmcall.engine import Engine
from vlmcall.errors import LessRoom, RequestRefused, TooLong
from vlmcall.messages import Reply, Request, Sampling, user
from vlmcall.store import ReplyStore
from vlmcall.usage import ImageCounts, PromptCheck, Size, fills, is_cut_short, is_over_limit, was_over_limit

EMPTY = "empty reply"
ONLY_REASONING = "reply filed as reasoning"
CUT_SHORT = "reply cut short by the context or the server"
PROBE_ROLE = "checks"
# Replies with a setback that are kept at hand, so that asking twice in a row is one call.
_RECENT = 4096


class SharedEngine:
    """An engine, and what all its roles share."""

    def __init__(self, engine: Engine, in_process: bool, may_cut_prompts: bool = False) -> None:
        self.engine, self.in_process = engine, in_process
        self.stated_context = engine.context_tokens
        """As the next run will find it, before any call."""
        self.slots = asyncio.Semaphore(engine.concurrency)
        self.locks: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()
        self.prompts = PromptCheck() if may_cut_prompts else None


def probe(count: int, size: Size) -> Request:
    """A greeting after `count` blank images."""
    from vlmcall.images import blank_image

    return Request((user(*[blank_image(size)] * count, "Hello"),), Sampling(max_tokens=16))


class Replies:
    """One role's replies. All are stored, as all were paid for, but only final ones serve a later run."""

    def __init__(self, shared: SharedEngine, store: ReplyStore, role: str, identity: str) -> None:
        self._shared, self._store, self._role, self._identity = shared, store, role, identity
        self._recent: dict[tuple[str, int], Reply] = {}
        self._counts: dict[Size, ImageCounts] = {}
        self._measuring = asyncio.Lock()

    async def get(self, request: Request) -> Reply:
        key, limit = fingerprint(self._identity, request.digest), request.sampling.max_tokens
        # The lock makes a request wait for its twin in flight, and then find that one's reply.
        async with self._shared.locks.setdefault(key, asyncio.Lock()):
            if recent := self._recent.get((key, limit)):
                return recent
            reply = await self._within_room(key, request)
            if setback := self._setback(reply, limit):
                reply = self._recent[key, limit] = replace(reply, setback=setback)
                if len(self._recent) > _RECENT:
                    del self._recent[next(iter(self._recent))]
        return reply

    async def check_fit(self, count: int, size: Size) -> None:
        """Raise `TooLong` unless the server, as it is now, reads `count` images of this size."""
        context, request = self._shared.stated_context, probe(count, size)
        # Where the context is known, a few images tell as much as a prompt that is paid for in full.
        if context and (tokens := count * await self._lone_image_tokens(size)) > 0:
            if tokens < context:
                return
            if count > 1:  # an image may cost less among others
                tokens = count * (await self._image_counts(size)).further
            if tokens >= context:
                raise TooLong(detail=f"{tokens} tokens, and it takes {context}", tokens=tokens, limit=context)
            if tokens:
                return
        try:
            reply = await self._shared.engine.generate(request)
        except LessRoom as error:
            raise TooLong(detail=f"it leaves {error.max_tokens} tokens for the reply") from error
        await self._check_prompt(request, reply)

    async def _within_room(self, key: str, request: Request) -> Reply:
        while True:
            try:
                return await self._stored_or_new(key, request)
            except LessRoom as error:
                request = replace(request, sampling=replace(request.sampling, max_tokens=error.max_tokens))

    async def _stored_or_new(self, key: str, request: Request) -> Reply:
        limit, was_blank = request.sampling.max_tokens, False
        while stored := await self._store.get(key, limit):
            if not self._shared.in_process and stored.finish != (ending := ending_of(stored.finish)):
                stored = replace(stored, finish=ending)  # release 0.1.0 stored the provider's own word
            if await self._holds(request, stored):
                return stored
            was_blank = was_blank or stored.is_blank
            await self._store.retire(key, limit)
        async with self._shared.slots:
            reply = await self._shared.engine.generate(request)
        await self._store.put(key, limit, self._role, reply)
        if not self._shared.in_process and is_over_limit(reply, limit):
            await self._store.retire(key, limit)
            detail = f"{reply.output_tokens} tokens came for a limit of {limit}; mend it, or raise the limit"
            raise RequestRefused("the server ignores the token limit", detail)
        await self._check_prompt(request, reply)
        return replace(reply, is_repeated=True) if was_blank and reply.is_blank else reply

    async def _holds(self, request: Request, stored: Reply) -> bool:
        if stored.finish in ("withheld", "failed"):
            return False
        setback = self._setback(stored, request.sampling.max_tokens)
        if setback and not (setback == CUT_SHORT and fills(stored, self._shared.stated_context)):
            return False
        if not self._shared.in_process and was_over_limit(stored, request.sampling.max_tokens):
            return False
        try:
            await self._check_prompt(request, stored)
        except RequestRefused:
            return False
        return True

    def _setback(self, reply: Reply, limit: int) -> str:
        # No server stands between a model in this process and its reply, so a blank one is its own.
        if reply.is_blank and not self._shared.in_process:
            return ONLY_REASONING if reply.reasoning.strip() else EMPTY
        return CUT_SHORT if is_cut_short(reply, limit) else ""

    async def _check_prompt(self, request: Request, reply: Reply) -> None:
        if self._shared.prompts:
            await self._shared.prompts.check(request, reply, self._image_counts)

    async def _image_counts(self, size: Size) -> ImageCounts:
        async with self._measuring:
            if size not in self._counts:
                probes = [probe(count, size) for count in (0, 2, 3)]
                try:
                    counts = ImageCounts(*[await self._prompt_tokens(each) for each in probes])
                except (RequestRefused, LessRoom):
                    counts = ImageCounts()
                if counts.may_be_cut:  # a larger context would count them differently
                    for each in probes[1:]:
                        await self._store.retire(*self._place_of(each))
                self._counts[size] = counts
        return self._counts[size]

    async def _lone_image_tokens(self, size: Size) -> int:
        try:
            return await self._prompt_tokens(probe(1, size)) - await self._prompt_tokens(probe(0, size))
        except (RequestRefused, LessRoom):
            return 0

    def _place_of(self, check: Request) -> tuple[str, int]:
        return fingerprint(self._identity, PROBE_ROLE, check.digest), check.sampling.max_tokens

    async def _prompt_tokens(self, request: Request) -> int:
        key, limit = self._place_of(request)
        async with self._shared.locks.setdefault(key, asyncio.Lock()):
            if not (reply := await self._store.get(key, limit)):
                reply = await self._shared.engine.generate(request)
                await self._store.put(key, limit, PROBE_ROLE, reply)
        return reply.prompt_tokens
