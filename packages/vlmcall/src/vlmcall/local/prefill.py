"""Reading prompts, where a prompt that opens with the pages of an earlier one reuses its keys and values."""

import os.path
from dataclasses import dataclass
from typing import Any

import torch
from cachetools import LRUCache
from transformers import DynamicCache

from vlmcall.errors import ModelError
from vlmcall.local.loading import LoadedModel
from vlmcall.local.vision import Picture, Vision
from vlmcall.messages import Request

# For each layer, keys and values of shape (1, heads, tokens, head size).
KeysAndValues = list[tuple[torch.Tensor, torch.Tensor]]

# Families whose images are encoded each on its own, and whose decoding is tested against `generate`.
SHARING_FAMILIES = ("idefics3", "internvl", "mistral3", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe")
SHARING_TEXT_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe")
# Tokens read after a shared start need a full mask, which for many costs more than reading afresh.
MAX_TOKENS_AFTER_SHARED = 4096


def can_share(loaded: LoadedModel) -> bool:
    is_known = loaded.model.config.model_type in SHARING_FAMILIES + SHARING_TEXT_FAMILIES
    return is_known and not getattr(loaded.text_config, "sliding_window", None)


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    pictures: list[Picture]
    head: int
    """How many tokens there are up to the end of the last image."""


@dataclass(frozen=True)
class Context:
    """What the model holds after reading some tokens."""

    states: KeysAndValues
    position_shift: int
    """Under M-RoPE an image takes fewer positions than tokens."""

    def __len__(self) -> int:
        return self.states[0][0].shape[-2]


class Prefiller:
    def __init__(self, loaded: LoadedModel, cached_tokens: int) -> None:
        self._loaded = loaded
        self._vision = Vision(loaded)
        # A prompt longer than the whole cache still gets it, alone: long documents gain the most.
        self._recent: LRUCache[Any, tuple[list[int], Context]] = LRUCache(
            cached_tokens, lambda entry: min(len(entry[0]), cached_tokens)
        )

    def prompt_of(self, request: Request) -> Prompt:
        tokens = self._loaded.tokens_of(request)
        if not (images := request.images):
            return Prompt(tokens, [], 0)
        options = self._loaded.image_options(images)
        pictures = [Picture(image, options) for image in images]
        placeholder = self._loaded.tokenizer.convert_tokens_to_ids(str(self._loaded.processor.image_token))
        places = [index for index, token in enumerate(tokens) if token == placeholder]
        if len(places) != len(pictures):
            name = self._loaded.checkpoint.name
            raise ModelError(f"the chat template of '{name}' shows {len(places)} of {len(pictures)} images")
        head: list[int] = []
        for start, place, picture in zip([-1, *places], places, pictures, strict=False):
            head += tokens[start + 1 : place] + self._vision.layout(picture).tokens
        return Prompt(head + tokens[places[-1] + 1 :], pictures, len(head))

    def read(self, prompt: Prompt) -> tuple[Context, torch.Tensor]:
        """The context after the prompt, and the logits of the reply's first token."""
        model = self._loaded.model
        key = (tuple(prompt.tokens[: prompt.head]), tuple(picture.key for picture in prompt.pictures))
        cache, known, shift = DynamicCache(), 0, 0
        if key in self._recent:
            earlier, context = self._recent[key]
            # The last token is always read, for its logits.
            shared = len(os.path.commonprefix([earlier, prompt.tokens[:-1]]))  # noqa: RUF071
            if shared >= max(prompt.head, len(prompt.tokens) - MAX_TOKENS_AFTER_SHARED, 1):
                known, shift = shared, context.position_shift
                for layer, (keys, values) in enumerate(context.states):
                    cache.update(keys[:, :, :known], values[:, :, :known], layer)

        input_ids = torch.tensor([prompt.tokens[known:]], device=model.device)
        reads_images = bool(prompt.pictures) and not known
        if reads_images:
            inputs = self._vision.model_inputs(prompt.pictures, input_ids)
        else:
            inputs = {
                "position_ids": torch.arange(known, len(prompt.tokens), device=model.device)[None] + shift
            }
        logits = model(input_ids=input_ids, cache=cache, use_cache=True, logits_to_keep=1, **inputs).logits
        if reads_images and "image_grid_thw" in inputs:
            shift = int(model.model.rope_deltas)
        context = Context([(layer.keys, layer.values) for layer in cache.layers], shift)
        self._recent[key] = (prompt.tokens, context)
        return context, logits[0, -1]
