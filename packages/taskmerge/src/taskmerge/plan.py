"""Where each value of the output comes from."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from runkit import UserError
from taskmerge.inputs import Inputs, OpenVector
from taskmerge.names import MASK_VALUE, has_token_rows
from taskmerge.recipe import Recipe
from taskmerge.report import Accounts
from taskmerge.tensors import FLOATS, STORAGE, TORCH_NAMES, Tensor, same_values
from taskmerge.vocabulary import read_tokens

_SAME_LAYOUT = "the layouts differ, so save both models with one version of transformers"


@dataclass(frozen=True)
class Term:
    """One vector's part in one tensor."""

    vector: int
    tuned: Tensor
    origin: Tensor
    pattern_weight: float | None

    def weight(self, weights: tuple[float, ...]) -> float:
        return weights[self.vector] if self.pattern_weight is None else self.pattern_weight


@dataclass(frozen=True)
class Span:
    """A range of flat values that are `base` plus the terms."""

    start: int
    stop: int
    base: Tensor
    terms: tuple[Term, ...] = ()


@dataclass(frozen=True)
class PlannedTensor:
    name: str
    dtype: str
    shape: tuple[int, ...]
    spans: list[Span]
    shard: str
    noise_key: str  # tied tensors share it, so that stochastic rounding leaves them equal
    is_buffer: bool  # its bytes are copied, not read as numbers

    @property
    def size(self) -> int:
        return self.spans[-1].stop

    @property
    def nbytes(self) -> int:
        return self.size * STORAGE[self.dtype].itemsize


@dataclass(frozen=True)
class Plan:
    tensors: list[PlannedTensor]
    grower: OpenVector | None
    """The vector whose new rows and tokenizer are kept."""


