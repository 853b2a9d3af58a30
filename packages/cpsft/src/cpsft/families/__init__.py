"""Which models can be trained exactly, and the family of each."""

from pathlib import Path
from typing import Any

import transformers

from cpsft.families.base import Family
from cpsft.families.idefics3 import Idefics3
from cpsft.families.internvl import InternVL
from cpsft.families.mistral3 import Mistral3
from cpsft.families.qwen2_5_vl import Qwen25VL
from cpsft.families.qwen3_vl import Qwen3VL
from runkit import UserError, locate_model, one_line

VISION_FAMILIES: dict[str, type[Family]] = {
    "idefics3": Idefics3,
    "internvl": InternVL,
    "mistral3": Mistral3,
    "qwen2_5_vl": Qwen25VL,
    "qwen3_vl": Qwen3VL,
}
# Each is held to its stock gradients by a test. Others scale their logits, route tokens or keep a state.
TEXT_MODELS = ("llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3")
_DECODERS = (*TEXT_MODELS, "qwen2_5_vl_text", "qwen3_vl_text")


def load_family(model: str | Path, *, weights: bool = True) -> Family:
    """Read a model's config and processor, or refuse it by name. Without `weights`, none are downloaded."""
    folder = locate_model(model, weights=weights)
    transformers.utils.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        if obstacle := _obstacle(config):
            raise UserError(
                f"model '{model}' ({config.model_type}) cannot be trained exactly: {obstacle}; use a model "
                f"with full attention of one of these types: {', '.join([*VISION_FAMILIES, *TEXT_MODELS])}"
            )
        return VISION_FAMILIES.get(config.model_type, Family)(folder, config)
    except (OSError, ValueError) as error:
        raise UserError(f"transformers cannot read model '{model}': {one_line(error, 200)}") from error


def _obstacle(config: Any) -> str | None:
    text = config.get_text_config()
    sliding = "sliding_attention" if getattr(text, "sliding_window", None) else "full_attention"
    if other := set(getattr(text, "layer_types", None) or [sliding]) - {"full_attention"}:
        return f"it has layers of {min(other).replace('sliding', 'sliding-window').replace('_', ' ')}"
    if config.model_type not in (*VISION_FAMILIES, *TEXT_MODELS) or text.model_type not in _DECODERS:
        return "its architecture is not supported"
    if getattr(text, "attention_dropout", 0):
        return "it has attention dropout"
    if getattr(config, "quantization_config", None):
        return "its weights are quantized"
    return None
