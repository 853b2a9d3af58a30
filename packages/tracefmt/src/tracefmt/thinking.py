"""Where a reply thinks, in any model family's tags. A tag that the text only talks about is text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NAME = r"(?:\w{1,12}:)?(?:think(?:ing)?|thoughts?|reasoning)"
_OPENING = (
    rf"<{_NAME}>|(?-i:\[THINK(?:ING)?\])|◁think▷|<\|(?:begin_of_|start_)?{_NAME}(?:_start)?\|>"
    r"|<\|channel>thought|<\|channel\|>analysis<\|message\|>"
)
_CLOSING = (
    rf"</{_NAME}>|(?-i:\[/THINK(?:ING)?\])|◁/think▷|<\|(?:(?:end_of_|end_|/){_NAME}|{_NAME}_end)\|>"
    r"|<channel\|>|(?:<\|end\|><\|start\|>assistant)?<\|channel\|>final<\|message\|>"
)
_TAG = re.compile(rf"(?=[<\[◁])(?:({_OPENING})|{_CLOSING})", re.IGNORECASE)
_STEM = re.compile("channel|think|thought|reason")
_QUOTES = "`'\"‘’“”「」"
_AFTER_WORD = re.compile(r"(?:[^\W\d_],? ?|\()\Z")
_SENTENCE_GOES_ON = re.compile(r" [a-z]|[.,;:)?!]")
# The most characters between the two tags of a pair that a sentence names.
_PAIR_CHARACTERS = 80


class Split(NamedTuple):
    thinking: str
    answer: str
    is_open: bool
    """The text ends inside its thinking."""


def split_thinking(text: str) -> Split:
    """The answer is what follows the last thinking. A chat template may have opened the first."""
    pieces, start, is_open = [], 0, False
    for tag in _tags(text):
        pieces.append(text[start : tag.start()] + ("" if tag[1] else "\n"))
        start, is_open = tag.end(), bool(tag[1])
    thinking, rest = "".join(pieces), text[start:]
    return Split((thinking + rest).strip(), "", True) if is_open else Split(thinking.strip(), rest, False)


def starts_in_thinking(text: str) -> bool:
    """Whether it closes thinking that it did not open, as under a chat template that opens it."""
    first = next(_tags(text), None)
    return first is not None and not first[1]


def _tags(text: str) -> Iterator[re.Match[str]]:
    """The tags that open or close thinking."""
    family = ""  # of the thinking that is open
    named: re.Match[str] | None = None  # an opening tag that was only talked about
    fences = seen = 0
    for tag in _TAG.finditer(text):
        fences, seen = fences + text.count("```", seen, tag.start()), tag.start()
        is_fenced, own = fences % 2 == 1, _STEM.findall(tag[0].lower())[0]
        before, after = text[max(0, tag.start() - 3) : tag.start()], text[tag.end() : tag.end() + 2]
        if family and own != family:
            continue
        if before and after and before[-1] in _QUOTES and after[0] in _QUOTES:
            continue
        if tag[1]:
            if is_fenced or _AFTER_WORD.search(before) or _is_mid_line(before, after):
                named = tag
                continue
            family = own
        elif named and (is_fenced or _is_pair(text, named, tag)):
            named = None
            continue
        elif not family and before[-1:] == " " and _is_in_sentence(before, after):
            continue
        else:
            family, named, fences = "", None, 0
        yield tag


def _is_mid_line(before: str, after: str) -> bool:
    return before[-1:] == after[:1] == " " and bool(before.rpartition("\n")[2].strip())


def _is_in_sentence(before: str, after: str) -> bool:
    return bool(_AFTER_WORD.search(before) and _SENTENCE_GOES_ON.match(after))


def _is_pair(text: str, opening: re.Match[str], closing: re.Match[str]) -> bool:
    """As in `<think> and </think>` or `<think>...</think>`."""
    if closing.start() - opening.end() > _PAIR_CHARACTERS:
        return False
    inside = text[opening.end() : closing.start()]
    return "\n" not in inside and (inside[-1:] == " " or inside[:1] != " ")
