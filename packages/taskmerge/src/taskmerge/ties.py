"""Tied embeddings: models that store one matrix once, twice, or as two that have grown apart."""

from collections.abc import Sequence

from taskmerge.checkpoint import Checkpoint
from taskmerge.names import EMBEDDING
from taskmerge.report import Accounts
from taskmerge.tensors import same_values


def resolve_ties(models: Sequence[Checkpoint], accounts: Accounts, *, headers_only: bool) -> bool:
    """Give the base, `models[0]`, and the others the same tensors. Say whether the output must be untied."""
    base = models[0]
    head = next(filter(None, (model.head_name for model in models)), None)
    _restore_embeddings(models)
    embedding = base.embedding_name
    if not head or not embedding:
        return False

    def is_tied(model: Checkpoint) -> bool:
        if head not in model.tensors or embedding not in model.tensors or headers_only:
            return True
        return same_values(model.tensors[head], model.tensors[embedding])

    # A config that is silent about tying is believed only as far as the base's weights agree.
    base_is_tied = base.may_be_tied and is_tied(base)
    base_stores_head = head in base.tensors
    for model in models:
        says_tied = any(model.setting("tie_word_embeddings")) or (model.may_be_tied and base_is_tied)
        if head in model.tensors:
            continue
        if other_name := model.head_name:
            model.tensors[head] = model.tensors.pop(other_name)
        elif says_tied and embedding in model.tensors:
            model.tensors[head] = model.tensors[embedding]
    if not base.may_be_tied:
        return False
    if not base_is_tied or not all(map(is_tied, models[1:])):
        accounts.notes.append(f"'{head}' differs from '{embedding}', so the output is untied")
        return True
    if headers_only and any(model.tensors.get(head) != model.tensors.get(embedding) for model in models):
        accounts.notes.append(f"'{head}' will be untied if it differs from '{embedding}'")
    accounts.tied[head] = embedding
    if not base_stores_head:
        for model in models:
            model.tensors.pop(head, None)
    return False


def _restore_embeddings(models: Sequence[Checkpoint]) -> None:
    """Some savers keep only the output layer, or only the `shared` matrix of an encoder and a decoder."""
    names = dict.fromkeys(name for model in models for name in model.tensors if EMBEDDING.search(name))
    shared = next((name for name in names if name.endswith("shared.weight")), None)
    for model in models:
        stand_in = shared or (model.head_name if model.may_be_tied and len(names) == 1 else None)
        if stand_in and stand_in in model.tensors:
            for name in names:
                model.tensors.setdefault(name, model.tensors[stand_in])
