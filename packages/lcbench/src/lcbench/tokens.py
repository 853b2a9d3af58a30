"""Cutting long texts at a number of tokens, without tokenizing the part that is lost."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from runkit import UserError, one_line

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# A token near the edge of a slice may differ from the whole text's.
EDGE_TOKENS = 64


def load_tokenizer(name: str) -> Tokenizer:
    from tokenizers import Tokenizer

    local = Path(name).expanduser()
    try:
        if local.exists():
            tokenizer = Tokenizer.from_file(str(local / "tokenizer.json" if local.is_dir() else local))
        else:
            tokenizer = Tokenizer.from_pretrained(name)
    except Exception as error:  # the library raises nothing narrower
        raise UserError(
            f"long texts are cut by the tokenizer of '{name}', which cannot be loaded "
            f"({one_line(error, 80)}); name another model or a tokenizer.json with --tokenizer"
        ) from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer


def head(tokenizer: Tokenizer, text: str, count: int) -> str:
    """The text's first `count` tokens."""
    _, offsets = _offsets(tokenizer, text, count, from_end=False)
    return text[: offsets[count - 1][1]] if len(offsets) > count else text


def without_middle(tokenizer: Tokenizer, text: str, count: int) -> str:
    if len(head(tokenizer, text, count)) == len(text):
        return text
    piece, offsets = _offsets(tokenizer, text, count - count // 2, from_end=True)
    return head(tokenizer, text, count // 2) + piece[offsets[count // 2 - count][0] :]


def _offsets(
    tokenizer: Tokenizer, text: str, count: int, from_end: bool
) -> tuple[str, list[tuple[int, int]]]:
    size = 5 * (count + EDGE_TOKENS)
    while True:
        piece = text[-size:] if from_end else text[:size]
        # Unlike `encode`, this lets other threads run.
        offsets = tokenizer.encode_batch([piece], add_special_tokens=False)[0].offsets
        if len(offsets) > count + EDGE_TOKENS or size >= len(text):
            return piece, offsets
        size *= 2
