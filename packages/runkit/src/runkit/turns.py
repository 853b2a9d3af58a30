"""A model server and a student that take turns on this machine's GPU."""

import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from urllib.parse import urlsplit

from runkit.console import note
from runkit.errors import Unfinished
from runkit.gpus import GpuInUse

Result = TypeVar("Result")


class Turns:
    """`urls` are a run's servers. Those that run on this host may be what holds its GPU."""

    def __init__(self, urls: Iterable[str]) -> None:
        here = ("localhost", "127.0.0.1", "::1", "0.0.0.0", socket.gethostname().lower())
        self.local_servers = sorted({url for url in urls if urlsplit(url).hostname in here})

    def check(self, needs_gpu: Callable[[], Result]) -> Result | None:
        """Before the build: a GPU that is in use is an error, unless one of the servers can explain it."""
        try:
            return needs_gpu()
        except GpuInUse:
            if not (servers := self._running()):
                raise
            note(
                f"The GPU has no room for the student beside the server at {servers}. Keep the server "
                "running for now: this command stops, and says so, when the student needs its turn."
            )
            return None

    @contextmanager
    def students_turn(self) -> Iterator[None]:
        """If the work in the block finds the GPU in use, name the server to stop."""
        try:
            yield
        except GpuInUse as error:
            if not (servers := self._running()):
                raise
            raise Unfinished(
                f"the student needs the GPU now: stop the server at {servers}, and run the same command "
                f"again. All work so far is kept ({str(error).partition(';')[0]})"
            ) from error

    def _running(self) -> str:
        return " and ".join(filter(_is_listening, self.local_servers))


def _is_listening(url: str) -> bool:
    address = urlsplit(url)
    try:
        socket.create_connection(
            (address.hostname, address.port or (443 if address.scheme == "https" else 80)), 5
        ).close()
    except OSError:
        return False
    return True
