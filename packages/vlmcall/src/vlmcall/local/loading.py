"""A model's weights, and the processor that turns requests into its text."""

import io
from collections.abc import Callable
from typing import Any

import torch
import transformers
from PIL import Image as Pillow
from PIL import ImageOps, UnidentifiedImageError

from runkit import one_line
from vlmcall.checkpoint import Checkpoint, control_tokens, defuser
from vlmcall.errors import ModelError, RequestRefused
from vlmcall.messages import Image, Request


class LoadedModel:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        folder, sees = checkpoint.folder, checkpoint.sees_images
        model_class = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
        # Most CPUs have no bf16 arithmetic.
        placing = (
            {"dtype": "auto", "device_map": "auto"} if torch.cuda.is_available() else {"dtype": "float32"}
        )
        transformers.logging.disable_progress_bar()
        try:
            self.processor = (
                transformers.AutoProcessor if sees else transformers.AutoTokenizer
            ).from_pretrained(folder)
            self.model, report = model_class.from_pretrained(folder, output_loading_info=True, **placing)
        except Exception as error:
            raise ModelError(
                f"transformers cannot load '{checkpoint.name}': {one_line(error, 250)}"
            ) from error
        if missing := sorted(report["missing_keys"]):
            raise ModelError(f"'{checkpoint.name}' lacks {len(missing)} tensors, such as {missing[0]}")
        self.tokenizer = self.processor.tokenizer if sees else self.processor
        self.text_config = self.model.config.get_text_config()
        self.context_tokens: int = self.text_config.max_position_embeddings
        ends = self.model.generation_config.eos_token_id
        ends = [*(ends if isinstance(ends, list) else [ends]), self.tokenizer.eos_token_id]
        self.end_tokens: list[int] = [token for token in dict.fromkeys(ends) if token is not None]
        placeholders = [str(self.processor.image_token)] if hasattr(self.processor, "image_token") else []
        self._defuse = defuser([*control_tokens(self.tokenizer), *placeholders])

    @property
    def bytes_per_token(self) -> int:
        """Of keys and values, in all layers."""
        text = self.text_config
        head = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
        return int(2 * text.num_hidden_layers * text.num_key_value_heads * head * self.model.dtype.itemsize)

    def free_gpu_bytes(self) -> int | None:
        return torch.cuda.mem_get_info(self.model.device)[0] if self.model.device.type == "cuda" else None

    def text_of(self, request: Request) -> str:
        """The whole prompt, with one placeholder for each image."""
        self.checkpoint.check_images(len(request.images))
        if request.prompt is not None:
            return self._defuse(request.prompt)
        messages = _template_messages(request, self._defuse, typed=self.checkpoint.sees_images)
        prefill = request.is_prefilled
        try:
            text: str = self.processor.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=not prefill, continue_final_message=prefill
            )
        except Exception as error:
            name = self.checkpoint.name
            raise ModelError(
                f"the chat template of '{name}' refuses the request: {one_line(error)}"
            ) from error
        return text

    def tokens_of(self, request: Request) -> list[int]:
        # A chat template writes its own opening token.
        tokens: list[int] = self.tokenizer.encode(
            self.text_of(request), add_special_tokens=request.prompt is not None, verbose=False
        )
        return tokens

    def image_options(self, images: list[Image]) -> dict[str, Any]:
        """Idefics3 would blow every image up to 17 tiles. It gets no more than the largest image fills."""
        if not images or self.model.config.model_type not in ("idefics3", "smolvlm"):
            return {}
        image_processor = self.processor.image_processor
        tile, most = image_processor.max_image_size["longest_edge"], image_processor.size["longest_edge"]
        longest = max(max(_open(image).size) for image in images)
        return {"size": {"longest_edge": min(most, -(-longest // tile) * tile)}}


def _template_messages(request: Request, defuse: Callable[[str], str], typed: bool) -> list[dict[str, Any]]:
    """Messages for a chat template. A processor's template takes typed parts; a tokenizer's, plain text."""
    messages = []
    for message in request.messages:
        parts = [
            {"type": "text", "text": defuse(part)} if isinstance(part, str) else {"type": "image"}
            for part in message.parts
        ]
        content = parts if typed else "".join(part["text"] for part in parts)
        messages.append({"role": message.role, "content": content})
    return messages


def _open(image: Image) -> Pillow.Image:
    try:
        return Pillow.open(io.BytesIO(image.read()))
    except (UnidentifiedImageError, Pillow.DecompressionBombError) as error:
        raise RequestRefused("unreadable image", one_line(error)) from error


def pixels_of(image: Image) -> Pillow.Image:
    """Upright and opaque. Transparent parts go white, as plain conversion would make them black."""
    opened = _open(image)
    try:
        upright = ImageOps.exif_transpose(opened)
        if upright.mode.startswith("I;16"):  # conversion would clip all but the darkest values to white
            upright = upright.convert("I").point(lambda value: value / 257)
        upright = upright.convert("RGBA")
    except OSError as error:
        raise RequestRefused("unreadable image", one_line(error)) from error
    return Pillow.alpha_composite(Pillow.new("RGBA", upright.size, "white"), upright).convert("RGB")
