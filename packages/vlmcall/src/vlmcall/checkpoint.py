"""What both in-process engines need to know of a model before any weights load."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from runkit import fingerprint, locate_model, read_json, weights_identity
from vlmcall.defaults import check_driver, default_model
from vlmcall.errors import TOO_LONG, ModelError, TooLong
from vlmcall.spec import ModelSpec


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    sees_images: bool
    context_tokens: int | None = None
    model_type: str = ""

    @classmethod
    def find(cls, spec: ModelSpec) -> Self:
        check_driver()
        name = spec.name or default_model()
        folder = locate_model(name, spec.revision)
        if not (folder / "config.json").is_file() or not any(folder.glob("*.safetensors")):
            raise ModelError(f"model '{name}' has no config.json and safetensors weights in {folder}")
        config = read_json(folder / "config.json")
        context = (config.get("text_config") or config).get("max_position_embeddings")
        return cls(name, folder, "vision_config" in config, context, config.get("model_type", ""))

    def identity(self, engine: object) -> str:
        # A hub commit names its weights by itself; copies of a folder may share sizes and times.
        return fingerprint(engine, weights_identity(self.folder), self.folder.resolve().name)

    def weight_bytes(self) -> int:
        # Mistral's folders hold the weights a second time, in its own format.
        files = (file for file in self.folder.glob("*.safetensors") if "consolidated" not in file.name)
        return sum(file.stat().st_size for file in files)

    def check_length(self, tokens: int, limit: int) -> None:
        """Raise `TooLong` unless a prompt of `tokens` leaves room for a reply."""
        if tokens >= limit:
            raise TooLong(TOO_LONG, f"{tokens} tokens, and '{self.name}' takes {limit}", tokens, limit)

    def check_images(self, count: int) -> None:
        if count and not self.sees_images:
            raise ModelError(f"'{self.name}' reads text only; name a vision-language model for this role")


def defuser(control_tokens: Iterable[str]) -> Callable[[str], str]:
    """A function that keeps text from being read as a control token, by a zero-width space inside it."""
    pattern = re.compile("|".join(re.escape(token) for token in control_tokens if len(token) > 1) or "(?!)")
    return lambda text: pattern.sub(lambda found: f"{found[0][0]}\u200b{found[0][1:]}", text)


def control_tokens(tokenizer: Any) -> list[str]:
    added = getattr(tokenizer, "added_tokens_decoder", {}).values()  # Mistral's own tokenizer has none
    return [token.content for token in added if token.special]
