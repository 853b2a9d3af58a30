"""The models of one job: an engine for each, and one reply store."""

import asyncio
import importlib.util
from pathlib import Path
from typing import Self

from runkit import fingerprint
from vlmcall.client import Client, SharedEngine
from vlmcall.defaults import has_gpu
from vlmcall.engine import Engine
from vlmcall.spec import ModelSpec
from vlmcall.store import ReplyStore


class Models:
    """`store` is a SQLite file or a `ReplyStore`. With none, replies go to the user's cache folder."""

    def __init__(self, store: Path | ReplyStore | None = None) -> None:
        self._owns_store = store is None or isinstance(store, Path)
        self._store = ReplyStore(store) if store is None or isinstance(store, Path) else store
        self._engines: dict[str, SharedEngine] = {}
        self._opening = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release()
        if self._owns_store:
            self._store.close()

    async def client(self, spec: ModelSpec, role: str = "model") -> Client:
        """Check that the model or server is there. Weights load only when a reply is not in the store."""
        key = fingerprint(spec)
        async with self._opening:
            if key not in self._engines:
                engine = await _open(spec)
                shared = SharedEngine(engine, not spec.urls, asyncio.Semaphore(engine.concurrency))
                if shared.in_process:
                    # Specs that differ only in spelling or batch size must not load the weights twice.
                    shared = self._engines.setdefault(fingerprint(engine.identity, spec.vllm), shared)
                self._engines[key] = shared
        return Client(self._engines[key], self._store, role)

    async def release(self) -> None:
        """Free every in-process model's memory."""
        for shared in self._engines.values():
            await shared.engine.close()


async def _open(spec: ModelSpec) -> Engine:
    if spec.urls:
        from vlmcall.server.engine import ServerEngine

        return await ServerEngine.connect(spec)
    if spec.engine == "vllm" or (spec.engine == "auto" and importlib.util.find_spec("vllm") and has_gpu()):
        from vlmcall.vllm_engine import VllmEngine

        return VllmEngine(spec)
    from vlmcall.local.engine import TransformersEngine

    return TransformersEngine(spec)
