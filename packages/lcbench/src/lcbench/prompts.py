"""A benchmark's prompts: ours, or a user's copy of the published ones."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from runkit import UserError, fingerprint, read_toml

Picture = TypeVar("Picture")

# Published prompts are Python format strings, where {{ and }} stand for braces.
_FIELD = re.compile(r"\{\{|\}\}|\{(\w+)\}")


class Prompts:
    def __init__(self, ours: Mapping[str, str], path: Path | None) -> None:
        self.replaced = read_toml(path) if path else {}
        for name, text in self.replaced.items():
            if name not in ours:
                raise UserError(f"{path}: unknown prompt '{name}'; there are: {', '.join(ours) or 'none'}")
            if not isinstance(text, str):
                raise UserError(f"{path}: '{name}' must be a string")
            if _fields(text) != _fields(ours[name]):
                wanted = ", ".join(f"{{{field}}}" for field in sorted(_fields(ours[name]))) or "none"
                raise UserError(f"{path}: the placeholders of '{name}' must be exactly: {wanted}")
        self.replaced = {name: text for name, text in self.replaced.items() if text != ours[name]}
        self._templates = {**ours, **self.replaced}

    def describe(self) -> str:
        origin = f"yours for {', '.join(sorted(self.replaced))}" if self.replaced else "lcbench's own wording"
        return f"{origin} ({fingerprint(self._templates)[:8]})"

    def text(self, name: str, /, **values: str) -> str:
        return "".join(self.parts(name, **values))

    def parts(self, name: str, /, **values: str | Sequence[str | Picture]) -> list[str | Picture]:
        """Fill in one pass, so that a placeholder inside a document or a reply stays text."""
        template, end = self._templates[name], 0
        pieces: list[str | Picture] = []
        for found in _FIELD.finditer(template):
            value = values[found[1]] if found[1] else found[0][0]
            pieces += [template[end : found.start()], *([value] if isinstance(value, str) else value)]
            end = found.end()
        parts: list[str | Picture] = []
        for piece in [*pieces, template[end:]]:
            if isinstance(piece, str) and parts and isinstance(parts[-1], str):
                parts[-1] += piece
            elif piece != "":
                parts.append(piece)
        return parts


def _fields(template: str) -> set[str]:
    return set(_FIELD.findall(template)) - {""}
