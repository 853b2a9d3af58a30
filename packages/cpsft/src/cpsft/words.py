"""Text to token ids, a remembered word at a time: several times as fast as the tokenizer, with its result."""

import itertools
import re
from typing import Any

from tokenizers import normalizers

# A Unicode non-character. Put inside a control token's spelling, it marks a cut that keeps it plain text.
CUT = "\ufdd0"
_GAP = re.compile(r" (?<=[!-~\w] )")
_SHORT = 80
"""Characters enough for a word, a turn's header or a page's label."""
_MOST_KEPT = 2**18
_KINDS = ("the", "Of", "1", "2024", ".", "'s", "(", "é", "漢", "√", "\n", "\t", " ", "")


class _Known(dict[str, list[int]]):
    """The ids of `lead` followed by each text."""

    def __init__(self, backend: Any, lead: str) -> None:
        self._backend, self._lead = backend, lead

    def __missing__(self, text: str) -> list[int]:
        parts = self._backend.encode_batch_fast((self._lead + text).split(CUT), add_special_tokens=False)
        ids = [token for part in parts for token in part.ids]
        if len(text) < _SHORT and len(self) < _MOST_KEPT:
            self[text] = ids
        return ids


class Encoder:
    def __init__(self, backend: Any) -> None:
        self._pieces, self._words = _Known(backend, ""), _Known(backend, " ")
        self.by_words = _keeps_words_apart(backend)

    def encode(self, pieces: list[str]) -> list[int]:
        """The ids of the pieces, each encoded on its own, end to end."""
        ids: list[int] = []
        for piece in pieces:
            if len(piece) < _SHORT or not self.by_words:
                ids += self._pieces[piece]
            else:
                first, *rest = _GAP.split(piece)
                ids += self._pieces[first]
                ids += itertools.chain.from_iterable(map(self._words.__getitem__, rest))
        return ids


def _keeps_words_apart(backend: Any) -> bool:
    """Whether the tokenizer itself starts afresh at the space after a word."""
    if (
        backend.pre_tokenizer is None
        or not isinstance(backend.normalizer, normalizers.NFC | None)
        or any(" " in token.content or token.rstrip for token in backend.get_added_tokens_decoder().values())
    ):
        return False

    def split(*texts: str) -> list[str]:
        return [word for text in texts for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]

    probe = "".join(f"{left} {right}" for left, right in itertools.product(_KINDS, repeat=2))
    first, *rest = _GAP.split(probe)
    return split(probe) == split(first, *(f" {word}" for word in rest))
