"""Read the inputs once and write every output, in pieces small enough to keep memory flat."""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import runkit
from taskmerge.checkpoint import INDEX, write_object
from taskmerge.kernels import Formula, Kernel
from taskmerge.plan import Plan, PlannedTensor, Span
from taskmerge.recipe import Recipe
from taskmerge.tensors import BLOCK, Array, StoredTensor, Tensor, widened, write_header

PIECE = 32 * BLOCK
MAX_THREADS = 8


@dataclass(frozen=True)
class _Output:
    weights: tuple[float, ...]
    tensors: dict[str, StoredTensor]


def write_weights(
    recipe: Recipe, plan: Plan, folders: dict[Path, tuple[float, ...]]
) -> list[list[float | None]]:
    """Return, for each folder and vector, the share of its update that survived rounding, if it has one."""
    outputs = [_Output(weights, _start_files(folder, plan)) for folder, weights in folders.items()]
    sums = np.zeros((len(outputs), len(recipe.vectors), 2))
    threads = min(runkit.usable_cores(), MAX_THREADS)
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
    return [[float(1 + error / length) if length else None for error, length in row] for row in sums]


def _start_files(folder: Path, plan: Plan) -> dict[str, StoredTensor]:
    shards: dict[str, dict[str, tuple[str, tuple[int, ...]]]] = defaultdict(dict)
    for tensor in plan.tensors:
        shards[tensor.shard][tensor.name] = (tensor.dtype, tensor.shape)
    if len(shards) > 1:
        index = {
            "metadata": {"total_size": sum(tensor.nbytes for tensor in plan.tensors)},
            "weight_map": {tensor.name: tensor.shard for tensor in plan.tensors},
        }
        write_object(folder / INDEX, index)
    return {t.name: t for shard, layout in shards.items() for t in write_header(folder / shard, layout)}


def _pieces(plan: Plan) -> Iterator[tuple[PlannedTensor, Span]]:
    for tensor in plan.tensors:
        for span in tensor.spans:
            for start in range(span.start, span.stop, PIECE):
                yield tensor, replace(span, start=start, stop=min(start + PIECE, span.stop))


def _write_piece(recipe: Recipe, tensor: PlannedTensor, piece: Span, outputs: list[_Output]) -> Array:
    """Return, for each output and vector, the update's dot products with the rounding error and itself."""
    sources = list(dict.fromkeys([piece.base, *(t for x in piece.terms for t in (x.tuned, x.origin))]))
    sums = np.zeros((len(outputs), len(recipe.vectors), 2))
    with ExitStack() as stack:
        writers = []
        for output, output_sums in zip(outputs, sums, strict=True):
            target = output.tensors[tensor.name]
            file = stack.enter_context(target.file.open("r+b"))
            file.seek(target.position(piece.start))
            writers.append((file, _blender(recipe, tensor, piece, sources, output.weights, output_sums)))
        readers = zip(*(source.blocks(piece.start, piece.stop) for source in sources), strict=True)
        for first, blocks in zip(range(piece.start, piece.stop, BLOCK), readers, strict=True):
            for file, blend in writers:
                file.write(blend(blocks, first).data)
    return sums


def _blender(
    recipe: Recipe,
    tensor: PlannedTensor,
    piece: Span,
    sources: list[Tensor],
    weights: tuple[float, ...],
    sums: Array,
) -> Callable[[tuple[Array, ...], int], Array]:
    """A function from blocks of the sources to one output's block, which also adds to `sums`."""
    if tensor.is_buffer:
        return lambda blocks, first: blocks[0].view(np.uint8)
    is_stochastic = recipe.rounding == "stochastic" and tensor.dtype != "F32"
    formula = Formula(
        sources=tuple(source.dtype for source in sources),
        terms=tuple((sources.index(term.tuned), sources.index(term.origin)) for term in piece.terms),
        weights=tuple(term.weight(weights) for term in piece.terms),
        dtype=tensor.dtype,
        noise_key=runkit.seeded(recipe.seed, tensor.noise_key).getrandbits(64) if is_stochastic else None,
    )
    kernel = Kernel(formula, capacity=min(BLOCK, piece.stop - piece.start))

    def blend(blocks: tuple[Array, ...], first: int) -> Array:
        out, is_finite, products = kernel.blend(blocks, first)
        if is_finite and math.isfinite(sum(products)):
            for index, (term, weight) in enumerate(zip(piece.terms, formula.weights, strict=True)):
                sums[term.vector, 0] += weight * products[2 * index]
                sums[term.vector, 1] += weight**2 * products[2 * index + 1]
            return out
        _refuse_non_finite(sources, blocks)
        if not is_finite:
            raise runkit.UserError(
                f"tensor '{tensor.name}' overflows {tensor.dtype}; use smaller weights or --dtype float32"
            )
        return out  # only the squares of huge values overflowed

    return blend


def _refuse_non_finite(sources: list[Tensor], blocks: tuple[Array, ...]) -> None:
    for source, block in zip(sources, blocks, strict=True):
        if not np.isfinite(widened(block)).all():
            raise runkit.UserError(
                f"tensor '{source.name}' in {source.file} holds NaN or infinity; "
                "use a checkpoint from before training diverged"
            )
