"""Each image's tokens and vision-tower features, computed once however many prompts show it."""

from dataclasses import dataclass
from typing import Any

import torch
from cachetools import LRUCache
from transformers import BatchFeature

from runkit import one_line
from vlmcall.errors import RequestRefused
from vlmcall.images import pixels_of, size_of
from vlmcall.local.loading import LoadedModel
from vlmcall.messages import Image

_TEXT_INPUTS = ("input_ids", "attention_mask", "mm_token_type_ids", "token_type_ids")


@dataclass(frozen=True)
class Picture:
    """An image as one prompt shows it."""

    image: Image
    options: dict[str, Any]

    @property
    def key(self) -> tuple[str, str]:
        return self.image.digest, repr(self.options)


@dataclass(frozen=True)
class Layout:
    tokens: list[int]
    """What the image's placeholder expands to."""
    grid: torch.Tensor | None
    """Qwen's patch grid, from which M-RoPE takes its positions."""


class Vision:
    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded
        self._inputs: LRUCache[tuple[str, str], Any] = LRUCache(8)
        self._sizes: LRUCache[str, tuple[int, int]] = LRUCache(16_384)
        self._layouts: LRUCache[tuple[tuple[int, int], str], Layout] = LRUCache(1024)
        self.reset_features(0)

    def reset_features(self, most_bytes: int) -> None:
        """Forget all features, and keep up to `most_bytes` of them from now on."""
        self._features: LRUCache[tuple[str, str], Any] = LRUCache(most_bytes, _bytes_of)

    def layout(self, picture: Picture) -> Layout:
        """It depends on the image's size alone, so one processed page gives a document's length."""
        digest, options = picture.key
        if digest not in self._sizes:
            self._sizes[digest] = size_of(picture.image)
        if (key := (self._sizes[digest], options)) not in self._layouts:
            inputs = self._processed(picture)
            self._layouts[key] = Layout(inputs["input_ids"][0].tolist(), inputs.get("image_grid_thw"))
        return self._layouts[key]

    def positions(self, tokens: list[int], pictures: list[Picture]) -> torch.Tensor:
        """Of a whole prompt: (1, tokens), or under M-RoPE (3, 1, tokens)."""
        if not (grids := [grid for picture in pictures if (grid := self.layout(picture).grid) is not None]):
            return torch.arange(len(tokens))[None]
        model, input_ids = self._loaded.model, torch.tensor([tokens])
        kinds = (input_ids == model.config.image_token_id).int()
        positions: torch.Tensor = model.model.get_rope_index(
            input_ids, mm_token_type_ids=kinds, image_grid_thw=torch.cat(grids)
        )[0]
        return positions

    def model_inputs(self, pictures: list[Picture]) -> dict[str, Any]:
        outputs = [self._encoded(picture) for picture in pictures]
        features = [part for output in outputs for part in output.pooler_output]
        is_stacked = isinstance(outputs[0].pooler_output, torch.Tensor)
        joined = type(outputs[0])(pooler_output=torch.stack(features) if is_stacked else features)
        if "deepstack_features" in outputs[0]:
            levels = zip(*(output.deepstack_features for output in outputs), strict=True)
            joined.deepstack_features = [[part for parts in level for part in parts] for level in levels]
        return {"mm_encoder_outputs": {"image": joined}}

    def _processed(self, picture: Picture) -> Any:
        if picture.key not in self._inputs:
            processor = self._loaded.processor
            try:
                self._inputs[picture.key] = processor(
                    text=[str(processor.image_token)],
                    images=[[pixels_of(picture.image)]],
                    add_special_tokens=False,
                    return_tensors="pt",
                    **picture.options,
                )
            except ValueError as error:
                raise RequestRefused("unreadable image", one_line(error)) from error
        return self._inputs[picture.key]

    def _encoded(self, picture: Picture) -> Any:
        if (known := self._features.get(picture.key)) is not None:
            return known
        model = self._loaded.model
        # `to` works in place, and the kept inputs must not fill the GPU.
        inputs = BatchFeature(dict(self._processed(picture))).to(model.device, model.dtype)
        pixels = {name: value for name, value in inputs.items() if name not in _TEXT_INPUTS}
        output = model.model.get_image_features(**pixels, return_dict=True)
        # The tower's last hidden state is far larger than the features, and no longer needed.
        kept = {name: output[name] for name in ("pooler_output", "deepstack_features") if name in output}
        features = type(output)(**kept)
        if _bytes_of(features) <= self._features.maxsize:
            self._features[picture.key] = features
        return features


def _bytes_of(features: Any) -> int:
    copies = 1 + len(features.get("deepstack_features", ()))
    return copies * sum(int(part.nbytes) for part in features.pooler_output)
