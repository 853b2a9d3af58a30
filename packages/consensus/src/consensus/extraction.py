"""Where in a reply the final answer stands."""

import re
from contextlib import suppress

from consensus.answers import Labelled, Words
from consensus.matching import match
from consensus.notation import closing_brace, has_chinese, normalise
from consensus.patterns import pattern
from consensus.reading import read
from consensus.units import find_unit
from consensus.verdicts import Unreadable

# tracefmt knows which tags each model family thinks in; text with no tag at all need not go there.
_TAG = pattern(r"(?i:</?(?:think|answer)\b)|</?[A-Za-z|｜][^<>\s]{2,40}>|\[/?[A-Z_]{4,20}\]|◁")
_OTHER_MARKUP = pattern(r"<(?!/?answer>)[^ \d=]|\[/?[A-Z]|◁|```")
_ANSWER_TAG = pattern(r"<(/?)answer\s*>", re.IGNORECASE)
_MAY_BE_PROSE = pattern(r"[A-Za-z]{3}|\b[Ss]o\b|∴|####")
_BOX = pattern(r"\\(?:boxed|fbox)\s*\{")
_JOINER = pattern(r"(?:[,;]|,? ?(?:or|and|或|和))(?: ?[A-Za-z]\S{0,4} ?=)?")
_MARKER = pattern(
    r"(?:\b(?:answer|(?:correct|right) (?:option|choice))[*\s]{0,4}(?:is\b|should be\b|would be\b|[:：=])"
    r"|\bfinal (?:answer|result)[* ]*(?:is\b|[:：=]|[-–—] |(?=[$\d]))"
    r"|^[#* ]*(?:final )?answer[* ]*$|^#### ?(?=[^\n]{1,40}\Z)(?!\d+\. |[A-Za-z]+ )"
    r"|答案?[是为為:：]|答え[は:：]|故选)[:：]?",
    re.IGNORECASE | re.MULTILINE,
)
_CONCLUSION = pattern(r"(?:^|[,;，] ?)\**(?:(?:therefore|thus|hence|so)\b|所以|因此|∴)[,，]?", re.IGNORECASE)
_FINAL = pattern(r"final (?:answer|result)|####|最[终終后後](?:的な?|の)?答", re.IGNORECASE)
# All that may stand before a marker that opens its sentence.
_OPENING = pattern(
    r"(?:[\W_]|(?:therefore|thus|hence|so|then|finally|in conclusion|wait|actually|no|sorry|correction"
    r"|the|my|our|correct(?:ed)?|right)\b|所以|因此|故|综上(?:所述)?|等等|不对|正确的?|本题的?|よって|したがって)*+",
    re.IGNORECASE,
)
_SENTENCE_END = pattern(r"(?<!\b[A-E]\.)(?<!\b[Ss]q\.)(?<=[.!?])\s+(?=[A-Z*])|(?<=。)|\n")
_SECOND_THOUGHT = pattern(
    r"[\dπ√]|\b(?:wait|actually|but|however|no|not|wrong|or|instead|mistake|cannot)\b|不|但|或", re.IGNORECASE
)
_EXPLANATION = pattern(
    r"(?<=[.。\n*])\s?[*#]* ?(?:here(?: is|'s) (?:why|how)|(?:this is )?because\b"
    r"|(?:explanation|reason(?:ing)?|理由|解析)\**[:：])",
    re.IGNORECASE,
)
_RETRACTION = pattern(r"\b(?:wait|actually|instead|mistake|correction)\b|等等|不对", re.IGNORECASE)
_DOUBT = pattern(
    r"\W*(?:(?:wait|oops|actually|correction|I made an? (?:mistake|error))\b|等等|不对)", re.IGNORECASE
)
_CLOSING_CHARACTERS = 4000


def final_answer(reply: str, *, reasoning: str = "", cut_off: bool = False) -> str | None:
    """The text of a reply's answer: in `<answer>`, else the last that it boxes or states, else its close.

    The thinking is never searched. None if the reply was cut off or has nothing after its thinking.
    """
    if cut_off:
        return None
    reply = _after_thinking(reply, reasoning)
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


