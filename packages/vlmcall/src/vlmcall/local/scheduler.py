"""Decides when the model reads the next request, keeps the batch full, and gives way when memory runs out."""

import gc

import torch

from runkit import UserError
from vlmcall.checkpoint import Checkpoint
from vlmcall.errors import TOO_LONG_FOR_MEMORY, TooLong
from vlmcall.local import batch, prefill
from vlmcall.local.batch import Batch, Row
from vlmcall.local.decoder import Decoder, can_share
from vlmcall.local.generation import Generation, Grammars
from vlmcall.local.jobs import Job, Queue, Waiting
from vlmcall.local.kernels import CudnnAttention
from vlmcall.local.loading import LoadedModel
from vlmcall.local.memory import Budget, is_out_of_memory
from vlmcall.local.plain import generate_alone
from vlmcall.local.prefill import Prefiller, Prefix
from vlmcall.local.prompts import Prompt, prompt_of
from vlmcall.local.vision import Vision
from vlmcall.spec import ModelSpec


class Scheduler:
    def __init__(self, checkpoint: Checkpoint, spec: ModelSpec, waiting: Waiting) -> None:
        self._loaded, self._spec = LoadedModel(checkpoint), spec
        self._grammars = Grammars(self._loaded)
        self._queue = Queue(waiting, spec.batch_size)
        self._shares = can_share(self._loaded)
        if self._shares:
            self._decoder, self._vision = Decoder(self._loaded), Vision(self._loaded)
            self._prefiller = Prefiller(self._decoder, self._vision)
            self._start_afresh()
        self._running: list[Job] = []
        self._joining: list[Row] = []
        self._batch: Batch | None = None
        self._blocked: Job | None = None

    def _start_afresh(self) -> None:
        """With empty caches, and with the memory that is free once they are gone."""
        self._vision.reset_features(0)
        self._prefiller.forget(set(), 0)
        _release_memory()
        self._budget = Budget.measure(self._loaded)
        self._vision.reset_features(self._budget.feature_bytes)

    @torch.inference_mode()
    def work(self) -> bool:
        """Read one prompt or decode one step. False when there is nothing to do."""
        self._running = [job for job in self._running if not job.reply.done()]
        if not self._running:
            self._batch, self._joining, self._blocked = None, [], None
        job = self._queue.first()
        # Joining copies the rows' own keys and values, so requests join in groups.
        has_room = not self._batch or len(self._batch.active) <= self._spec.batch_size * 0.75
        reading = job if has_room and job is not self._blocked else None
        if not reading and not self._running:
            return False
        try:
            with CudnnAttention.off():
                if reading:
                    self._admit(reading)
                else:
                    self._step()
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
        else:
            return True
        self._give_way(reading)  # out here, the failed call's tensors are gone
        return True

    def _admit(self, job: Job) -> None:
        try:
            if self._shares:
                self._read(job)
            else:
                generate_alone(job.request, self._loaded, self._grammars, job.reply)
        except (UserError, OSError) as error:
            job.fail(error)

    def _read(self, job: Job) -> None:
        prompt = job.prompt = job.prompt or prompt_of(job.request, self._loaded, self._vision)
        length = len(prompt.tokens)
        self._loaded.checkpoint.check_length(length, self._loaded.context_tokens)
        if not self._running and (not job.most_rows or length >= self._budget.tokens):
            self._start_afresh()
            if length >= self._budget.tokens:
                raise self._lack_of_memory(job)
        if not self._make_room(job, prompt):
            self._blocked = job
            return
        generation = Generation(job.request, length, self._loaded, self._grammars, job.reply)
        context, logits = self._prefiller.read(prompt)
        generation.advance(logits)
        self._queue.take(job)
        if not job.reply.done():
            self._running.append(job)
            self._joining.append(Row(generation, context))

    def _make_room(self, job: Job, prompt: Prompt) -> bool:
        """Forget prefixes until `job` fits beside the running ones. False if it has to wait for them."""
        prefix, known = self._prefiller.reusable(prompt)
        contexts = [row.context for row in self._joining]
        shared = batch.shared_lengths(contexts)
        held: set[Prefix] = {each for each, length in shared.items() if each and length}
        own = [context.shared + context.own - shared[context.prefix] for context in contexts]
        if self._batch:
            held |= self._batch.prefixes
            own.append(self._batch.length)
        new_prefix = 0
        if prefix and known >= prefill.MIN_SHARED_TOKENS:
            held.add(prefix)
            own.append(max(len(prompt.tokens), len(prefix.tokens)) - known)
        elif len(prompt.tokens) >= prefill.MIN_SHARED_TOKENS:
            new_prefix = len(prompt.tokens)
        else:
            own.append(len(prompt.tokens))
        prefixes = [new_prefix, *(len(each.tokens) for each in held)]
        rows = len(self._running) + 1
        padded = rows * max(own, default=0)
        # Rows are held once as they were read, and once in the batch.
        spare = self._budget.tokens - sum(prefixes) - 2 * padded - rows * batch.SPARE_TOKENS
        is_small = sum(prefixes) - max(prefixes) + padded <= self._spec.batch_tokens
        most_rows = min(each.most_rows for each in [job, *self._running])
        if rows > 1 and (rows > most_rows or spare < 0 or not is_small):
            return False
        self._prefiller.forget(held | {prefix} if prefix else held, min(spare, self._spec.batch_tokens))
        return True

    def _step(self) -> None:
        if self._joining or not self._batch or self._batch.is_worn:
            self._pack()
        if self._batch:
            self._batch.step()

    def _pack(self) -> None:
        rows = (self._batch.unfinished() if self._batch else []) + self._joining
        # The old batch goes first, so that the new one can take its place.
        self._batch, self._joining, self._blocked = None, [], None
        self._batch = Batch(self._decoder, rows) if rows else None

    def _give_way(self, reading: Job | None) -> None:
        """Try again with less: a prompt alone, a batch in halves. Only what had all the memory fails."""
        if self._shares:
            self._vision.reset_features(self._budget.feature_bytes)
            prefixes = (self._prefiller.reusable(job.prompt)[0] for job in self._running if job.prompt)
            self._prefiller.forget(set(filter(None, prefixes)), 0)
        stopped = [reading] if reading else self._running
        if not reading:
            # Their replies start again, and come out the same.
            self._queue.put_back(stopped)
            self._running, self._joining, self._batch = [], [], None
        for job in stopped:
            if not job.most_rows and not self._running:
                job.fail(self._lack_of_memory(job))
            job.most_rows = min(job.most_rows, len(stopped) // 2)
        _release_memory()

    def _lack_of_memory(self, job: Job) -> TooLong:
        name = self._loaded.checkpoint.name
        tokens = len(job.prompt.tokens) if job.prompt else None
        if tokens and tokens + job.request.sampling.max_tokens > self._budget.tokens:
            detail = (
                f"{tokens} tokens, and the memory beside '{name}' holds {self._budget.tokens} with the reply"
            )
            return TooLong(TOO_LONG_FOR_MEMORY, detail, tokens, self._budget.tokens)
        detail = f"'{name}' ran out of memory on this request alone; show it fewer or smaller images"
        return TooLong(TOO_LONG_FOR_MEMORY, detail, tokens)


def _release_memory() -> None:
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
