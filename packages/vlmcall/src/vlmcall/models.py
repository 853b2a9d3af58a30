"""The models of one job: an engine for each, and one reply store."""

import asyncio
import importlib.util
from pathlib import Path
from typing import Self

from runkit import fingerprint
from vlmcall.client import Client
from vlmcall.defaults import has_gpu
from vlmcall.engine import Engine
from vlmcall.recognition import recognise
from vlmcall.replies import SharedEngine
from vlmcall.spec import ModelSpec
from vlmcall.store import ReplyStore


class Models:
    """`store` is a SQLite file or a `ReplyStore`. With none, replies go to the user's cache folder.

    With `fresh`, the model is always asked, and its replies are kept only in memory.
    """

    def __init__(self, store: Path | ReplyStore | None = None, *, fresh: bool = False) -> None:
        self._is_fresh = fresh
        store = Path(":memory:") if fresh else store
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
        key = fingerprint(spec, spec.names_key)
        async with self._opening:
            if key not in self._engines:
                self._engines[key] = await self._share(spec)
        return Client(self._engines[key], self._store, role, spec)

    async def _share(self, spec: ModelSpec) -> SharedEngine:
        if not spec.urls:
            local = SharedEngine(_open_here(spec), in_process=True)
            # Specs that differ only in spelling or batch size must not load the weights twice.
            return self._engines.setdefault(fingerprint(local.engine.identity, spec.vllm), local)
        from vlmcall.server.engine import ServerEngine

        engine = await ServerEngine.connect(spec)
        try:
            if engine.is_anonymous and spec.check_weights and not self._is_fresh:
                engine.identity = await recognise(engine, self._store)
        except BaseException:
            await engine.close()
            raise
        return SharedEngine(engine, in_process=False, may_cut_prompts=not engine.refuses_long_prompts)

    async def release(self) -> None:
        """Free every in-process model's memory."""
        for shared in self._engines.values():
            await shared.engine.close()


def _open_here(spec: ModelSpec) -> Engine:
    if spec.engine == "vllm" or (spec.engine == "auto" and importlib.util.find_spec("vllm") and has_gpu()):
        from vlmcall.vllm_engine import VllmEngine

        return VllmEngine(spec)
    from vlmcall.local.engine import TransformersEngine

    return TransformersEngine(spec)
