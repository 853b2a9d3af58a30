"""The training-example file: JSONL in the Hugging Face chat convention."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

import runkit
from tracefmt.dialects import as_example_row, unused_columns_noter
from tracefmt.markers import ANSWER_CLOSE, ANSWER_OPEN, COT, PAGE_LABEL, THINK_CLOSE, THINK_OPEN, escape_tags
from tracefmt.replies import ParsedReply, parse_reply, without_answer_tags

FORMAT_VERSION = 1


class _Stored(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, use_attribute_docstrings=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, row: Any) -> Any:
        # A file that has been through Arrow has every key in every object.
        if type(row) is dict and None in row.values():
            return {key: value for key, value in row.items() if value is not None}
        return row


class Part(_Stored):
    """Text, or the place of the example's next image."""

    type: Literal["text", "image"]
    text: str | None = None

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        if (self.type == "text") != (self.text is not None):
            raise ValueError("a text part needs 'text', and an image part has none")
        if self.text and not self.text.isascii():
            self.text.encode()  # JSON can spell half of a surrogate pair, which no tokenizer takes
        return self


def _typed(content: object) -> object:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _listed(images: object) -> object:
    return [images] if isinstance(images, str) else images


class Message(_Stored):
    role: Literal["system", "user", "assistant"]
    content: Annotated[list[Part], BeforeValidator(_typed)]

    @property
    def text(self) -> str:
        return "".join(part.text or "" for part in self.content)


class Example(_Stored):
    # Other people's chat files have columns of their own, which `example_from_row` has looked at.
    model_config = ConfigDict(extra="ignore", coerce_numbers_to_str=True)

    format_version: int = FORMAT_VERSION
    id: str
    messages: list[Message]
    images: Annotated[list[str], BeforeValidator(_listed)] = Field(default_factory=list)
    """One path for each image part, in order, relative to the example file."""
    meta: dict[str, Any] = Field(default_factory=dict)

    @field_validator("format_version")
    @classmethod
    def _check_version(cls, version: int) -> int:
        if version != FORMAT_VERSION:
            raise ValueError(f"this tracefmt reads version {FORMAT_VERSION}, not {version}; upgrade it")
        return version

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        places = sum(part.type == "image" for message in self.messages for part in message.content)
        if places != len(self.images):
            raise ValueError(f"the messages have {places} image parts, but 'images' has {len(self.images)}")
        if not self.messages or self.messages[-1].role != "assistant":
            raise ValueError("the last message must be the assistant's")
        return self

    @property
    def cot(self) -> bool:
        """Whether the system prompt holds the control token."""
        return any(message.role == "system" and COT in message.text for message in self.messages)

    @property
    def question(self) -> str:
        """The last text that the user wrote."""
        texts = [part.text for message in self.messages if message.role == "user" for part in message.content]
        return next(filter(None, reversed(texts)), "")

    @property
    def pages(self) -> dict[int, str]:
        """Each image by the number in the label before it, or else by its position."""
        parts = [part.text for message in self.messages for part in message.content]
        before = [last or "" for last, text in itertools.pairwise([None, *parts]) if text is None]
        labels = [PAGE_LABEL.fullmatch(text.strip()) for text in before]
        numbers = [int(label[1]) if label else place for place, label in enumerate(labels, 1)]
        return dict(zip(numbers, self.images, strict=True))

    @property
    def reply(self) -> ParsedReply:
        return parse_reply(self.messages[-1].text)

    def to_row(self) -> dict[str, Any]:
        row = self.model_dump(mode="json", exclude={"meta"}, exclude_none=True)
        return row | self.model_dump(mode="json", include={"meta"})


def make_example(
    id: str,
    *,
    system: str | None,
    user: Sequence[str | Path],
    answer: str,
    thinking: str | None = None,
    answer_tags: bool = False,
    meta: Mapping[str, Any] | None = None,
) -> Example:
    """One exchange. Paths in `user` are images, relative to the example file.

    Tags inside `thinking` and `answer` are escaped. `system` and `user` are taken as they are, since an
    instruction may name a tag: pass a question through `document_parts` or `escape` first.
    An empty answer or trace raises `runkit.Dropped`.
    """
    target = escape_tags(without_answer_tags(answer))
    if not target:
        raise runkit.Dropped("empty answer", id)
    if answer_tags:
        target = f"{ANSWER_OPEN}{target}{ANSWER_CLOSE}"
    if thinking is not None or COT in (system or ""):
        if not thinking or thinking.isspace():
            raise runkit.Dropped("empty trace", id)
        target = f"{THINK_OPEN}{escape_tags(thinking.strip())}{THINK_CLOSE}\n{target}"

    turns: dict[str, Sequence[str | Path]] = {"system": [system]} if system else {}
    turns |= {"user": user, "assistant": [target]}
    return Example.model_validate(
        {
            "id": id,
            "messages": [{"role": role, "content": list(map(_part, parts))} for role, parts in turns.items()],
            "images": [part.as_posix() for part in user if isinstance(part, Path)],
            "meta": dict(meta or {}),
        }
    )


def _part(part: str | Path) -> dict[str, str]:
    return {"type": "image"} if isinstance(part, Path) else {"type": "text", "text": part}


def without_thinking(example: Example) -> Example:
    """The no-think variant: the same answers, with no control token and no trace."""
    messages = []
    for message in example.messages:
        if message.role == "system":
            message = Message(role="system", content=[_text(message.text.replace(COT, "").strip())])
        elif message.role == "assistant":
            message = Message(role="assistant", content=[_text(parse_reply(message.text).answer)])
        if message.role != "system" or message.text:
            messages.append(message)
    return example.model_copy(update={"messages": messages})


def _text(text: str) -> Part:
    return Part(type="text", text=text)


def write_examples(path: Path, examples: Iterable[Example]) -> None:
    """Stream the examples to a file that appears whole or not at all."""
    runkit.write_jsonl(path, (example.to_row() for example in examples))


def read_examples(path: Path) -> Iterator[Example]:
    """Stream a file's examples. Plain-string content is accepted, and a missing id is the line number."""
    for number, row in numbered_rows(path):
        yield example_from_row(row, path, number)


def numbered_rows(path: Path) -> Iterator[tuple[int, runkit.Row]]:
    with runkit.open_text(path) as file:
        if file.read(64).lstrip().startswith("["):
            raise runkit.UserError(f"{path} is a JSON list; write one example a line, as `jq -c '.[]'` does")
    note_unused = unused_columns_noter(path)
    for number, row in runkit.read_jsonl(path):
        yield number, row
        note_unused(row)


def example_from_row(row: Mapping[str, Any], path: Path, number: int) -> Example:
    """A row of an example file, or of another chat file whose further columns can be honoured."""
    try:
        row = as_example_row(row)
    except ValueError as error:
        raise runkit.UserError(f"{path}, line {number}: {error}") from error
    named = {**row, "id": number} if row.get("id") is None else row
    return runkit.validate(Example, named, f"{path}, line {number}")
