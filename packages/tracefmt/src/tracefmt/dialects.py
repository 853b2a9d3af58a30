"""Other people's chat rows. A column that belongs to the conversation is moved into it, or refused."""

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import runkit

FIELDS = frozenset({"format_version", "id", "messages", "images", "meta"})
_TEMPLATE = "chat_template_kwargs"
_IMAGE = re.compile(r"(?:image|img|picture|photo)s?(?:_?(?:path|file|filename|name|url)s?)?")
_SYSTEM = re.compile(
    rf"(?:{_TEMPLATE}\.)?(?:sys(?:tem)?_?(?:prompt|message|instruction)?s?|custom_instructions)"
)
_UNSUPPORTED = re.compile(
    r"(?:video|audio)s?(?:_(?:path|file|url)s?)?|(?:image|img)_?\d+|(?:\w+_)?(?:tools|functions)"
    rf"|developer(?:_(?:prompt|message|instruction)s?)?|instructions?"
    rf"|context|documents|history|prompt|options|choices|{_TEMPLATE}(?:\..*)?"
)
_ENCODED = re.compile(
    r"(?:decoded|encoded|base64|b64)_(?:image|img)s?|(?:image|img)s?_?(?:base64|b64|bytes|data)"
)
# Where a row came from, or who wrote it: a picture named there is not part of the conversation.
_PROVENANCE = re.compile(
    r"(?!.*(?:image|img|picture|photo))"
    r"(?:(?:\w+_)?(?:source|src|origin|original|provenance|from|u?u?id)s?(?:_\w+)?|\w*avatar\w*|meta_?data)"
)
_PLACEHOLDER = re.compile(r"(<image>)\n?")


