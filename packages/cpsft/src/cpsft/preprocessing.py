"""Making a trained model's own files prepare inputs as training did, in whatever program loads them."""

import json
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from cpsft.config import Grpo, Training
from cpsft.families.base import Family
from cpsft.images import Size
from runkit import read_json, write_json


def save_preprocessing(
    family: Family, folder: Path, settings: Training | Grpo, image_sizes: Collection[Size], tokens: int = 0
) -> None:
    """Amend the base model's files in `folder`, given the training images' sizes and the longest example."""
    if image_sizes:
        # `as_trained` tells vlmcall to take the size as it is.
        own = family.image_settings(image_sizes, settings.max_side, settings.image_size) | {
            "as_trained": True
        }

        def set_images(section: dict[str, Any]) -> None:
            section.update(own)
            if "size" in own:  # older names of Qwen's limits, which would win over it
                section.pop("min_pixels", None)
                section.pop("max_pixels", None)

        _amend(folder / "preprocessor_config.json", set_images)
        _amend(folder / "processor_config.json", lambda file: set_images(file.get("image_processor", {})))
    if tokens > family.text_config.max_position_embeddings:
        longer = {"max_position_embeddings": tokens}
        _amend(folder / "config.json", lambda file: file.get("text_config", file).update(longer))
    if family.mends_tokenizer:
        mended = json.loads(family.tokenizer.backend_tokenizer.to_str())["pre_tokenizer"]
        _amend(folder / "tokenizer.json", lambda file: file.update(pre_tokenizer=mended))


def _amend(path: Path, change: Callable[[dict[str, Any]], None]) -> None:
    if path.exists():
        change(values := read_json(path))
        write_json(path, values)
