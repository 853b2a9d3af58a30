"""A hub model's small files and tensor headers, without downloading its weights."""

from pathlib import Path

import huggingface_hub
from huggingface_hub.errors import EntryNotFoundError, HFValidationError, SafetensorsParsingError

from runkit import UserError, locate_model, one_line
from taskmerge.tensors import StoredTensor

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]


def small_files(name: str) -> Path:
    try:
        return Path(
            huggingface_hub.snapshot_download(name, allow_patterns=_SMALL_FILES, ignore_patterns="*/*")
        )
    except (OSError, HFValidationError):
        return locate_model(name)  # it fails in the same way, and explains why


def remote_header(name: str, path: Path) -> list[StoredTensor]:
    """The tensors that `path`, in a snapshot of `name`, will hold. Their values cannot be read."""
    try:
        header = huggingface_hub.parse_safetensors_file_metadata(name, path.name, revision=path.parent.name)
    except EntryNotFoundError as error:
        raise UserError(f"{name} has no {path.name}; give a model that was saved as safetensors") from error
    except SafetensorsParsingError as error:
        raise UserError(f"{path.name} of {name} is damaged: {one_line(error, 120)}") from error
    return [StoredTensor(key, info.dtype, tuple(info.shape), path, 0) for key, info in header.tensors.items()]
