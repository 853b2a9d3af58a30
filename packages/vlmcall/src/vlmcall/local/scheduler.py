"""Decides which waiting requests the model reads next, and keeps the batch full."""

import contextlib
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError

import torch

from runkit import UserError
from vlmcall.checkpoint import Checkpoint
from vlmcall.local.batch import Batch, Row
from vlmcall.local.generation import Generation, Grammars
from vlmcall.local.loading import LoadedModel
from vlmcall.local.plain import generate_alone
from vlmcall.local.prefill import Prefiller, can_share
from vlmcall.messages import Reply, Request
from vlmcall.spec import ModelSpec

Waiting = deque[tuple[Request, Future[Reply]]]

# A batch's worth of keys and values each: recent prompts, joining rows, the old and the new batch, and
# room for activations and the replies' growth.
BATCHES_IN_MEMORY = 5


class Scheduler:
    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec, waiting: Waiting) -> None:
        self._loaded = LoadedModel(checkpoint)
        self._grammars = Grammars(self._loaded)
        self._prefiller, self._batch_tokens = None, spec.batch_tokens
        if can_share(self._loaded):
            if (free := self._loaded.free_gpu_bytes()) is not None:
                fitting = free // (BATCHES_IN_MEMORY * self._loaded.bytes_per_token)
                self._batch_tokens = max(1, min(spec.batch_tokens, fitting))
            self._prefiller = Prefiller(self._loaded, self._batch_tokens)
        self._spec, self._waiting = spec, waiting
        self._batch: Batch | None = None
        self._joining: list[Row] = []
        self._is_full = False

    @torch.inference_mode()
    def work(self) -> bool:
        """Read one prompt or decode one step. False when there is nothing to do."""
        # Joining copies the whole batch, so requests join in groups.
        has_room = not self._batch or (
            not self._is_full and self._batch.active <= self._spec.batch_size * 0.75
        )
        if self._waiting and has_room and self._admit():
            return True
        if self._joining or (self._batch and self._batch.is_worn):
            rows = (self._batch.unfinished() if self._batch else []) + self._joining
            self._is_full = self._is_full and bool(self._joining)
            self._batch, self._joining = Batch(self._loaded.model, rows) if rows else None, []
        if self._batch:
            self._batch.step()
        return bool(self._batch or self._waiting)

    def _admit(self) -> bool:
        """Take the first waiting request, unless the batch has no room for it."""
        request, reply = self._waiting[0]
        with _failing_alone(reply):
            if reply.done():
                pass
            elif self._prefiller is None:
                generate_alone(request, self._loaded, self._grammars, reply)
            else:
                prompt = self._prefiller.prompt_of(request)
                self._is_full = not self._fits(len(prompt.tokens))
                if self._is_full:
                    return False
                generation = Generation(request, len(prompt.tokens), self._loaded, self._grammars, reply)
                context, logits = self._prefiller.read(prompt)
                generation.advance(logits)
                if not reply.done():
                    self._joining.append(Row(generation, context))
        self._waiting.popleft()
        return True

    def _fits(self, tokens: int) -> bool:
        rows = 1 + len(self._joining) + (self._batch.active if self._batch else 0)
        lengths = [
            tokens,
            self._batch.length if self._batch else 0,
            *(len(row.context) for row in self._joining),
        ]
        return rows == 1 or (rows <= self._spec.batch_size and rows * max(lengths) <= self._batch_tokens)


@contextlib.contextmanager
def _failing_alone(reply: Future[Reply]) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        with contextlib.suppress(InvalidStateError):  # the caller has stopped waiting
            reply.set_exception(error)
