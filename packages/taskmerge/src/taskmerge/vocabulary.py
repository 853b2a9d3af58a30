"""Whether two models mean the same token by each row of their embeddings."""

import filecmp
from dataclasses import dataclass
from pathlib import Path

from runkit import UserError
from taskmerge.checkpoint import Checkpoint, read_object

_FILES = ["tokenizer.json", "vocab.json", "added_tokens.json", "tokenizer_config.json"]


@dataclass(frozen=True)
class Tokens:
    ordinary: dict[int, str]
    added: dict[int, str]

    def get(self, token_id: int) -> str | None:
        return self.added.get(token_id, self.ordinary.get(token_id))

    @property
    def count(self) -> int:
        return max([-1, *self.ordinary, *self.added]) + 1


def read_tokens(folder: Path) -> Tokens:
    tokenizer = read_object(folder / "tokenizer.json")
    try:
        vocab = tokenizer["model"]["vocab"] if tokenizer else read_object(folder / "vocab.json")
        if isinstance(vocab, list):  # Unigram: a token and its score, in the order of ids
            vocab = {token: token_id for token_id, (token, _) in enumerate(vocab)}
        listed = read_object(folder / "tokenizer_config.json").get("added_tokens_decoder", {})
        added = {int(i): token for token, i in read_object(folder / "added_tokens.json").items()}
        added |= {token["id"]: token["content"] for token in tokenizer.get("added_tokens", [])}
        added |= {int(token_id): token["content"] for token_id, token in listed.items()}
        return Tokens({int(token_id): token for token, token_id in vocab.items()}, added)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"the tokenizer in {folder} is damaged ({error!r}); copy it again") from error


def new_tokens(base: Checkpoint, tuned: Checkpoint, origin: Checkpoint) -> dict[int, str]:
    """The tokens that training added. Ids that mean different things in two models are an error."""
    added = _tokens_beyond(base, tuned)
    if origin is not base:
        inherited = _tokens_beyond(base, origin)
        added = {token_id: token for token_id, token in added.items() if inherited.get(token_id) != token}
    return added


def _tokens_beyond(base: Checkpoint, other: Checkpoint) -> dict[int, str]:
    files, other_files = ([f for f in _FILES if (side.folder / f).exists()] for side in (base, other))
    if not files or not other_files:
        return {}
    if files == other_files == filecmp.cmpfiles(base.folder, other.folder, files, shallow=False)[0]:
        return {}
    ours, theirs = read_tokens(base.folder), read_tokens(other.folder)
    # A SentencePiece file's vocabulary is not read, so only added tokens can be compared with it.
    compared = (theirs.ordinary if ours.ordinary else {}) | theirs.added
    changed = {token_id: token for token_id, token in compared.items() if ours.get(token_id) != token}
    ids = {token: token_id for token_id, token in (ours.ordinary | ours.added).items()} if changed else {}
    fix = "models with different tokenizers cannot be merged"
    for token_id, token in changed.items():
        if token in ids:
            raise UserError(
                f"token {token!r} has id {ids[token]} in {base.name} but {token_id} in {other.name}; {fix}"
            )
        # An added token may be a reserved one under a new name.
        if token_id in ours.ordinary and token_id not in ours.added:
            raise UserError(
                f"id {token_id} is {ours.get(token_id)!r} in {base.name} but {token!r} in {other.name}; {fix}"
            )
    return changed
