"""A recipe's models, opened, with every tensor under the base's name for it."""

from dataclasses import dataclass, replace
from functools import cache

from runkit import UserError
from taskmerge.adapter import apply_adapter
from taskmerge.checkpoint import Checkpoint, open_checkpoint
from taskmerge.names import STALE_BUFFER, match_names
from taskmerge.recipe import Recipe, Vector
from taskmerge.report import Accounts
from taskmerge.ties import resolve_ties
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
    untied: bool = False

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
    untied = resolve_ties(Inputs(base, vectors).checkpoints, accounts, headers_only=headers_only)
    for vector in vectors:
        for side in (vector.tuned, vector.origin):
            _refuse_leftovers(side, base, vector.settings, accounts)
    inputs = Inputs(base, vectors, untied)
    unread = dict.fromkeys(path for model in inputs.checkpoints for path in model.unread_files())
    accounts.notes.extend(
        f"{path} is not among its model's weight files, so it is left out" for path in unread
    )
    return inputs


def _renamed(checkpoint: Checkpoint, base: Checkpoint, accounts: Accounts) -> Checkpoint:
    names = match_names(checkpoint.tensors, base.tensors)
    accounts.renamed |= {name: new for name, new in names.items() if name != new}
    return replace(checkpoint, tensors={names.get(name, name): t for name, t in checkpoint.tensors.items()})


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
