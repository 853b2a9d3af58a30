"""What is asked of a model and what comes back, the same for every engine."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from runkit import fingerprint

_MIME_TYPES = {b"\x89P": "image/png", b"RI": "image/webp", b"GI": "image/gif"}


@dataclass(frozen=True)
class Image:
    """An encoded image (JPEG, PNG or WebP) in a file or in memory. It is sent as it is, never resized.

    Reuse one object for all requests that show the image: its bytes are then hashed once.
    """

    source: Path | bytes = field(repr=False)

    def read(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()

    @cached_property
    def _facts(self) -> tuple[str, str, int]:
        data = self.read()
        return hashlib.sha256(data).hexdigest(), _MIME_TYPES.get(data[:2], "image/jpeg"), len(data)

    @property
    def digest(self) -> str:
        return self._facts[0]

    @property
    def mime_type(self) -> str:
        return self._facts[1]

    @property
    def byte_count(self) -> int:
        return self._facts[2]

    @cached_property
    def size(self) -> tuple[int, int]:
        """The width and height, when upright."""
        from vlmcall.images import size_of

        return size_of(self)


Part = str | Image


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    parts: tuple[Part, ...]


def system(text: str) -> Message:
    return Message("system", (text,))


def user(*parts: Part) -> Message:
    return Message("user", parts)


def assistant(text: str) -> Message:
    return Message("assistant", (text,))


@dataclass(frozen=True)
class Sampling:
    """`max_tokens` is lowered to what the model's context leaves after the prompt."""

    temperature: float = 0.0
    top_p: float = 1.0
    max_tokens: int = 1024
    seed: int = 0
    stop: tuple[str, ...] = ()


@dataclass(frozen=True)
class Request:
    """A conversation, or a raw `prompt` that is completed without any chat template.

    A last message from the assistant is a prefill: the reply continues it, and does not repeat it.
    """

    messages: tuple[Message, ...] = ()
    sampling: Sampling = Sampling()
    schema: Mapping[str, Any] | None = None
    """A JSON schema for the reply. Some servers ignore it, so check what comes back."""
    regex: str | None = None
    """A pattern for the whole reply. Hosted APIs do not enforce it."""
    sample: int = 0
    """Requests that differ only here are independent draws."""
    attempt: int = 0
    """Counts the replies before this one that could not be used."""
    prompt: str | None = None
    thinking: bool | None = None
    """Switches a hybrid model's thinking on or off, unless its `ModelSpec` does. None leaves it as it is."""
    extra_body: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """Further fields for the server, over those of the `ModelSpec`."""

    @property
    def text(self) -> str:
        """All that the prompt says in words."""
        parts = (part for message in self.messages for part in message.parts if isinstance(part, str))
        return self.prompt or "\n".join(parts)

    @property
    def images(self) -> list[Image]:
        return [part for message in self.messages for part in message.parts if isinstance(part, Image)]

    @property
    def is_prefilled(self) -> bool:
        return bool(self.messages) and self.messages[-1].role == "assistant"

    @cached_property
    def digest(self) -> str:
        """Covers all that changes the reply, but not `max_tokens`, which only decides where it is cut."""
        messages = [
            [message.role, [part if isinstance(part, str) else [part.digest] for part in message.parts]]
            for message in self.messages
        ]
        sampling = self.sampling
        draw = [float(sampling.temperature), float(sampling.top_p), sampling.seed, self.sample, self.attempt]
        # A schema's key order is the order of the reply's fields, so it is not sorted away.
        plain = (messages, self.prompt, json.dumps(self.schema), self.regex, sampling.stop, draw)
        # A reply to a schema is the same data with or without thinking before it, so a stored one serves.
        thinking = (self.thinking or None) if self.schema else self.thinking
        is_plain = thinking is None and not self.extra_body
        return fingerprint(*plain) if is_plain else fingerprint(*plain, thinking, dict(self.extra_body))

    @property
    def seed(self) -> int:
        """The engine's seed. It differs between samples, attempts and prompts, so no two share their luck."""
        return int(self.digest[:8], 16) >> 1


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str = ""
    """Thinking that a server took out of the text."""
    finish: str = "stop"
    prompt_tokens: int = 0
    output_tokens: int = 0
    setback: str = field(default="", compare=False)
    """Why a mended or larger server might reply better. A later run asks such a reply again."""
    is_repeated: bool = field(default=False, compare=False)
    """An earlier run got a blank reply to this request too."""
    reasoning_tokens: int = field(default=0, compare=False)
    """The part of `output_tokens` that the server counts as thinking. The store does not keep it."""

    @property
    def is_blank(self) -> bool:
        """It ended by itself, with nothing but thinking at most."""
        return not self.cut_off and not self.text.strip()

    @property
    def cut_off(self) -> bool:
        """The model did not choose to stop here, so the text is no answer."""
        return self.finish != "stop"
