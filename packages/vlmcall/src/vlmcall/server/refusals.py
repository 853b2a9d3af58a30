"""What a refusal says would be taken instead: a shorter reply, or the request without one of its fields."""

import re
from collections.abc import Iterable

from vlmcall.errors import TooLong

# Where a server gives no figure, the limit is halved, down to this.
_LEAST_GUESS = 128
_LIMIT_FIELD = re.compile(r"max[_ ]?(?:new|completion|output)?[_ ]?tokens|(?:output|completion) tokens", re.I)
_TOO_MUCH = re.compile(
    r"too (?:large|big|high|many)|exceed|at most|up to|(?:less|greater|more|larger) than|range|between|above"
    r"|maximum|limit|[<>≤]",
    re.I,
)
_NUMBER = re.compile(r"(?<![\w.-])\d{1,9}(?![\w-]|\.\d)", re.ASCII)
_ERROR_CODE = re.compile(r"\b(?:400|422)\b|(?:code|status|error)\W{1,4}\d+", re.I | re.ASCII)
_TOTAL = re.compile(r"requested (?:a total of |about |up to )?(\d+) tokens", re.I)
_OTHER_NAMES = {"response_format": "json_schema|structured output", "chat_template_kwargs": "chat_template"}


def room_left(error: TooLong, message: str, sent: int) -> int | None:
    """The tokens to ask for instead of `sent`, unless the prompt alone is too long."""
    names_sent = str(sent) in _NUMBER.findall(message)
    total = _TOTAL.search(message)
    prompt = error.tokens or (int(total[1]) - sent if total and names_sent else 0)
    if prompt > 0 and error.limit:
        room = error.limit - prompt - 1  # some servers refuse a sum that equals the context
        return room if 0 < room < sent else None
    return output_cap(message, sent) or (_halved(sent) if names_sent else None)


def output_cap(message: str, sent: int) -> int | None:
    """The most tokens that a reply may have, if the refusal is about that."""
    if not _LIMIT_FIELD.search(message):
        return None
    numbers = map(int, _NUMBER.findall(_ERROR_CODE.sub(" ", message)))
    if caps := [cap for cap in numbers if _LEAST_GUESS <= cap < sent]:
        return max(caps) - ("exclusive" in message)
    return _halved(sent) if _TOO_MUCH.search(message) else None


def _halved(sent: int) -> int | None:
    return sent // 2 if sent // 2 >= _LEAST_GUESS else None


def named_field(message: str, fields: Iterable[str]) -> str | None:
    """The first of `fields` that the message names, in snake case, camel case or words."""
    for name in fields:
        spellings = filter(None, [name.replace("_", "[_ -]?"), _OTHER_NAMES.get(name)])
        if re.search(rf"(?<![\w-])(?:{'|'.join(spellings)})(?![\w-])", message, re.I | re.ASCII):
            return name
    return None
