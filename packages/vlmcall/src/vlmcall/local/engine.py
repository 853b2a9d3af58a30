"""Runs a transformers model on a thread of its own, so that the event loop stays free."""

import asyncio
import contextlib
import gc
import importlib.util
import sys
import threading
from collections import deque
from concurrent.futures import Future, InvalidStateError

from vlmcall.checkpoint import Checkpoint
from vlmcall.errors import ModelError
from vlmcall.messages import Reply, Request
from vlmcall.spec import ModelSpec


class TransformersEngine:
    def __init__(self, spec: ModelSpec) -> None:
        if not all(map(importlib.util.find_spec, ("llguidance", "torch", "transformers"))):
            raise ModelError(
                "to run a model here, install vlmcall's 'transformers' extra; or give --base-url"
            )
        self._spec, self._checkpoint = spec, Checkpoint.find(spec)
        self.name, self.identity = self._checkpoint.name, self._checkpoint.identity("transformers")
        self.context_tokens = self._checkpoint.context_tokens
        self.folder = self._checkpoint.folder
        self.concurrency = 4 * spec.batch_size
        self._waiting: deque[tuple[Request, Future[Reply]]] = deque()
        self._unanswered: set[Future[Reply]] = set()
        self._wake, self._stop = threading.Event(), threading.Event()
        self._thread: threading.Thread | None = None
        self._failure: BaseException | None = None

    async def generate(self, request: Request) -> Reply:
        if unknown := request.extra_body.keys() - {"chat_template_kwargs"}:
            raise ModelError(
                f"transformers takes only chat_template_kwargs from extra_body, not '{min(unknown)}'; "
                "remove it, or use vLLM or a server"
            )
        reply: Future[Reply] = Future()
        self._unanswered.add(reply)
        try:
            if self._failure:
                raise self._failure
            self._waiting.append((request, reply))
            self._wake.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="vlmcall", daemon=True)
                self._thread.start()
            return await asyncio.wrap_future(reply)
        finally:
            self._unanswered.discard(reply)

    def _serve(self) -> None:
        try:
            from vlmcall.local.scheduler import Scheduler

            scheduler = Scheduler(self._checkpoint, self._spec, self._waiting)
            while True:
                self._wake.clear()
                if self._stop.is_set():
                    return
                if not scheduler.work():
                    self._wake.wait()
        except BaseException as error:  # noqa: BLE001 - it is raised in every caller
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._failure = error
        for reply in list(self._unanswered):
            with contextlib.suppress(InvalidStateError):
                reply.set_exception(error)

    async def check_images(self, count: int) -> None:
        self._checkpoint.check_images(count)

    async def close(self) -> None:
        if self._thread is None:
            return
        self._stop.set()
        self._wake.set()
        await asyncio.to_thread(self._thread.join)
        self._fail(ModelError(f"'{self.name}' was released while a request was under way"))
        self._waiting.clear()
        self._stop.clear()
        self._thread = self._failure = None
        gc.collect()
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