def _after_thinking(reply: str, reasoning: str) -> str:
    """Empty if the thinking never ends."""
    # The format that our prompts ask for needs no parser.
    thinking, closed, rest = reply.removeprefix("<think>").partition("</think>")
    if closed:
        if rest.lstrip(" ").startswith(("\n", "<answer>")) and not _OTHER_MARKUP.search(rest):
            return rest
    elif not _OTHER_MARKUP.search(thinking):
        return "" if reply.startswith("<think>") else reply
    if not _TAG.search(reply):
        return reply
    from tracefmt import parse_reply

    boxed = reply.replace("<|begin_of_box|>", "\\boxed{").replace("<|end_of_box|>", "}")
    return parse_reply(boxed, reasoning=reasoning).answer


def _narrow(text: str, is_reply: bool) -> str:
    text = text.strip()
    if not (_MAY_BE_PROSE.search(text) or has_chinese(text)):
        return text
    if len(text) > _CLOSING_CHARACTERS:
        text = re.sub(r"\s{9,}", lambda gap: "\n" if "\n" in gap[0] else " ", text)[
            -_CLOSING_CHARACTERS * 25 :
        ]
    if boxes := list(_BOX.finditer(text)):
        return _last_word(text, boxes)
    closing = text[-_CLOSING_CHARACTERS:]
    if markers := list(_MARKER.finditer(closing)):
        rest = re.sub(r"^\*\*(?=\s)|^\s*\}", "", closing[markers[-1].end() :])
        if (why := _EXPLANATION.search(rest, 2)) and not _RETRACTION.search(rest):
            rest = rest[: why.start()]
        stated, *later = _sentences(rest) or [""]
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


def _last_word(text: str, boxes: list[re.Match[str]]) -> str:
    """The last box, unless the reply goes on to give another answer: then the box was a step on the way."""
    boxed, last = _boxed(text, boxes), boxes[-1]
    after = text[(closing_brace(text, last.end()) or len(text)) + 1 :][-_CLOSING_CHARACTERS:]
    sentences = _sentences(after) or [""]
    is_stated = bool(_MARKER.search(after)) and any(map(_states_answer, sentences))
    if is_stated:
        after = "\n".join(each for each in sentences if _states_answer(each) or not _MARKER.search(each))
    elif not (_concludes(sentences[-1]) or (_MARKER.search(after) and any(map(_DOUBT.match, sentences)))):
        return boxed
    later = _narrow(after, is_reply=True)
    is_announced = is_stated and bool(
        _FINAL.search(after) or re.search(r"(?i)(?:answer|答[案え])\**\s?[:：]", after)
    )
    try:
        stated = read(later)
    except Unreadable:
        return later if is_announced and re.search(r"\d", later) else boxed
    with suppress(Unreadable):
        if match(read(boxed), stated, rounding=True):
            return boxed
    value = stated.answer if isinstance(stated, Labelled) else stated
    if isinstance(value, Words) and (not is_announced or re.search(r"\b(?:above|box|boxed)\b", value.text)):
        return boxed  # "This answer is reasonable."
    if is_stated:
        return later
    # A mere "so" does not overrule a box that was called the answer, and of two conclusions neither is sure.
    own_sentence = (_sentences(text[max(0, last.start() - 200) : last.end()]) or [""])[-1]
    if _MARKER.search(own_sentence):
        return boxed
    # What follows a doubt, or a "so" within a sentence, may be a correction or only a remark.
    is_sure = _CONCLUSION.match(sentences[-1]) and not _CONCLUSION.search(own_sentence)
    return later if is_sure else ""


def _states_answer(sentence: str) -> bool:
    """A marker that is neither final nor first makes a remark: "In radians, the answer is 0.7"."""
    marker = _MARKER.search(sentence)
    return bool(marker and (_FINAL.search(sentence) or _OPENING.fullmatch(sentence, 0, marker.start())))


def _concludes(sentence: str) -> bool:
    """Whether it has a "so" that leads straight to its marker, if it has one."""
    conclusions, marker = list(_CONCLUSION.finditer(sentence)), _MARKER.search(sentence)
    return any(not marker or _OPENING.fullmatch(sentence, each.end(), marker.start()) for each in conclusions)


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
