"""A model's folder, known by its headers and config."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runkit import UserError, locate_model, read_json
from taskmerge.names import EMBEDDING, HEAD
from taskmerge.tensors import FLOATS, STORAGE, StoredTensor, Tensor, read_header

INDEX = "model.safetensors.index.json"
ADAPTER_CONFIG = "adapter_config.json"
PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    name: str
    folder: Path
    tensors: dict[str, Tensor]
    config: dict[str, Any]
    is_adapter: bool = False

    def setting(self, key: str) -> list[Any]:
        return [section[key] for section in text_sections(self.config) if key in section]

    @property
    def may_be_tied(self) -> bool:
        flags = self.setting("tie_word_embeddings")
        return any(flags) or not flags  # older configs leave out what was then the default

    def tied_embedding(self) -> Tensor | None:
        """The tensor that stands in for an embedding or output layer that is not stored."""
        for kind in (EMBEDDING, HEAD):
            found = [tensor for name, tensor in self.tensors.items() if kind.search(name)]
            found = [tensor for tensor in found if tensor.name.endswith("shared.weight")] or found
            if found:
                return found[0] if len(found) == 1 and self.may_be_tied else None
        return None


def text_sections(config: dict[str, Any]) -> list[dict[str, Any]]:
    """The places where a config describes its language model."""
    nested = (config.get(key) for key in ("text_config", "llm_config", "language_config"))
    return [config, *(section for section in nested if isinstance(section, dict))]


def read_object(path: Path) -> dict[str, Any]:
    """A JSON file's object, empty if there is no such file."""
    value = read_json(path) if path.exists() else {}
    if not isinstance(value, dict):
        raise UserError(f"{path} does not hold a JSON object; copy it from the model again")
    return value


def open_checkpoint(name: str, *, headers_only: bool = False) -> Checkpoint:
    folder = locate_model(name)
    header = _local_header(folder)
    config = read_object(folder / "config.json")
    tensors = _gather(header(file) for file in _weight_files(name, folder, header))
    checkpoint = Checkpoint(name, folder, tensors, config, is_adapter=_is_adapter(folder))
    _refuse_quantised(checkpoint)
    return checkpoint


Header = Callable[[str], list[StoredTensor]]


def _local_header(folder: Path) -> Header:
    def header(file: str) -> list[StoredTensor]:
        if not (folder / file).is_file():
            raise UserError(f"{folder / file} is missing; download or copy the whole model")
        return read_header(folder / file)

    return header


def _is_adapter(folder: Path) -> bool:
    has_full_weights = (folder / INDEX).exists() or (folder / "model.safetensors").exists()
    return (folder / ADAPTER_CONFIG).exists() and not has_full_weights


def _weight_files(name: str, folder: Path, header: Header) -> list[str]:
    files = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    # The order in which transformers looks.
    if "model.safetensors" in files:
        return ["model.safetensors"]
    if INDEX in files:
        shards = read_object(folder / INDEX).get("weight_map")
        if not isinstance(shards, dict) or not shards:
            raise UserError(f"{folder / INDEX} has no weight_map; copy it from the model again")
        return sorted({str(shard) for shard in shards.values()})
    if shards := [file for file in files if file.endswith(".safetensors")]:
        return shards
    if pickles := [file for file in files if file.endswith(PICKLES) and "model" in file]:
        raise UserError(
            f"{folder / pickles[0]} holds pickled weights, which can run code when read; "
            "save the model as safetensors"
        )
    raise UserError(f"{name} has no .safetensors file; give a model that was saved as safetensors")


def _gather(headers: Iterable[list[StoredTensor]]) -> dict[str, Tensor]:
    tensors: dict[str, Tensor] = {}
    for header in headers:
        for tensor in header:
            if (first := tensors.setdefault(tensor.name, tensor)) is not tensor:
                raise UserError(
                    f"tensor '{tensor.name}' is in both {first.file} and {tensor.file}; remove the stale file"
                )
    return tensors


def _refuse_quantised(checkpoint: Checkpoint) -> None:
    fix = "merge the unquantised model, then quantise the result"
    if any(checkpoint.setting("quantization_config")):
        raise UserError(f"{checkpoint.folder / 'config.json'} describes a quantised model; {fix}")
    for name, tensor in checkpoint.tensors.items():
        is_weight = name.endswith(("weight", "weight_packed", "_blocks"))
        if tensor.dtype not in STORAGE or (is_weight and tensor.dtype not in (*FLOATS, "F64")):
            raise UserError(f"tensor '{name}' in {tensor.file} is quantised ({tensor.dtype}); {fix}")
