"""A peft LoRA adapter, seen as the fp32 model that merging it into its origin would give."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from runkit import UserError
from taskmerge.checkpoint import ADAPTER_CONFIG, Checkpoint, read_object
from taskmerge.names import HEAD, match_names
from taskmerge.tensors import BLOCK, Array, Tensor

_FACTOR = re.compile(r"(.+)\.lora_(A|B|embedding_A|embedding_B|magnitude_vector)(?:\.weight)?")
# These starts leave the origin's weights as they are. PiSSA, OLoRA, LoftQ and the like rewrite them.
_PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
_UNSUPPORTED = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "layer_replication",
    "lora_bias",
    "monteclora_config",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
)


@dataclass(frozen=True)
class AdaptedTensor(Tensor):
    """`frozen + scale * up @ down`, made a few rows at a time."""

    frozen: Tensor
    down: Tensor
    up: Tensor
    scale: float
    transposed: bool
    magnitude: Tensor | None  # DoRA's length for each row

    def blocks(self, start: int, stop: int) -> Iterator[Array]:
        down, up = (factor.floats().reshape(factor.shape[0], -1) for factor in (self.down, self.up))
        left, right = (down.T, up.T) if self.transposed else (up, down)
        width = self.row_size
        # Fresh arrays for each block would cost more in page faults than all the arithmetic.
        product, frozen = np.empty((2, BLOCK + 2 * width), np.float32)
        for first in range(start, stop, BLOCK):
            last = min(first + BLOCK, stop)
            top, bottom = first // width, math.ceil(last / width)
            with np.errstate(all="ignore"):  # the merge names any value that is not finite
                rows = product[: (bottom - top) * width].reshape(-1, width)
                np.matmul(left[top:bottom], right, out=rows)
                rows *= np.float32(self.scale)
                rows += self.frozen.floats(top * width, bottom * width, frozen).reshape(rows.shape)
                if self.magnitude:
                    rows *= (self.magnitude.floats(top, bottom) / np.linalg.norm(rows, axis=1))[:, None]
            yield rows.ravel()[first - top * width : last - top * width]


def apply_adapter(adapter: Checkpoint, origin: Checkpoint) -> Checkpoint:
    config = _read_config(adapter)
    if rest := next(adapter.folder.glob("non_lora*"), None):  # LLaVA's trainer keeps the projector there
        raise UserError(
            f"{rest} holds trained weights that are no part of the adapter; "
            "merge both with the trainer's own script, and give the full model"
        )
    factors: dict[str, dict[str, Tensor]] = defaultdict(dict)
    saved: dict[str, Tensor] = {}
    for key, tensor in adapter.tensors.items():
        name = key.removeprefix("base_model.model.").replace(".base_layer.", ".")
        if factor := _FACTOR.fullmatch(name):
            factors[f"{factor[1]}.weight"][factor[2]] = tensor
        else:
            saved[name] = tensor

    tensors = dict(origin.tensors)
    changed = list(dict.fromkeys([*saved, *factors]))
    if (embedding := origin.embedding_name) and origin.may_be_tied and not origin.head_name:
        # peft trains a tied embedding and its output layer apart, unless it is told otherwise.
        head = next(filter(HEAD.search, changed), None)
        if head or (
            embedding in match_names(changed, tensors).values() and not config.get("ensure_weight_tying")
        ):
            tensors[head or "lm_head.weight"] = tensors[embedding]

    targets = match_names(changed, tensors)
    for name in changed:
        if name not in targets:
            raise UserError(
                f"adapter {adapter.name} changes '{name}', which {origin.name} does not have; "
                "name the model that it was trained on as its origin, or merge it with peft first"
            )
        frozen = saved.get(name, tensors[targets[name]])
        tensors[targets[name]] = _adapted(name, frozen, factors[name], config) if name in factors else frozen
    return replace(adapter, tensors=tensors, config=origin.config)


def _read_config(adapter: Checkpoint) -> dict[str, Any]:
    path = adapter.folder / ADAPTER_CONFIG
    config = read_object(path)
    unsupported = [key for key in _UNSUPPORTED if config.get(key)]
    if config.get("peft_type") != "LORA":
        unsupported.append("peft_type")
    if config.get("init_lora_weights", True) not in _PLAIN_STARTS:
        unsupported.append("init_lora_weights")
    if unsupported:
        raise UserError(
            f"{path}: {unsupported[0]} = {config.get(unsupported[0])!r} is not plain LoRA; "
            "merge the adapter with peft first, and give the full model"
        )
    if not isinstance(config.get("lora_alpha"), int | float):
        raise UserError(f"{path} has no lora_alpha; copy it from the adapter again")
    return config


def _adapted(name: str, frozen: Tensor, factors: dict[str, Tensor], config: dict[str, Any]) -> Tensor:
    kind = "embedding_" if "embedding_A" in factors else ""
    down, up, magnitude = (factors.get(part) for part in (f"{kind}A", f"{kind}B", "magnitude_vector"))
    module, file = name.removesuffix(".weight"), next(iter(factors.values())).file
    if not down or not up or (config.get("use_dora") and not magnitude):
        raise UserError(f"{file} lacks one of the LoRA tensors of '{module}'; save the adapter again")
    # peft applies fan_in_fan_out to GPT-2's Conv1D layers alone, and the output layer is never one.
    transposed = bool(kind or (config.get("fan_in_fan_out") and not HEAD.search(name)))
    product = (down.row_size, up.shape[0]) if transposed else (up.shape[0], down.row_size)
    rank = down.shape[0]
    if product != (frozen.shape[0], frozen.row_size) or up.row_size != rank:
        raise UserError(
            f"the LoRA of '{module}' in {file} has shape {list(product)}, but the weight has "
            f"{list(frozen.shape)}; name the model that the adapter was trained on as its origin"
        )
    if magnitude and transposed:
        raise UserError(f"{file} has DoRA on '{module}', which is no linear layer; merge it with peft first")
    alphas = (config.get("alpha_pattern") or {}).items()
    alpha = next((a for key, a in alphas if re.fullmatch(rf"(.*\.)?({key})", module)), config["lora_alpha"])
    scale = alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
    return AdaptedTensor(name, "F32", frozen.shape, file, frozen, down, up, scale, transposed, magnitude)
