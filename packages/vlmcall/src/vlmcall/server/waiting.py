"""Tells the user what a silent command is waiting for."""

import asyncio

from runkit import note

QUIET_SECONDS = 30.0


class Waiting:
    """Enter it around each request. It speaks when none is answered for a while, then ever less often."""

    def __init__(self, place: str) -> None:
        self.last_failure = ""
        self._place = place
        self._requests = 0
        self._since = self._patience = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        self._requests += 1
        if self._timer is None:
            self._restart()
            self._look()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._requests -= 1
        if kind is None:
            self._restart()
        if self._timer and not self._requests:
            self._timer.cancel()
            self._timer = None

    def _restart(self) -> None:
        self._since, self._patience, self.last_failure = asyncio.get_running_loop().time(), QUIET_SECONDS, ""

    def _look(self) -> None:
        if (quiet := asyncio.get_running_loop().time() - self._since) >= self._patience:
            self._patience *= 3
            cause = (
                f"trying again, as {self.last_failure}" if self.last_failure else "it may be busy, or stuck"
            )
            note(
                f"Waiting for {self._place}: no reply for {quiet:.0f} s, {self._requests} under way; {cause}."
            )
        self._timer = asyncio.get_running_loop().call_later(QUIET_SECONDS / 6, self._look)
