"""The vision tower and its projector, and the reuse of their features while they are frozen."""

import threading
from typing import Any

import cachetools
import torch
from PIL import Image
from torch import Tensor

from cpsft.families.base import Family
from cpsft.images import View

ImageInput = dict[str, Tensor] | Tensor
"""An image's pixels, or its features from the cache."""


class FeatureCache:
    """Features in host memory, up to a size. Loader threads read it while training writes."""

    def __init__(self, gigabytes: float) -> None:
        self._features = cachetools.LRUCache[View, Tensor](gigabytes * 1e9, lambda rows: rows.nbytes)
        self._lock = threading.Lock()

    def get(self, view: View) -> Tensor | None:
        with self._lock:
            return self._features.get(view)

    def put(self, view: View, features: Tensor) -> None:
        if features.nbytes <= self._features.maxsize:
            features = features.cpu()
            with self._lock:
                self._features[view] = features


class Tower(torch.nn.Module):
    """Called once for each pack on every rank, whatever its images, so that ZeRO-3's collectives line up."""

    def __init__(self, family: Family, model: Any, *, trained: bool, cache_gb: float) -> None:
        super().__init__()
        self.parts = torch.nn.ModuleList(family.tower_of(model)).requires_grad_(trained)
        self.cache = FeatureCache(0 if trained else cache_gb)
        self._family, self.trained = family, trained and bool(family.tower)
        self._image_features = getattr(model.model, "get_image_features", None)
        self.flops = 0.0
        """Of the linear layers so far, with their backward pass. Attention is not counted."""
        self._encoding = False
        for part in self.parts.modules():
            if isinstance(part, torch.nn.Linear):
                part.register_forward_hook(self._count)

    def _count(self, linear: Any, inputs: object, output: Tensor) -> None:
        if self._encoding:  # and not recomputing
            self.flops += (6 if self.trained else 2) * linear.in_features * output.numel()

    def train(self, mode: bool = True) -> "Tower":
        return super().train(mode and self.trained)

    def forward(self, images: list[tuple[View, ImageInput]], nothing: Tensor) -> Tensor:
        """The images' features end to end. `nothing` has their width, type and device, and no rows."""
        features = [self._features(view, image, nothing.device) for view, image in images]
        if self.trained and not features:
            # No row of it is used, but the backward pass must visit the tower as on the other ranks.
            blank = self._family.pixels(Image.new("RGB", (64, 64)), self._family.canvas(64))
            features = [self._encode(blank, nothing.device)[:0]]
        return torch.cat([nothing, *features])

    def _features(self, view: View, image: ImageInput, device: torch.device) -> Tensor:
        if isinstance(image, Tensor):
            return image.to(device)
        # An earlier pack may have encoded it since this one was loaded.
        if (features := self.cache.get(view)) is None:
            self.cache.put(view, features := self._encode(image, device))
        return features.to(device)

    def _encode(self, pixels: dict[str, Tensor], device: torch.device) -> Tensor:
        assert self._image_features is not None
        with torch.set_grad_enabled(self.trained and torch.is_grad_enabled()):
            inputs = {name: value.to(device) for name, value in pixels.items()}
            self._encoding = True
            output = self._image_features(**inputs, return_dict=True)
            self._encoding = False
            return self._family.features(output)
