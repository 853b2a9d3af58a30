"""A model's weights, and the processor that turns requests into its text."""

from collections.abc import Callable
from typing import Any

import transformers

import runkit
from runkit import one_line
from vlmcall.checkpoint import Checkpoint, control_tokens, defuser
from vlmcall.errors import ModelError
from vlmcall.images import TILING_FAMILIES, tiling_options
from vlmcall.messages import Image, Request
from vlmcall.placement import check_placed, transformers_placement
from vlmcall.template import template_variables


class LoadedModel:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        folder, sees = checkpoint.folder, checkpoint.sees_images
        model_class = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
        processor_class = transformers.AutoProcessor if sees else transformers.AutoTokenizer
        gpus = runkit.find_gpus()
        placing = transformers_placement(checkpoint, gpus)
        transformers.logging.disable_progress_bar()
        try:
            # transformers applies it only to a large Mistral vocabulary that was saved before version 5.
            self.processor = processor_class.from_pretrained(folder, fix_mistral_regex=True)
            self.model, report = model_class.from_pretrained(folder, output_loading_info=True, **placing)
        except Exception as error:
            raise ModelError(
                f"transformers cannot load '{checkpoint.name}': {one_line(error, 250)}"
            ) from error
        check_placed(checkpoint, getattr(self.model, "hf_device_map", {}), gpus)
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
    def head_size(self) -> int:
        text = self.text_config
        return int(getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads)

    def text_of(self, request: Request) -> str:
        """The whole prompt, with one placeholder for each image."""
        self.checkpoint.check_images(len(request.images))
        if request.prompt is not None:
            return self._defuse(request.prompt)
        messages = _template_messages(request, self._defuse, typed=self.checkpoint.sees_images)
        prefill = request.is_prefilled
        try:
            text: str = self.processor.apply_chat_template(
                messages,
                tokenize=False,
                add_generation_prompt=not prefill,
                continue_final_message=prefill,
                **template_variables(request, getattr(self.processor, "chat_template", "")),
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
        """Arguments for the processor, for a request that shows `images`."""
        is_tiling = self.checkpoint.model_type in TILING_FAMILIES
        return tiling_options(self.processor.image_processor, images) if is_tiling else {}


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
