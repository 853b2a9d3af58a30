"""The requests that a model has yet to answer, in the order in which it should read them."""

import contextlib
from collections import deque
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass
from functools import cached_property

from vlmcall.local.prompts import Prompt
from vlmcall.messages import Reply, Request

# The engine appends to it from the event loop's thread.
Waiting = deque[tuple[Request, Future[Reply]]]


@dataclass(eq=False)
class Job:
    request: Request
    reply: Future[Reply]
    most_rows: int
    """In a batch with it. It falls when memory runs out; at 0, even the caches are emptied for it."""
    prompt: Prompt | None = None

    @cached_property
    def images(self) -> list[str]:
        return [image.digest for image in self.request.images]

    def fail(self, error: Exception) -> None:
        # A traceback would keep its frames' keys and values for as long as the caller keeps the error.
        error.__traceback__ = error.__cause__ = error.__context__ = None
        with contextlib.suppress(InvalidStateError):  # the caller has stopped waiting
            self.reply.set_exception(error)


class Queue:
    """First come, first served, but a document's questions follow each other, so that it is read once."""

    def __init__(self, waiting: Waiting, most_rows: int) -> None:
        self._waiting, self._most_rows = waiting, most_rows
        self._jobs: list[Job] = []
        self._last_images: list[str] = []

    def first(self) -> Job | None:
        while self._waiting:
            self._jobs.append(Job(*self._waiting.popleft(), self._most_rows))
        self._jobs = [job for job in self._jobs if not job.reply.done()]
        alike = (job for job in self._jobs if job.images and job.images == self._last_images)
        return next(alike, self._jobs[0] if self._jobs else None)

    def take(self, job: Job) -> None:
        self._jobs.remove(job)
        self._last_images = job.images

    def put_back(self, jobs: list[Job]) -> None:
        self._jobs[:0] = jobs
