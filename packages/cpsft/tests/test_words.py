"""Encoding a word at a time gives the tokenizer's own ids, whatever its kind."""

import functools
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, pre_tokenizers, trainers
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX

from cpsft.words import Encoder

PIECES = [*"ab1.'s/é漢\n\t\x1c\xa0\u0301", "the", "2024", "<|x|>", " ", " ", " ", " ", "  "]


def split_then_bytes(pattern):
    bytes_only = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), bytes_only])


GPT2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
# Whether words may be encoded alone, the pre-tokenizer, the normalizer and an added token.
KINDS = {
    "GPT-2": (True, GPT2, None, "<|x|>"),
    "Qwen": (True, split_then_bytes(PRETOKENIZE_REGEX), normalizers.NFC(), "<|x|>"),
    "leading space": (True, pre_tokenizers.ByteLevel(add_prefix_space=True), None, "<|x|>"),
    "Llama 2": (False, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), None, "<|x|>"),
    "tokens across words": (False, split_then_bytes(r"[\p{L} ]+|."), None, "<|x|>"),
    "prepending normalizer": (False, GPT2, normalizers.Prepend("a"), "<|x|>"),
    "token that strips": (False, GPT2, None, AddedToken("<|x|>", rstrip=True)),
    "token with a space": (False, GPT2, None, "a b"),
}


@functools.cache
def trained(kind):
    backend = Tokenizer(models.BPE())
    _, backend.pre_tokenizer, backend.normalizer, added = KINDS[kind]
    texts = ["".join(Random(seed).choices(PIECES, k=200)) for seed in range(50)]
    backend.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=600, show_progress=False))
    backend.add_special_tokens([added])
    return backend, Encoder(backend)


@pytest.mark.parametrize("kind", KINDS)
@given(seed=st.integers(0, 2**32))
def test_ids_are_the_tokenizers_own(kind, seed):
    backend, encoder = trained(kind)
    text = "".join(Random(seed).choices(PIECES, k=150))
    assert encoder.by_words == KINDS[kind][0]
    assert encoder.encode([text]) == backend.encode(text, add_special_tokens=False).ids
