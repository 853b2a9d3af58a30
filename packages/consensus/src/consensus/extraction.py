"""Where in a reply the final answer stands."""

import re

from consensus.notation import closing_brace, has_chinese, normalise
from consensus.units import find_unit
from consensus.verdicts import Unreadable

_TAG = re.compile(r"</?(?:think|answer)\b", re.IGNORECASE)
_ANSWER_TAG = re.compile(r"<(/?)answer\s*>", re.IGNORECASE)
_BOX = re.compile(r"\\(?:boxed|fbox)\s*\{")
_JOINER = re.compile(r"(?:[,;]|,? ?(?:or|and|或|和))(?: ?[A-Za-z]\S{0,4} ?=)?")
_MARKER = re.compile(
    r"(?:\b(?:answer|(?:correct|right) (?:option|choice))[*\s]{0,4}(?:is\b|should be\b|would be\b|[:：=])"
    r"|^[#* ]*final answer[* ]*$|答案?[是为:：]|故选)[:：]?",
    re.IGNORECASE | re.MULTILINE,
)
_CONCLUSION = re.compile(
    r"(?:^|[,;，] ?)\**(?:(?:therefore|thus|hence|so)\b|所以|因此|∴)[,，]?", re.IGNORECASE
)
_SENTENCE_END = re.compile(r"(?<!\b[A-E]\.)(?<!\b[Ss]q\.)(?<=[.!?])\s+(?=[A-Z*])|(?<=。)|\n")
_SECOND_THOUGHT = re.compile(
    r"[\dπ√]|\b(?:wait|actually|but|however|no|not|wrong|or|instead|mistake|cannot)\b|不|但|或", re.IGNORECASE
)
_CLOSING_CHARACTERS = 4000


def final_answer(reply: str, *, reasoning: str = "", cut_off: bool = False) -> str | None:
    """The text of a reply's answer: in `<answer>`, else in the last `\\boxed`, else its closing statement.

    The thinking is never searched. None if the reply was cut off or has nothing after its thinking.
    """
    if cut_off:
        return None
    if _TAG.search(reply):
        from tracefmt import parse_reply

        parsed = parse_reply(reply, reasoning=reasoning)
        if parsed.state != "complete":
            return None
        reply = parsed.answer
    if tags := list(_ANSWER_TAG.finditer(reply)):
        if len(tags) < 2 or (tags[-2][1], tags[-1][1]) != ("", "/"):
            return None
        return _narrow(reply[tags[-2].end() : tags[-1].start()], is_reply=False) or None
    return _narrow(reply, is_reply=True) or None


def stated_answer(text: str) -> str:
    """For text that may be a bare answer or a whole reply. A bare answer is kept whole."""
    answer = final_answer(text) if _TAG.search(text) else _narrow(text, is_reply=False)
    if not answer:
        raise Unreadable("it has no final answer" if text.strip() else "it is empty")
    return answer


def _narrow(text: str, is_reply: bool) -> str:
    text = text.strip()[-_CLOSING_CHARACTERS * 25 :]
    if boxes := list(_BOX.finditer(text)):
        return _boxed(text, boxes)
    if not (re.search(r"[A-Za-z]{3}|\b[Ss]o\b|∴", text) or has_chinese(text)):
        return text
    closing = text[-_CLOSING_CHARACTERS:]
    if markers := list(_MARKER.finditer(closing)):
        stated, *later = _sentences(re.sub(r"^\*\*(?=\s)|^\s*\}", "", closing[markers[-1].end() :])) or [""]
        if not any(map(_SECOND_THOUGHT.search, later)):
            return _unbold(stated)
        if not any(map(_CONCLUSION.search, later)):
            return " ".join([stated, *later]) if not later[0][:1].isalpha() else "\n".join([stated, *later])
    sentences = _sentences(closing) or [""]
    last = sentences[-1]
    if len(sentences) > 1 and re.search(r"(?:[:：=]|\bis)$", sentences[-2]):
        last = f"{sentences[-2].rstrip(':：')} {last}" if re.search(r"\bis:?$|=$", sentences[-2]) else last
    if conclusions := list(_CONCLUSION.finditer(last)):
        return _unbold(last[conclusions[-1].end() :])
    is_list = len(sentences) > 1 and not re.search(r"[.!?。:：]$", sentences[-2]) and len(sentences[-2]) < 30
    return _unbold(last) if is_reply and not is_list else text


def _sentences(text: str) -> list[str]:
    text = re.sub(r"\\\[\s*(.{0,1000}?)\s*\\\]|\$\$\s*(.{0,1000}?)\s*\$\$", r"\1\2", text, flags=re.DOTALL)
    return [sentence.strip() for sentence in _SENTENCE_END.split(text) if sentence.strip(" *\r")]


def _unbold(text: str) -> str:
    """Drop the half of a bold span whose other half lay before the answer."""
    return re.sub(r"^\s*\*\*|\*\*(?=\.?\s*$)", "", text).strip() if text.count("**") % 2 else text.strip()


def _boxed(text: str, boxes: list[re.Match[str]]) -> str:
    """The last box with its unit, and any boxes joined to it: "\\boxed{2} or \\boxed{8}" is not 8."""
    answer, limit = "", len(text)
    for box in reversed(boxes[-20:]):
        end = closing_brace(text, box.end())
        if end is None or end > limit:
            break
        inside, after = text[box.end() : end].strip(), text[end + 1 : limit]
        following = normalise(re.split(r"\.(?:\s|$)|[。\n]", after[:200])[0]).strip("* ")
        if answer:
            if not _JOINER.fullmatch(normalise(after[:200])):
                break
            answer = f"{inside}{' or' if re.search('or|and|或|和', after) else ','} {answer}"
        else:
            answer = _with_continuation(inside, following)
        limit = box.start()
    return answer


def _with_continuation(inside: str, following: str) -> str:
    if re.match(r"[π√^/]", following):
        return f"({inside}){following}"
    if re.match(r"\+|-\s?\d|(?:or|或) ?[-\d√\\]", following):
        return f"{inside} {following}"
    words = following.replace(",", " ,").split()
    for count in (3, 2, 1):
        unit = " ".join(words[:count])
        if unit == "%" or (find_unit(unit) and (unit != "in" or len(words) == 1)):
            return f"{inside} {unit}"
    return inside
