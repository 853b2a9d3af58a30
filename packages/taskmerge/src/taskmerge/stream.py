"""Read the inputs once and write every output, in pieces small enough to keep memory flat."""

import math
import os
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import runkit
from taskmerge import kernels
from taskmerge.checkpoint import INDEX
from taskmerge.plan import Plan, PlannedTensor, Span
from taskmerge.recipe import Recipe
from taskmerge.tensors import BLOCK, FLOATS, STORAGE, Array, StoredTensor, Tensor, widened, write_header

PIECE = 64 * BLOCK
MAX_THREADS = 8


@dataclass(frozen=True)
class _Output:
    weights: tuple[float, ...]
    tensors: dict[str, StoredTensor]


def write_weights(recipe: Recipe, plan: Plan, folders: dict[Path, tuple[float, ...]]) -> list[list[float]]:
    """Return, for each folder and vector, the share of the vector's update that survived rounding."""
    outputs = [_Output(weights, _start_files(folder, plan)) for folder, weights in folders.items()]
    sums = np.zeros((len(outputs), len(recipe.vectors), 2))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    threads = min(cores, MAX_THREADS)
    pending: deque[tuple[Future[Array], int]] = deque()
    with runkit.progress("merge", sum(tensor.size for tensor in plan.tensors), "param") as bar:
        bar.unit_scale = True

        def collect(until: int) -> None:
            while len(pending) > until:
                future, size = pending.popleft()
                np.add(sums, future.result(), out=sums)
                bar.update(size)

        # An adapter's products run on our threads; BLAS's own would fight them for the cores.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(threads) as pool:
            for tensor, piece in _pieces(plan):
                future = pool.submit(_write_piece, recipe, tensor, piece, outputs)
                pending.append((future, piece.stop - piece.start))
                collect(until=8 * threads)
            collect(until=0)
    return [[float(1 + error / length) if length else 1.0 for error, length in row] for row in sums]


def _start_files(folder: Path, plan: Plan) -> dict[str, StoredTensor]:
    shards: dict[str, dict[str, tuple[str, tuple[int, ...]]]] = defaultdict(dict)
    for tensor in plan.tensors:
        shards[tensor.shard][tensor.name] = (tensor.dtype, tensor.shape)
    if len(shards) > 1:
        index = {
            "metadata": {"total_size": sum(tensor.nbytes for tensor in plan.tensors)},
            "weight_map": {tensor.name: tensor.shard for tensor in plan.tensors},
        }
        runkit.write_json(folder / INDEX, index)
    return {t.name: t for shard, layout in shards.items() for t in write_header(folder / shard, layout)}


def _pieces(plan: Plan) -> Iterator[tuple[PlannedTensor, Span]]:
    for tensor in plan.tensors:
        for span in tensor.spans:
            for start in range(span.start, span.stop, PIECE):
                yield tensor, replace(span, start=start, stop=min(start + PIECE, span.stop))


def _write_piece(recipe: Recipe, tensor: PlannedTensor, piece: Span, outputs: list[_Output]) -> Array:
    sources = list(dict.fromkeys([piece.base, *(t for x in piece.terms for t in (x.tuned, x.origin))]))
    blender = _Blender(recipe, tensor, piece, sources)
    sums = np.zeros((len(outputs), len(recipe.vectors), 2))
    with ExitStack() as stack:
        files = []
        for output in outputs:
            target = output.tensors[tensor.name]
            files.append(stack.enter_context(target.file.open("r+b")))
            files[-1].seek(target.position(piece.start))
        readers = zip(*(source.blocks(piece.start, piece.stop) for source in sources), strict=True)
        for first, blocks in zip(range(piece.start, piece.stop, BLOCK), readers, strict=True):
            for output, file, output_sums in zip(outputs, files, sums, strict=True):
                file.write(blender.blend(blocks, first, output.weights, output_sums).data)
    return sums


class _Blender:
    """Turns blocks of one piece's sources into blocks of an output."""

    def __init__(self, recipe: Recipe, tensor: PlannedTensor, piece: Span, sources: list[Tensor]) -> None:
        self.tensor, self.sources = tensor, sources
        self.terms = [(term, sources.index(term.tuned), sources.index(term.origin)) for term in piece.terms]
        size = min(BLOCK, piece.stop - piece.start)
        self.totals = np.empty((2, size), np.float32)
        self.out = np.empty(size, STORAGE[tensor.dtype])
        self.noise = None
        if recipe.rounding == "stochastic" and tensor.dtype != "F32":
            self.noise = runkit.seeded(recipe.seed, tensor.noise_key).getrandbits(63)

    def blend(self, blocks: tuple[Array, ...], first: int, weights: tuple[float, ...], sums: Array) -> Array:
        if self.tensor.dtype not in FLOATS:
            return blocks[0].view(np.uint8)
        out = self.out[: len(blocks[0])]
        exact = self._sum(blocks, weights)
        if not kernels.round_nearest(out, exact):
            self._refuse_non_finite(blocks)
            raise runkit.UserError(
                f"tensor '{self.tensor.name}' overflows {self.tensor.dtype}; "
                "use smaller weights or --dtype float32"
            )
        if self.noise is not None:
            kernels.dither(out, exact, self.noise, first)
        for term, tuned, origin in self.terms:
            along, length = kernels.project(out, exact, blocks[tuned], blocks[origin])
            if math.isfinite(along + length):
                weight = term.weight(weights)
                sums[term.vector] += (weight * along, weight * weight * length)
            else:
                self._refuse_non_finite(blocks)
        return out

    def _sum(self, blocks: tuple[Array, ...], weights: tuple[float, ...]) -> Array:
        active = [(w, tuned, origin) for term, tuned, origin in self.terms if (w := term.weight(weights))]
        exact = blocks[0]
        for step, (weight, tuned, origin) in enumerate(active):
            if weight == 1 and len(active) == 1 and blocks[origin] is exact:
                return blocks[tuned]  # base + (tuned - base) is not always tuned in floating point
            # Two buffers in turn: a loop that writes over its own input is not vectorised.
            total = self.totals[step % 2, : len(exact)]
            kernels.add_vector(total, exact, blocks[tuned], blocks[origin], np.float32(weight))
            exact = total
        return exact

    def _refuse_non_finite(self, blocks: tuple[Array, ...]) -> None:
        for source, block in zip(self.sources, blocks, strict=True):
            if not np.isfinite(widened(block)).all():
                raise runkit.UserError(
                    f"tensor '{source.name}' in {source.file} holds NaN or infinity; "
                    "use a checkpoint from before training diverged"
                )
