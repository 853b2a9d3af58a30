"""Worker processes that can be lost one at a time.

They are plain subprocesses. A multiprocessing pool would either fork a parent that has threads, or run the
caller's script again in every worker.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import runkit

WORKER_COMMAND = (sys.executable, "-P", "-m", "pagescore.worker")
MAX_DEFAULT_WORKERS = 32
START_SECONDS = 30
GRACE_SECONDS = 0.5


class WorkerLost(Exception):
    """The worker died or hung. The message completes a sentence about the page that it was on."""


class Worker:
    """A process that starts with its first job, and again after it was lost."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._process: asyncio.subprocess.Process | None = None
        self._killed: list[asyncio.subprocess.Process] = []
        self._allowance = 0

    async def send(self, job: Mapping[str, Any]) -> None:
        if self._process is None or self._process.returncode is not None:
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                *WORKER_COMMAND, stdin=pipe, stdout=pipe, limit=2**22
            )
            self._allowance = START_SECONDS
        assert self._process.stdin
        timeout = self._timeout + self._allowance
        self._process.stdin.write(json.dumps({**job, "timeout": timeout}).encode() + b"\n")

    async def receive(self) -> dict[str, Any]:
        assert self._process
        assert self._process.stdout
        # The time may have gone on this process, as when a model loads, with the answer waiting in the pipe.
        for seconds in (self._timeout + self._allowance, GRACE_SECONDS):
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    line = await self._process.stdout.readline()
                break
        else:
            await self.stop()
            raise WorkerLost(f"took over {self._timeout:g} s")
        if not line.endswith(b"\n"):
            raise WorkerLost(f"crashed the renderer (exit status {await self._process.wait()})")
        self._allowance = 0
        answer: dict[str, Any] = json.loads(line)
        if "dropped" in answer:
            raise runkit.Dropped(*answer["dropped"])
        if "broken" in answer:
            raise runkit.UserError(f"the renderer cannot start ({answer['broken']}); install pagescore again")
        if "os_error" in answer:
            raise OSError(*answer["os_error"])
        return answer

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            self._killed.append(process)
        # A cancelled stop leaves its process to the next one, or its pipes would outlive the event loop.
        while self._killed:
            await self._killed[0].communicate()
            del self._killed[0]


class Pool:
    def __init__(self, size: int | None, timeout: float) -> None:
        self.size = size or min(runkit.usable_cores(), MAX_DEFAULT_WORKERS)
        self._workers = [Worker(timeout) for _ in range(self.size)]
        # Last in, first out: light work stays on the workers that have started.
        self._idle: asyncio.LifoQueue[Worker] = asyncio.LifoQueue()
        for worker in self._workers:
            self._idle.put_nowait(worker)

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[Worker]:
        worker = await self._idle.get()
        try:
            yield worker
        except runkit.Dropped:
            raise
        except BaseException:
            await worker.stop()  # its unread answers would go to the next job
            raise
        finally:
            self._idle.put_nowait(worker)

    async def close(self) -> None:
        await asyncio.gather(*(worker.stop() for worker in self._workers))