def make_plan(recipe: Recipe, inputs: Inputs, accounts: Accounts, *, headers_only: bool) -> Plan:
    _refuse_idle_patterns(inputs, accounts)
    grower = _grower(recipe, inputs)
    dtypes = {name: dtype for dtype, name in TORCH_NAMES.items()}
    shards = _shard_names(inputs)
    planned = []
    for name, base in inputs.base.tensors.items():
        key = accounts.tied.get(name, name)
        terms = tuple(_terms(name, key, inputs))
        shape = base.shape
        is_mask = bool(MASK_VALUE.search(name))
        is_buffer = is_mask or base.dtype not in FLOATS
        if is_buffer:
            _check_buffer(name, base, () if is_mask else terms, headers_only=headers_only)
            spans = [Span(0, base.size, base)]
        elif _has_token_rows(name, inputs):
            spans = _token_spans(name, terms, inputs, grower)
            shape = (spans[-1].stop // base.row_size, *base.shape[1:])
        else:
            for term in terms:
                _check_shapes(name, base, term)
                if not headers_only:
                    _refuse_transposed(name, base, term)
            spans = [Span(0, base.size, base, terms)]
        (accounts.merged if any(span.terms for span in spans) else accounts.copied).append(name)
        dtype = base.dtype if is_buffer else dtypes.get(recipe.dtype, base.dtype)
        planned.append(PlannedTensor(name, dtype, shape, spans, shards[base.file.name], key, is_buffer))
    return Plan(planned, grower)


def _shard_names(inputs: Inputs) -> dict[str, str]:
    files = sorted({tensor.file.name for tensor in inputs.base.tensors.values()})
    if len(files) == 1:
        return {files[0]: "model.safetensors"}
    return {file: f"model-{n:05}-of-{len(files):05}.safetensors" for n, file in enumerate(files, 1)}


def _terms(name: str, key: str, inputs: Inputs) -> Iterator[Term]:
    for index, vector in enumerate(inputs.vectors):
        tuned, origin = vector.tuned.tensors.get(name), vector.origin.tensors.get(name)
        weight = vector.settings.pattern_weight(key)
        if tuned and origin and tuned != origin and weight != 0:
            yield Term(index, tuned, origin, weight)


def _refuse_idle_patterns(inputs: Inputs, accounts: Accounts) -> None:
    names = [*(name for name in inputs.base.tensors if name not in accounts.tied), *accounts.left_out]
    for vector in inputs.vectors:
        for glob in vector.settings.patterns:
            if not any(fnmatchcase(name, glob) for name in names):
                examples = list({name.split(".")[:2][-1]: name for name in names}.values())[:4]
                raise UserError(
                    f"pattern '{glob}' matches no tensor; it has to match a whole name in the base, "
                    f"such as {', '.join(examples)}, with * for any text"
                )


def _check_buffer(name: str, base: Tensor, terms: tuple[Term, ...], *, headers_only: bool) -> None:
    for term in terms:
        _check_shapes(name, base, term)
        if not headers_only and not same_values(term.tuned, term.origin):
            raise UserError(
                f"tensor '{name}' ({base.dtype}) differs between {term.origin.file} and {term.tuned.file}, "
                "and only bf16, fp16 and fp32 are merged; a pattern with weight 0 keeps the base's"
            )


def _check_shapes(name: str, base: Tensor, term: Term, *, first_axis: int = 0) -> None:
    for other in (term.tuned, term.origin):
        if other.shape[first_axis:] != base.shape[first_axis:] or len(other.shape) != len(base.shape):
            is_reordered = sorted(other.shape) == sorted(base.shape)
            raise UserError(
                f"tensor '{name}' has shape {list(base.shape)} in {base.file} but {list(other.shape)} in "
                f"{other.file}; {_SAME_LAYOUT if is_reordered else 'give models of one architecture'}"
            )
        if other.dtype != base.dtype and not {other.dtype, base.dtype} <= FLOATS.keys():
            raise UserError(
                f"tensor '{name}' is {base.dtype} in {base.file} but {other.dtype} in {other.file}; "
                "save both models in bf16, fp16 or fp32"
            )


def _refuse_transposed(name: str, base: Tensor, term: Term) -> None:
    """Versions store fused experts either way round, and a square shape does not show which."""
    if len(base.shape) != 3 or base.shape[1] != base.shape[2] or not base.size:
        return
    width, side = base.shape[2], min(base.shape[2], 64)
    ours, *others = (
        tensor.floats(0, side * width).reshape(side, width)[:, :side]
        for tensor in (base, term.tuned, term.origin)
    )
    for tensor, corner in zip((term.tuned, term.origin), others, strict=True):
        if 2 * np.abs(corner.T - ours).sum() < np.abs(corner - ours).sum():
            raise UserError(f"tensor '{name}' is transposed in {tensor.file}; {_SAME_LAYOUT}")


def _has_token_rows(name: str, inputs: Inputs) -> bool:
    shape, sizes = inputs.base.tensors[name].shape, inputs.base.setting("vocab_size")
    return bool(shape) and has_token_rows(name) and (not sizes or shape[0] in sizes)


def _grower(recipe: Recipe, inputs: Inputs) -> OpenVector | None:
    growth = []
    names = [name for name in inputs.base.tensors if _has_token_rows(name, inputs)]
    for vector in inputs.vectors:
        changes = [f"the new token {token!r}" for token in list(vector.new_tokens.values())[:1]]
        for name in names:
            base, tuned = inputs.base.tensors[name], vector.tuned.tensors.get(name)
            if tuned and tuned.shape[1:] == base.shape[1:] and tuned.shape > base.shape:
                changes.append(f"{tuned.shape[0]} rows in '{name}' where the base has {base.shape[0]}")
        if changes:
            growth.append((vector, f"{vector.tuned.name} has {' and '.join(changes[:2])}"))
    if not growth:
        return None
    if len(growth) > 1:
        raise UserError(f"{growth[0][1]}, and {growth[1][1]}; add one grown vocabulary at a time")
    vector, description = growth[0]
    if not recipe.keep_new_rows:
        raise UserError(
            f"the vocabulary grew: {description}; pass --keep-new-rows (keep_new_rows in a recipe) "
            "to take its new rows and its tokenizer"
        )
    if recipe.files_from == "base":
        raise UserError(f"{description}, so the base's tokenizer does not fit; leave out --files-from")
    return vector


def _token_spans(name: str, terms: tuple[Term, ...], inputs: Inputs, grower: OpenVector | None) -> list[Span]:
    """A new token's row is taken whole, since the base has nothing trained there to move from."""
    base = inputs.base.tensors[name]
    rows, width = base.shape[0], base.row_size
    for term in terms:
        _check_shapes(name, base, term, first_axis=1)
    reach = {term: min(term.tuned.shape[0], term.origin.shape[0], rows) for term in terms}
    for term, shared in reach.items():
        vector = inputs.vectors[term.vector]
        # Rows beyond the last token are padding, which resizing often drops.
        if shared < rows and shared < (read_tokens(vector.origin.folder).count or rows):
            _check_shapes(name, base, term)
    grown = grower.tuned.tensors.get(name, base) if grower else base
    if grown.shape[1:] != base.shape[1:]:
        grown = base
    new = {row for row in grower.new_tokens if row < rows} if grower else set()
    if grower and grown is not base and max(grower.new_tokens, default=-1) >= grown.shape[0]:
        raise UserError(
            f"{grower.tuned.name} has more tokens than the {grown.shape[0]} rows of '{name}'; "
            "resize its embeddings before training"
        )
    edges = {0, rows, max(rows, grown.shape[0]), *reach.values()} | (new ^ {row + 1 for row in new})
    return [
        Span(top * width, bottom * width, grown)
        if top >= rows or top in new
        else Span(top * width, bottom * width, base, tuple(term for term in terms if top < reach[term]))
        for top, bottom in itertools.pairwise(sorted(edges))
    ]