def as_example_row(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """The row with its pictures under `images` and its instruction as a message, or a ValueError."""
    messages = row.get("messages")
    if row.keys() <= FIELDS or type(messages) is not list or _has_only_remarks(row):
        return row
    images = row.get("images")
    for name, value in _columns(row):
        if runkit.is_flag(value):
            continue
        if _IMAGE.fullmatch(name):
            listed = value if isinstance(value, list) else [value]
            if images and images not in (value, listed):
                raise ValueError(f"'{name}' and another column name different images; keep one, as 'images'")
            if not all(isinstance(each, str) for each in listed):
                raise ValueError(f"'{name}' must hold paths; save the images as files")
            images, messages = listed, _with_places(messages, len(listed))
        elif _SYSTEM.fullmatch(name):
            messages = _with_system(messages, name, value)
    for name, value in _other_columns(row):
        is_part = _UNSUPPORTED.fullmatch(name) or (not images and _is_picture(name, value))
        if is_part and not runkit.is_flag(value) and not _is_held(value, messages):
            raise ValueError(
                f"the model would not see '{name}'; put it into 'messages' or 'images', "
                "or under 'meta' if it is only a remark"
            )
    if not images and any(_get(each, "role") == "user" and "<image>" in _text(each) for each in messages):
        raise ValueError("the model would not see the picture for <image>; give its path under 'image'")
    return {**row, "messages": messages, "images": images}


def unused_columns_noter(path: Path) -> Callable[[Mapping[str, Any]], None]:
    """A function to call with each row of `path`. It names each column that is not used, once."""
    named = set(FIELDS)

    def note(row: Mapping[str, Any]) -> None:
        if row.keys() <= named or "messages" not in row:
            return
        if new := [name for name, _ in _other_columns(row) if name not in named]:
            named.update(new)
            runkit.note(f"{path}: these columns are not used: {runkit.one_line(', '.join(map(repr, new)))}.")

    return note


@functools.lru_cache(maxsize=1024)
def _name(key: str) -> str:
    return re.sub(r"[\s-]+", "_", key.strip().lower())


@functools.lru_cache(maxsize=1024)
def _is_remark(key: str) -> bool:
    return not any(pattern.fullmatch(_name(key)) for pattern in (_IMAGE, _SYSTEM, _UNSUPPORTED, _ENCODED))


def _has_only_remarks(row: Mapping[str, Any]) -> bool:
    """The usual case, which must cost next to nothing."""
    for key in row:  # noqa: SIM110
        if key not in FIELDS and (not _is_remark(key) or runkit.is_media(row[key])):
            return False
    return True


def _is_picture(name: str, value: Any) -> bool:
    return bool(_ENCODED.fullmatch(name)) or (runkit.is_media(value) and not _PROVENANCE.fullmatch(name))


def _is_held(value: Any, messages: list[Any]) -> bool:
    """Whether a text, or each text or message of a list, only repeats the conversation."""
    if isinstance(value, str):
        return any(_loose(value) in _loose(_text(message)) for message in messages)
    if not isinstance(value, list):
        return False
    turns = [(_get(message, "role"), _loose(_text(message))) for message in messages]
    asked = [message for message in messages if _get(message, "role") != "assistant"]
    return all(
        (each.get("role"), _loose(_text(each))) in turns
        if isinstance(each, dict)
        else isinstance(each, str) and _is_held(each, asked)
        for each in value
    )


def _loose(text: str) -> str:
    """Published sets often tidy the case and spacing of their messages, and not of the copy."""
    return " ".join(text.casefold().split())


def _columns(row: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each further column that holds something, and each of the chat template's arguments."""
    for key, cell in row.items():
        if key not in FIELDS:
            name = _name(key)
            is_nested = name == _TEMPLATE and isinstance(cell, dict)
            pairs = (
                [(f"{name}.{inner}", each) for inner, each in cell.items()] if is_nested else [(name, cell)]
            )
            yield from (pair for pair in pairs if not _is_blank(pair[1]))


def _other_columns(row: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for name, value in _columns(row):
        if runkit.is_flag(value) or not (_IMAGE.fullmatch(name) or _SYSTEM.fullmatch(name)):
            yield name, value


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "[]", "{}")
    return value in (None, [], {}) or (isinstance(value, float) and math.isnan(value))


def _get(item: Any, key: str) -> Any:
    """Rows are not validated yet, and a reader may have put `Part` objects into them."""
    return item.get(key) if isinstance(item, dict) else getattr(item, key, None)


def _parts(message: Any) -> list[Any]:
    content = _get(message, "content")
    return content if isinstance(content, list) else [{"type": "text", "text": content}]


def _text(message: Any) -> str:
    return "".join(str(_get(part, "text") or "") for part in _parts(message))


def _with_system(messages: list[Any], name: str, text: Any) -> list[Any]:
    if not isinstance(text, str):
        raise ValueError(f"'{name}' must be text")
    own = [_text(message) for message in messages if _get(message, "role") == "system"]
    if own and not any(text.strip() in each for each in own):
        raise ValueError(f"'{name}' and the system message differ; keep one")
    return messages if own else [{"role": "system", "content": text}, *messages]


def _with_places(messages: list[Any], count: int) -> list[Any]:
    """Where no part is an image, the pictures go where `<image>` stands, or before the first question."""
    if any(_get(part, "type") == "image" for message in messages for part in _parts(message)):
        return messages
    asking = [
        place for place, each in enumerate(messages) if isinstance(each, dict) and each.get("role") == "user"
    ]
    placed = list(messages)
    if marked := [place for place in asking if "<image>" in _text(messages[place])]:
        for place in marked:
            pieces = filter(None, _PLACEHOLDER.split(_text(messages[place])))
            parts = [
                {"type": "image"} if text == "<image>" else {"type": "text", "text": text} for text in pieces
            ]
            placed[place] = messages[place] | {"content": parts}
    elif asking:
        first = messages[asking[0]]
        placed[asking[0]] = first | {"content": [*[{"type": "image"}] * count, *_parts(first)]}
    return placed
