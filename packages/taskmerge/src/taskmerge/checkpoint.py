"""A model's folder, known by its headers and config."""

import json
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
ADAPTER_WEIGHTS = "adapter_model.safetensors"
PICKLES = (".bin", ".pt", ".pth", ".ckpt", ".pkl")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    name: str
    folder: Path
    tensors: dict[str, Tensor]
    config: dict[str, Any]
    is_adapter: bool
    stamps: dict[Path, tuple[int, int]]
    """Each weight file's size and time when its header was read."""

    def refuse_changed(self) -> None:
        for path, stamp in self.stamps.items():
            if _stamp(path) != stamp:
                raise UserError(f"{path} changed during the merge; run it again when nothing is saving there")

    def unread_files(self) -> list[Path]:
        """Weights in the folder that are no part of the model. Mistral's `consolidated` is a second copy."""
        files = sorted(self.folder.glob("[!.]*.safetensors"))
        return [path for path in files if path not in self.stamps and "consolidated" not in path.name]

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


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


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


def write_object(path: Path, value: dict[str, Any]) -> None:
    """`runkit.write_json` would refuse the Infinity in Mamba's configs, and queue behind the weights."""
    path.write_text(json.dumps(value, ensure_ascii=False, indent=2) + "\n", encoding="utf-8")


def open_checkpoint(name: str, *, headers_only: bool = False) -> Checkpoint:
    is_remote = headers_only and not Path(name).expanduser().exists()
    if is_remote:
        from taskmerge import hub  # slow to import

    folder = hub.small_files(name) if is_remote else locate_model(name)
    is_adapter = _is_adapter(folder)
    stamps = {}

    def header(path: Path) -> list[StoredTensor]:
        if path.is_file():
            stamps[path] = _stamp(path)
            return read_header(path)
        if is_remote:
            return hub.remote_header(name, path)
        raise UserError(f"{path} is missing; download or copy the whole model")

    files = _weight_files(folder)
    if not files and is_remote:
        files = [ADAPTER_WEIGHTS if is_adapter else SINGLE]
    tensors = _gather(header(folder / file) for file in files)
    if not tensors:
        inner = max((path.parent for path in folder.glob("*/*.safetensors")), default=None)
        fix = f"give a model's own folder, such as {inner}" if inner else "give a model saved as safetensors"
        raise UserError(f"{name} has no weights in safetensors files; {fix}")
    checkpoint = Checkpoint(name, folder, tensors, read_object(folder / "config.json"), is_adapter, stamps)
    _refuse_quantised(checkpoint)
    return checkpoint


def _is_adapter(folder: Path) -> bool:
    is_full_model = any((folder / file).exists() for file in (SINGLE, INDEX))
    if is_full_model and all((folder / file).exists() for file in (ADAPTER_CONFIG, ADAPTER_WEIGHTS)):
        raise UserError(f"{folder} holds both a full model and an adapter; give each a folder of its own")
    return (folder / ADAPTER_CONFIG).exists() and not is_full_model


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
