"""Example files, known by each line's offset so that memory stays flat and any example is one seek away."""

import codecs
import contextlib
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json

from cpsft.config import Mix
from runkit import Row, UserError, seeded
from tracefmt import Example, Part, example_from_row, unused_columns_noter

# Parsing every line of a large mix would cost minutes. Each row that is trained on is checked in full.
_LINES_LOOKED_AT = 100
_IMAGE_ROW = {"type": "image"}
_IMAGE = Part(type="image")


class Line(NamedTuple):
    path: Path
    number: int
    offset: int

    def __str__(self) -> str:
        return f"{self.path}, line {self.number}"

    def read(self) -> Example:
        row = self.row()
        _reuse_parts(row.get("messages"))
        return example_from_row(row, self.path, self.number)

    def row(self) -> Row:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            try:
                row = from_json(file.readline().removeprefix(codecs.BOM_UTF8).decode())
            except UnicodeDecodeError as error:
                raise UserError(f"{self} is not UTF-8 text; save the file as UTF-8 JSONL") from error
            except ValueError as error:
                cause = str(error).partition(" at line ")[0]
                raise UserError(
                    f"{self} is not valid JSON ({cause}); write one example on each line"
                ) from error
        if not isinstance(row, dict):
            raise UserError(f"{self} is not a JSON object; write one example on each line")
        return row


def _reuse_parts(messages: object) -> None:
    """Images and page labels make up most of a long example, so each is validated once, not once a page."""
    for message in messages if type(messages) is list else ():
        if type(message) is dict and type(parts := message.get("content")) is list:
            message["content"] = [_IMAGE if part == _IMAGE_ROW else _known_text(part) for part in parts]


def _known_text(part: object) -> object:
    if type(part) is dict and len(part) == 2 and part.get("type") == "text":
        text = part.get("text")
        return _label(text) if type(text) is str and len(text) < 16 else part
    return part


@lru_cache(maxsize=4096)
def _label(text: str) -> Part:
    return Part(type="text", text=text)


def check_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"{path} {'is a folder' if path.exists() else 'does not exist'}; give a JSONL file")


def lines_of(path: Path) -> list[Line]:
    check_file(path)
    if not (lines := list(_lines(path))):
        raise UserError(f"{path} holds no examples")
    note_unused = unused_columns_noter(path)
    for line in lines[:_LINES_LOOKED_AT]:
        with contextlib.suppress(UserError):  # it is named if it is drawn
            note_unused(line.row())
    return lines


def _lines(path: Path) -> Iterator[Line]:
    offset = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.removeprefix(codecs.BOM_UTF8).strip():
                yield Line(path, number, offset)
            offset += len(line)


def draw(mix: Mix, seed: int) -> list[Line]:
    """Exactly `mix.examples` different lines, from each source in proportion to its weight."""
    total = sum(source.weight for source in mix.sources)
    drawn: list[Line] = []
    covered = 0.0
    for index, source in enumerate(mix.sources):
        covered += source.weight
        lines, wanted = lines_of(source.path), round(mix.examples * covered / total) - len(drawn)
        if wanted > len(lines):
            raise UserError(
                f"mix '{mix.name}' needs {wanted} examples from {source.path}, which has {len(lines)}; "
                "lower its weight or the mix's size"
            )
        drawn += sorted(seeded(seed, "mix", mix.name, index).sample(lines, wanted))
    return drawn
