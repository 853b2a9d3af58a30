"""Reading prompts, where a prompt that opens as an earlier one did reuses its keys and values."""

import os.path
from collections.abc import Hashable, Set
from dataclasses import dataclass

import torch
from torch import Tensor

from vlmcall.local.decoder import Decoder, KeysAndValues
from vlmcall.local.kernels import attend, attend_causally, merged
from vlmcall.local.prompts import Prompt
from vlmcall.local.vision import Vision

# A shorter start is copied into each reply's row, as sharing costs a kernel call for each prefix.
MIN_SHARED_TOKENS = 2048
# Prompts that go on for longer after their common start are read apart, which bounds what a row copies.
MAX_TOKENS_AFTER_SHARED = 4096


@dataclass(frozen=True, eq=False)
class Prefix:
    """The keys and values of a prompt that was read, which later prompts may open with."""

    tokens: list[int]
    states: KeysAndValues
    position_shift: int
    """Under M-RoPE an image takes fewer positions than tokens."""


@dataclass(frozen=True)
class Context:
    """What a reply attends to: the first `shared` tokens of a prefix, and then `own` tokens of its own."""

    prefix: Prefix | None
    shared: int
    own: int
    states: KeysAndValues
    position_shift: int


class _Reading:
    """Attention for one chunk after another. Room for all of them is taken at once, so none is moved."""

    def __init__(self, length: int, prefix: Prefix | None, shared: int, copied: int) -> None:
        self.states: KeysAndValues = []
        self.filled = copied
        self._length, self._shared = length, shared
        self._earlier = prefix.states if prefix else []

    def __call__(self, layer: int, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        if layer == len(self.states):
            shape = (*keys.shape[:2], self._length, keys.shape[3])
            self.states.append((keys.new_empty(shape), values.new_empty(shape)))
            if self.filled:
                for buffer, earlier in zip(self.states[layer], self._earlier[layer], strict=True):
                    buffer[:, :, : self.filled] = earlier[:, :, : self.filled]
        for buffer, new in zip(self.states[layer], (keys, values), strict=True):
            buffer[:, :, self.filled : self.filled + new.shape[2]] = new
        result = attend_causally(query, keys, values, scale)
        for states, count in ((self._earlier, self._shared), (self.states, self.filled)):
            if count:
                keys, values = (each[:, :, :count] for each in states[layer])
                result = merged(result, attend(query, keys, values, scale))
        return result.out


class Prefiller:
    def __init__(self, decoder: Decoder, vision: Vision) -> None:
        self._decoder, self._vision = decoder, vision
        self._recent: dict[Hashable, Prefix] = {}  # the least recently used first

    def reusable(self, prompt: Prompt) -> tuple[Prefix | None, int]:
        """The prefix that `prompt` can start from, and how many of its tokens."""
        if prefix := self._recent.get(prompt.key):
            # The last token is always read, for its logits.
            known = len(os.path.commonprefix([prefix.tokens, prompt.tokens[:-1]]))  # noqa: RUF071
            rest = max(len(prompt.tokens), len(prefix.tokens)) - known
            if known >= max(prompt.head, 1) and rest <= MAX_TOKENS_AFTER_SHARED:
                return prefix, known
        return None, 0

    def forget(self, in_use: Set[Prefix], idle_tokens: int) -> None:
        """Keep the prefixes `in_use`, and of the others the latest that fit in `idle_tokens`."""
        for key, prefix in reversed(list(self._recent.items())):
            if prefix not in in_use:
                idle_tokens -= len(prefix.tokens)
                if idle_tokens < 0:
                    del self._recent[key]

    def read(self, prompt: Prompt) -> tuple[Context, Tensor]:
        """The context after the prompt, and the logits of the reply's first token."""
        prefix, known = self.reusable(prompt)
        length, shared = len(prompt.tokens), known if known >= MIN_SHARED_TOKENS else 0
        if prefix:
            positions = torch.arange(length)[None] + prefix.position_shift
        else:
            positions = self._vision.positions(prompt.tokens, prompt.pictures)
        shift = int(positions.max()) + 1 - length
        reading = _Reading(length - shared, prefix, shared, copied=known - shared)
        for chunk, pictures in prompt.chunks(known):
            images = self._vision.model_inputs(pictures) if pictures else {}
            logits = self._decoder.logits([prompt.tokens[chunk]], positions[..., chunk], reading, **images)
            reading.filled += chunk.stop - chunk.start
        if prefix and shared:
            context = Context(prefix, shared, length - shared, reading.states, shift)
        else:
            prefix = Prefix(prompt.tokens, reading.states, shift)
            context = Context(prefix, length, 0, [], shift)
        self._recent.pop(prompt.key, None)
        self._recent[prompt.key] = prefix
        return context, logits[0]
