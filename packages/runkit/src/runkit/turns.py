"""A model server and a student that take turns on this machine's GPU."""

import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

from runkit.console import note
from runkit.errors import Unfinished
from runkit.gpus import GpuInUse


class Turns:
    """`urls` are a run's servers. Those on this host may be what holds its GPU."""

    def __init__(self, urls: Iterable[str]) -> None:
        here = ("localhost", "127.0.0.1", "::1", "0.0.0.0", socket.gethostname().lower())
        self.local_servers = sorted({url for url in urls if urlsplit(url).hostname in here})

    def check(self, needs_gpu: Callable[[], object]) -> None:
        """Before the build: a GPU that is in use is an error, unless one of the servers can explain it."""
        try:
            needs_gpu()
        except GpuInUse:
            if not self.local_servers:
                raise
            note(
                f"The GPU has no room for the student beside the server at {self._names}. Keep the server "
                "running for now: this command stops, and says so, when the student needs its turn."
            )

    @contextmanager
    def students_turn(self) -> Iterator[None]:
        """If the work in the block finds the GPU in use, name the server to stop."""
        try:
            yield
        except GpuInUse as error:
            if not self.local_servers:
                raise
            raise Unfinished(
                f"the student needs the GPU now: stop the server at {self._names}, and run the same command "
                f"again. All work so far is kept ({str(error).partition(';')[0]})"
            ) from error

    @property
    def _names(self) -> str:
        return " and ".join(self.local_servers)
