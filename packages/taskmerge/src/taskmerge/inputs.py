"""A recipe's models, opened, with every tensor under the base's name for it."""

from dataclasses import dataclass, field, replace
from functools import cache

from runkit import UserError
from taskmerge.adapter import apply_adapter
from taskmerge.checkpoint import Checkpoint, open_checkpoint
from taskmerge.names import EMBEDDING, HEAD, STALE_BUFFER, match_names
from taskmerge.recipe import Recipe, Vector
from taskmerge.report import Accounts
from taskmerge.tensors import Tensor, same_values
from taskmerge.vocabulary import new_tokens


@dataclass(frozen=True)
class OpenVector:
    settings: Vector
    tuned: Checkpoint
    origin: Checkpoint
    new_tokens: dict[int, str]


@dataclass(frozen=True)
class Inputs:
    base: Checkpoint
    vectors: list[OpenVector]
    untied: bool
    tied_to: dict[str, str] = field(default_factory=dict)
    """Output layers that the base stores although they equal its embedding."""

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return [self.base, *(side for vector in self.vectors for side in (vector.tuned, vector.origin))]


def open_inputs(recipe: Recipe, accounts: Accounts, *, headers_only: bool) -> Inputs:
    @cache
    def opened(name: str) -> Checkpoint:
        return open_checkpoint(name, headers_only=headers_only)

    def full_model(name: str) -> Checkpoint:
        if opened(name).is_adapter:
            raise UserError(f"{name} is an adapter, not a full model; give it as the tuned model")
        return opened(name)

    base = full_model(recipe.base)
    vectors = []
    for settings in recipe.vectors:
        origin, tuned = full_model(settings.origin or recipe.base), opened(settings.tuned)
        tuned = apply_adapter(tuned, origin) if tuned.is_adapter else tuned
        added = new_tokens(base, tuned, origin)
        tuned, origin = (_renamed(side, base, accounts) for side in (tuned, origin))
        vectors.append(OpenVector(settings, tuned, origin, added))
    inputs = _resolve_ties(Inputs(base, vectors, untied=False), accounts, headers_only=headers_only)
    for vector in inputs.vectors:
        for side in (vector.tuned, vector.origin):
            _refuse_leftovers(side, inputs.base, vector.settings, accounts)
    return inputs


def _renamed(checkpoint: Checkpoint, base: Checkpoint, accounts: Accounts) -> Checkpoint:
    names = match_names(checkpoint.tensors, base.tensors)
    accounts.renamed |= {name: new for name, new in names.items() if name != new}
    return replace(checkpoint, tensors={names.get(name, name): t for name, t in checkpoint.tensors.items()})


def _resolve_ties(inputs: Inputs, accounts: Accounts, *, headers_only: bool) -> Inputs:
    """Give every model the same embeddings and output layers, tied only if they are equal in all."""
    embedding = inputs.base.tied_embedding()
    names = dict.fromkeys(
        name
        for checkpoint in inputs.checkpoints
        for name in checkpoint.tensors
        if HEAD.search(name) or EMBEDDING.search(name)
    )
    stand_ins = {checkpoint: checkpoint.tied_embedding() for checkpoint in inputs.checkpoints}
    untied, tied_to = False, {}
    for name in names:
        held: dict[Checkpoint, Tensor] = {}
        for checkpoint, stand_in in stand_ins.items():
            if tensor := checkpoint.tensors.get(name, stand_in):
                held[checkpoint] = tensor
        if embedding and name != embedding.name:
            pairs = [(tensor, side.tensors.get(embedding.name, tensor)) for side, tensor in held.items()]
            if headers_only and any(one != other for one, other in pairs):
                accounts.notes.append(f"'{name}' will be untied if it differs from '{embedding.name}'")
            if not headers_only and not all(same_values(*pair) for pair in pairs):
                untied = True
                accounts.notes.append(f"'{name}' differs from '{embedding.name}', so the output is untied")
            else:
                accounts.tied[name] = tied_to[name] = embedding.name
                if name not in inputs.base.tensors:
                    for checkpoint in held:
                        checkpoint.tensors.pop(name, None)
                    continue
        for checkpoint, tensor in held.items():
            checkpoint.tensors[name] = tensor
    return replace(inputs, untied=untied, tied_to=tied_to)


def _refuse_leftovers(other: Checkpoint, base: Checkpoint, vector: Vector, accounts: Accounts) -> None:
    def unexplained(names: list[str]) -> list[str]:
        return [name for name in names if not STALE_BUFFER.search(name) and vector.pattern_weight(name) != 0]

    only_there = [name for name in other.tensors if name not in base.tensors]
    extra = unexplained(only_there)
    missing = unexplained([name for name in base.tensors if name not in other.tensors])
    accounts.left_out.extend(name for name in only_there if name not in accounts.left_out)
    if not extra and not missing:
        return
    problems = [
        f"tensor '{names[0]}'{f' (and {len(names) - 1} more)' if names[1:] else ''} "
        f"is in {has.name} but not in {lacks.name}"
        for names, has, lacks in ((missing, base, other), (extra, other, base))
        if names
    ]
    if all(any(".experts." in name for name in names) for names in (missing, extra)):
        fix = "their experts are stored differently, so save both with one version of transformers"
    else:
        fix = "check that they are the same architecture, or give such tensors the weight 0 by a pattern"
    raise UserError(f"{', and '.join(problems)}; {fix}")
