"""A model's folder, known by its headers and config."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runkit import UserError, locate_model, read_json
from taskmerge.names import EMBEDDING, HEAD
from taskmerge.tensors import FLOATS, STORAGE, StoredTensor, Tensor, read_header

SINGLE = "model.safetensors"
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

    @property
    def embedding_name(self) -> str | None:
        """The token embedding, if there is just one."""
        found = list(filter(EMBEDDING.search, self.tensors))
        found = [name for name in found if name.endswith("shared.weight")] or found
        return found[0] if len(found) == 1 else None

    @property
    def head_name(self) -> str | None:
        return next(filter(HEAD.search, self.tensors), None)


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
    is_remote = headers_only and not Path(name).expanduser().exists()
    if is_remote:
        from taskmerge import hub  # slow to import

    folder = hub.small_files(name) if is_remote else locate_model(name)
    is_adapter = (folder / ADAPTER_CONFIG).exists() and not any(
        (folder / f).exists() for f in (SINGLE, INDEX)
    )

    def header(path: Path) -> list[StoredTensor]:
        if path.is_file():
            return read_header(path)
        if is_remote:
            return hub.remote_header(name, path)
        raise UserError(f"{path} is missing; download or copy the whole model")

    files = _weight_files(folder)
    if not files and is_remote:
        files = ["adapter_model.safetensors" if is_adapter else SINGLE]
    tensors = _gather(header(folder / file) for file in files)
    if not tensors:
        raise UserError(f"{name} has no weights in safetensors files; give a model saved as safetensors")
    checkpoint = Checkpoint(name, folder, tensors, read_object(folder / "config.json"), is_adapter)
    _refuse_quantised(checkpoint)
    return checkpoint


def _weight_files(folder: Path) -> list[str]:
    files = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    # The order in which transformers looks.
    if SINGLE in files:
        return [SINGLE]
    if INDEX in files:
        shards = read_object(folder / INDEX).get("weight_map")
        if not isinstance(shards, dict):
            raise UserError(f"{folder / INDEX} has no weight_map; copy it from the model again")
        return sorted({str(shard) for shard in shards.values()})
    shards = [file for file in files if file.endswith(".safetensors")]
    for shard in shards:
        if (numbered := re.search(r"-of-(\d+)\.safetensors$", shard)) and len(shards) < int(numbered[1]):
            raise UserError(
                f"{folder} has {len(shards)} of {int(numbered[1])} shards; download or copy the whole model"
            )
    pickles = [file for file in files if file.endswith(PICKLES) and not file.startswith("training_args")]
    if pickles and not shards:
        raise UserError(
            f"{folder / pickles[0]} holds pickled weights, which can run code when read; "
            "save the model as safetensors"
        )
    return shards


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
