"""From a model's hub name or folder to its files and the identity of its weights."""

import functools
from pathlib import Path

from runkit.errors import UserError
from runkit.fingerprints import path_identity

# Hub repositories also hold ONNX, GGUF and pickled copies of the weights.
_WANTED = ["*.safetensors", "*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py"]
_UNWANTED = ["*/*", "consolidated*"]


def locate_model(name: str | Path, revision: str | None = None, *, weights: bool = True) -> Path:
    """The folder that holds `name`, downloaded from the Hugging Face hub if it is not a folder here.

    With `weights` false, only the config, tokenizer and processor are downloaded.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        return folder
    if folder.exists() or isinstance(name, Path) or name.startswith((".", "/", "~")) or name.count("/") > 1:
        raise UserError(f"model '{name}' is not a folder; give a model's folder or its hub name")

    import huggingface_hub
    from huggingface_hub.errors import GatedRepoError, HfHubHTTPError, HFValidationError
    from tqdm import tqdm

    download = functools.partial(
        huggingface_hub.snapshot_download,
        name,
        revision=revision,
        allow_patterns=_WANTED,
        ignore_patterns=_UNWANTED if weights else [*_UNWANTED, "*.safetensors"],
    )
    try:
        # The hub draws bars even for a model that is already in its cache.
        config = huggingface_hub.try_to_load_from_cache(name, "config.json", revision=revision)
        is_cached = isinstance(config, str) and (
            not weights or any(Path(config).parent.glob("*.safetensors"))
        )
        return Path(download(tqdm_class=functools.partial(tqdm, disable=True) if is_cached else None))
    except GatedRepoError as error:
        raise UserError(f"model '{name}' is gated; accept its terms on the hub and set HF_TOKEN") from error
    except (HfHubHTTPError, HFValidationError, FileNotFoundError) as error:
        raise UserError(
            f"model '{name}' is neither a folder here nor available from the Hugging Face hub; "
            "check the name and the network, and HF_TOKEN if the model is private"
        ) from error


def weights_identity(folder: Path) -> str:
    """Changes whenever the model in `folder` does."""
    is_hub_snapshot = folder.parent.name == "snapshots" and folder.parent.parent.name.startswith("models--")
    return folder.name if is_hub_snapshot else path_identity(folder)
