"""Trained weights as a model folder with the base model's files, tensor names and number types."""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.nn import Parameter
from transformers.core_model_loading import revert_weight_conversion

from runkit import UserError, read_json

_INDEX = "model.safetensors.index.json"
_SIDE_FILES = (".json", ".jinja", ".txt", ".model", ".tiktoken")


def stored_parameters(model: Any) -> dict[str, Parameter]:
    """The model's parameters under their names in its files, which often differ from those in memory."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    values = list(parameters.values())
    renamed = revert_weight_conversion(model, {name: torch.tensor(at) for at, name in enumerate(parameters)})
    return parameters | {name: values[int(at)] for name, at in renamed.items()}


def weight_files(folder: Path) -> list[str]:
    if (folder / _INDEX).exists():
        return sorted(set(read_json(folder / _INDEX)["weight_map"].values()))
    return ["model.safetensors"]


def check_names(stored: Mapping[str, Parameter], base: Path) -> None:
    """Refuse before training if a parameter would have no place in the output."""
    placed = set()
    for file in weight_files(base):
        with safetensors.safe_open(base / file, "pt") as tensors:
            placed |= {id(stored[name]) for name in stored.keys() & tensors.keys()}
    if lost := [name for name, parameter in stored.items() if id(parameter) not in placed]:
        raise UserError(
            f"cannot find {lost[0]} in the files of {base}; save the model again with transformers"
        )


@torch.no_grad()
def export(
    stored: Mapping[str, Parameter],
    decoder: torch.nn.Module,
    base: Path,
    folder: Path | None,
    master: Callable[[Parameter], Tensor] = Tensor.float,
) -> None:
    """Write one weight file at a time, adapters merged in. Ranks with no `folder` only help to gather.

    `master` gives a trained parameter's whole value in fp32.
    """
    adapted: dict[int, Any] = {
        id(part.get_parameter("base_layer.weight")): part
        for part in decoder.modules()
        if hasattr(part, "lora_A")
    }

    def trained(name: str, original: Tensor) -> Tensor:
        parameter = stored.get(name)
        if parameter is None or not (parameter.requires_grad or id(parameter) in adapted):
            return original
        layer = adapted.get(id(parameter))
        sources = [layer.lora_B["default"].weight, layer.lora_A["default"].weight] if layer else [parameter]
        masters = list(map(master, sources))
        if folder is None:
            return original
        value: Tensor
        if layer:
            value = original.float() + (masters[0] @ masters[1] * layer.scaling["default"]).cpu()
        elif parameter.dtype == torch.bfloat16 != original.dtype:
            # Training began from the base rounded to bf16, and that rounding is no part of the update.
            value = original.float() + (masters[0].cpu() - original.bfloat16())
        else:
            value = masters[0]
        value = value.to("cpu", original.dtype, copy=True).contiguous()
        if not torch.stack(value.aminmax()).isfinite().all():
            raise UserError(f"the trained {name} is not finite; lower the learning rate")
        return value

    if folder:
        folder.mkdir(parents=True)
        for path in base.iterdir():
            if path.suffix in _SIDE_FILES:
                shutil.copyfile(path, folder / path.name)
    for file in weight_files(base):
        with safetensors.safe_open(base / file, "pt") as source:
            tensors = {name: trained(name, source.get_tensor(name)) for name in sorted(source.keys())}
            if folder:
                save_file(tensors, folder / file, {"format": "pt"})
