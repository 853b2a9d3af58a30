"""A transformers model, rearranged to take one rank's share of a pack and return its summed loss."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from cpsft import attention
from cpsft.config import Lora, Training
from cpsft.export import stored_parameters
from cpsft.families.base import Family
from cpsft.linear import replace_linears
from cpsft.loss import LossHead
from cpsft.offload import saving_on_host
from cpsft.shards import Shard
from cpsft.tower import Tower
from cpsft.world import Ring, exchange
from runkit import UserError


def load_weights(family: Family, folder: Path, dtype: torch.dtype | str) -> Any:
    if not any(folder.glob("*.safetensors")):
        raise UserError(f"the model in {folder} has no .safetensors weights; convert it with transformers")
    model, report = family.auto_class.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise UserError(f"the model in {folder} lacks the tensor {missing[0]}; download it again")
    return model


def adapter_config(root: Any, decoder: Any, lora: Lora) -> Any:
    """peft's settings for an adapter on each linear map of the language model, as named from `root`."""
    import peft

    linears = {part for part in decoder.modules() if isinstance(part, torch.nn.Linear)}
    names = [name for name, part in root.named_modules() if part in linears]
    return peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=names)


class PackedModel(torch.nn.Module):
    def __init__(
        self, family: Family, model: Any, training: Training, ring: Ring, *, recompute: bool
    ) -> None:
        super().__init__()
        self.stored = stored_parameters(model)
        self._family, self._ring = family, ring
        self.tower = Tower(family, model, trained=training.train_tower, cache_gb=training.feature_cache_gb)
        self.decoder = family.decoder_of(model)
        self.head = LossHead(model.lm_head.weight)
        self.decoder.config._attn_implementation = attention.NAME  # the tower keeps its own
        if training.lora:
            from peft import inject_adapter_in_model

            torch.manual_seed(training.seed)  # the same adapters on every rank
            inject_adapter_in_model(adapter_config(self.decoder, self.decoder, training.lora), self.decoder)
            self.head.requires_grad_(False)
        replace_linears(self)
        self.offloaded_layers = 0
        """With `recompute`, the inputs of this many of the first layers wait on the host."""
        places = {layer: index for index, layer in enumerate(self.decoder.layers)}
        for layer in self.modules() if recompute else ():
            if isinstance(layer, GradientCheckpointingLayer):
                layer.forward = partial(self._recomputed, layer.forward, places.get(layer, len(places)))

    def _recomputed(self, forward: Any, place: int, *inputs: Any, **options: Any) -> Any:
        with saving_on_host() if place < self.offloaded_layers else nullcontext():
            return checkpoint(forward, *inputs, use_reentrant=False, **options)

    def forward(self, shard: Shard) -> Tensor:
        embeddings = self.decoder.get_input_embeddings()(shard.tokens)
        # ZeRO-3 takes the gradient of a module's input as the sign that its backward pass has ended.
        nothing = embeddings.new_empty(0, self._family.feature_width, requires_grad=self.tower.trained)
        features = self.tower(shard.images, nothing)
        features = exchange(features[shard.outgoing], shard.sent, shard.received, self._ring)
        inputs = self._family.decoder_inputs(
            embeddings, shard.image_rows, features[shard.incoming_order], shard.positions
        )
        hidden = self.decoder(**inputs, use_cache=False, pack_attention=shard.attention).last_hidden_state
        if shard.attention.calls < len(self.decoder.layers):
            raise UserError(
                "the model did not use cpsft's attention, so packed examples would see each other; "
                "use a version of transformers that cpsft supports"
            )
        loss: Tensor = self.head(hidden[0, shard.label_rows], shard.labels)
        return loss
