"""Each image's tokens and vision-tower features, computed once however many prompts show it."""

from dataclasses import dataclass
from typing import Any

import torch
from cachetools import LRUCache

from runkit import one_line
from vlmcall.errors import RequestRefused
from vlmcall.local.loading import LoadedModel, pixels_of
from vlmcall.messages import Image

FEATURE_CACHE_BYTES = 2 * 2**30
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
        self._layouts: LRUCache[tuple[str, str], Layout] = LRUCache(4096)
        self._features: LRUCache[tuple[str, str], Any] = LRUCache(FEATURE_CACHE_BYTES, _bytes_of)

    def layout(self, picture: Picture) -> Layout:
        if picture.key not in self._layouts:
            inputs = self._processed(picture)
            self._layouts[picture.key] = Layout(inputs["input_ids"][0].tolist(), inputs.get("image_grid_thw"))
        return self._layouts[picture.key]

    def model_inputs(self, pictures: list[Picture], input_ids: torch.Tensor) -> dict[str, Any]:
        outputs = [self._encoded(picture) for picture in pictures]
        features = [part for output in outputs for part in output.pooler_output]
        is_stacked = isinstance(outputs[0].pooler_output, torch.Tensor)
        joined = type(outputs[0])(pooler_output=torch.stack(features) if is_stacked else features)
        if "deepstack_features" in outputs[0]:
            levels = zip(*(output.deepstack_features for output in outputs), strict=True)
            joined.deepstack_features = [[part for parts in level for part in parts] for level in levels]
        inputs: dict[str, Any] = {"mm_encoder_outputs": {"image": joined}}
        if grids := [grid for picture in pictures if (grid := self.layout(picture).grid) is not None]:
            inputs["image_grid_thw"] = torch.cat(grids).to(input_ids.device)
            inputs["mm_token_type_ids"] = (input_ids == self._loaded.model.config.image_token_id).int()
        return inputs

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
        inputs = self._processed(picture).to(model.device, model.dtype)
        pixels = {name: value for name, value in inputs.items() if name not in _TEXT_INPUTS}
        output = model.model.get_image_features(**pixels, return_dict=True)
        # The tower's last hidden state is far larger than the features, and no longer needed.
        kept = {name: output[name] for name in ("pooler_output", "deepstack_features") if name in output}
        features = type(output)(**kept)
        if _bytes_of(features) <= FEATURE_CACHE_BYTES:
            self._features[picture.key] = features
        return features


def _bytes_of(features: Any) -> int:
    copies = 1 + len(features.get("deepstack_features", ()))
    return copies * sum(int(part.nbytes) for part in features.pooler_output)
