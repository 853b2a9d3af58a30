"""Qwen3-VL: Qwen2.5-VL's layout, and DeepStack features that are added after the first layers."""

from typing import Any

import torch
from torch import Tensor

from cpsft.families.qwen2_5_vl import Qwen25VL


class Qwen3VL(Qwen25VL):
    @property
    def feature_width(self) -> int:
        return super().feature_width * (1 + len(self.config.vision_config.deepstack_visual_indexes))

    def features(self, output: Any) -> Tensor:
        # Side by side, so that they are cached and sent between ranks as one tensor.
        levels = [output.pooler_output, *output.deepstack_features]
        return torch.cat(
            [level if isinstance(level, Tensor) else torch.cat(level) for level in levels], dim=1
        )

    def decoder_inputs(
        self, embeddings: Tensor, rows: Tensor, features: Tensor, ids: Tensor
    ) -> dict[str, Any]:
        first, *deep = features.split(embeddings.shape[1], dim=1)
        is_image = embeddings.new_zeros(len(embeddings), dtype=torch.bool).index_fill(0, rows, True)
        return super().decoder_inputs(embeddings, rows, first, ids) | {
            "visual_pos_masks": is_image[None],
            "deepstack_visual_embeds": deep,
        }
