"""Runs sympy in child processes that die at a limit of time or memory.

They are plain subprocesses: `multiprocessing` cannot start children from a pool's worker, and signals
work only in the main thread.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from functools import lru_cache
from typing import Any

from consensus.expressions import Tree
from consensus.verdicts import OverLimit

CPU_SECONDS = 0.7
MEMORY_BYTES = 2**30
MAX_WORKERS = 4


class _Workers:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """A forked process must not talk to its parent's workers."""
        self.idle: list[subprocess.Popen[bytes]] = []
        self.slots = threading.Semaphore(MAX_WORKERS)

    def close(self) -> None:
        while self.idle:
            _stop(self.idle.pop())

    def take(self) -> "subprocess.Popen[bytes]":
        with suppress(IndexError):
            while (worker := self.idle.pop()).poll() is not None:
                _stop(worker)
            return worker
        worker = subprocess.Popen(
            [sys.executable, "-P", "-m", "consensus.symbolic"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # Ctrl-C is for the parent; the worker ends when its input does
        )
        if worker.stdout is None or not worker.stdout.read(1):
            _stop(worker)
            raise RuntimeError("the sympy worker did not start; its error is above")
        return worker


def _stop(worker: "subprocess.Popen[bytes]") -> None:
    worker.kill()
    with suppress(BrokenPipeError), worker:
        pass


_workers = _Workers()
os.register_at_fork(after_in_child=_workers.forget)
atexit.register(_workers.close)


def ask(question: str, *trees: Tree) -> Any:
    """Call the function of `consensus.symbolic` named `question`, and raise what it raises."""
    reply = _exchange(question, trees)
    if isinstance(reply, Exception):
        raise type(reply)(*reply.args)
    return reply


@lru_cache(maxsize=4096)
def _exchange(question: str, trees: tuple[Tree, ...]) -> object:
    with _workers.slots:
        worker = _workers.take()
        assert worker.stdin is not None
        assert worker.stdout is not None
        try:
            pickle.dump((question, trees), worker.stdin)
            worker.stdin.flush()
            reply = pickle.load(worker.stdout)
        except (EOFError, BrokenPipeError):
            _stop(worker)
            return OverLimit(f"it needs more than {CPU_SECONDS:g} s or {MEMORY_BYTES >> 20} MiB")
        except BaseException:
            _stop(worker)  # its late reply would answer the next question
            raise
        _workers.idle.append(worker)
        return reply
