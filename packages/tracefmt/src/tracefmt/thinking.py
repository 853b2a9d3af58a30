"""Where a reply thinks, in any model family's tags. A tag that the text only talks about is text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tracefmt.markers import ANSWER_CLOSE, ANSWER_OPEN

_NAME = r"(?:\w{1,12}:)?(?:think(?:ing)?|thoughts?|reasoning)"
_OPENING = (
    rf"<{_NAME}>|(?-i:\[THINK(?:ING)?\])|◁think▷|<\|(?:begin_of_|start_)?{_NAME}(?:_start)?\|>"
    r"|<\|channel>thought|<\|channel\|>analysis<\|message\|>|<unused94>(?:thought)?"
)
_CLOSING = (
    rf"</{_NAME}>|(?-i:\[/THINK(?:ING)?\])|◁/think▷|<\|(?:(?:end_of_|end_|/){_NAME}|{_NAME}_end)\|>"
    r"|<channel\|>|(?:<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>"
    r"|<unused95>|(?-i:\[BEGIN FINAL RESPONSE\])"
)
_TAG = rf"(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})"
_GAP = "[ `'\"‘’“”「」]"
_JOINT = (
    rf"{_GAP}{{1,3}}(?:and|or|to|und|oder|et|ou|y|e|o|en|и|или|&){_GAP}{{1,3}}"
    rf"|{_GAP}{{0,3}}(?:[和与與及或と와과、,/]|以及){_GAP}{{0,3}}"
)
# As in "between <think> and </think>" or, within a sentence, "in <think>...</think>".
_PAIR = rf"(?:{_OPENING})(?:{_JOINT})(?:{_CLOSING})|(?<=\w )(?:{_OPENING}) ?(?:\.\.\.|…) ?(?:{_CLOSING})"
_SPAN = r"(?<![`a-z0-9])(?P<ticks>`++)[^`\n]++(?P=ticks)(?![`a-z0-9])"
_FENCE = r"(?<!`)```++[^`\n]*+\n(?:[^`]++|`(?!``))*+```++(?![a-z])"
_IN_ANSWER = re.compile(rf"(?=[<\[◁`])(?:{_FENCE}|{_SPAN}|{_PAIR}|{_TAG})", re.IGNORECASE)
# Thinking often leaves a fence open, which must not hide its end.
_IN_THINKING = re.compile(rf"(?=[<\[◁`])(?:{_SPAN}|{_PAIR}|{_TAG})", re.IGNORECASE)
_FAMILY = re.compile("channel|unused|think|thought|reason")


class Split(NamedTuple):
    thinking: str
    answer: str
    is_open: bool
    """The text ends inside its thinking."""


def split_thinking(text: str) -> Split:
    """The answer follows the last thinking, or else precedes it. A template may have opened the first."""
    pieces, start = [], 0
    before, is_open = "", False  # `before` stands ahead of the last thinking
    for tag in _tags(text):
        piece = text[start : tag.start()]
        if tag["opening"] and not is_open:
            # A model that thinks in `think` tags answers after them. Other tags may explain an answer.
            before = "" if _family(tag) == "think" else piece if piece.strip() else before
        elif not is_open:
            before = ""
        pieces.append(piece if tag["opening"] else piece + "\n")
        start, is_open = tag.end(), bool(tag["opening"])
    thinking, rest = "".join(pieces), text[start:]
    if is_open:
        return Split((thinking + rest).strip(), "", True)
    if not rest.strip() or (ANSWER_CLOSE in before and ANSWER_OPEN not in rest):
        thinking, rest = thinking.replace(before, "", 1), before + rest
    return Split(thinking.strip(), rest, False)


def starts_in_thinking(text: str) -> bool:
    """Whether it closes thinking that it did not open, as under a chat template that opens it."""
    first = next(_tags(text), None)
    return first is not None and not first["opening"]


def _tags(text: str) -> Iterator[re.Match[str]]:
    """The tags that open or close thinking: all but those in code, or in a pair that a sentence names."""
    family, position = "", 0  # the family of the thinking that is open
    while found := (_IN_THINKING if family else _IN_ANSWER).search(text, position):
        position = found.end()
        if not (found["opening"] or found["closing"]):
            continue
        own = _family(found)
        if not family or own in (family, ""):
            family = own if found["opening"] else ""
            yield found


def _family(tag: re.Match[str]) -> str:
    """Empty for a tag that starts the answer after any thinking."""
    found = _FAMILY.search(tag[0].lower())
    return found[0] if found else ""
