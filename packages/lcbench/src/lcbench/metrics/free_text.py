"""A whole reply against a reference, by rule alone: for when no judge extracts a short answer."""

import re

from lcbench.metrics.quantities import find_quantities, read_quantity
from lcbench.metrics.text import abstains, has_words, literal_list, token_f1, words, yes_or_no
from lcbench.metrics.typed_strict import NEGATIONS, strict_score
from lcbench.metrics.unspaced import has_unspaced

MAX_PHRASE_WORDS = 5
SIGNS_PER_WORD = 4
"""At most, in scripts without spaces."""

_ANSWER_CUE = re.compile(
    r"\banswer(?:\W{0,3}:| is\b:?)|答案(?:[是为為][:：]?|[:：])|答え[は:：]", re.IGNORECASE
)
_PAGE_CITATION = re.compile(
    r"\b(?:pages?|pp?\.)\s?\d+(?:(?:,\s?|\s?[-–]\s?| and )\d+)*"
    r"|第\s?[\d一二三四五六七八九十]+(?:[-–、和至到]\d+)*\s?[页頁]|(?<!\d)\d+\s?(?:ページ|페이지)|หน้า\s?\d+",
    re.IGNORECASE,
)
_ABOUT_PAGES = re.compile("page|[页頁]|ページ|페이지|หน้า", re.IGNORECASE)
_JOINED_NUMBERS = re.compile(r"(?<!\d)\d++(?:(?: ?[-–—~:/至到] ?| to )\d++)++")
_NEGATED = (
    rf" (?:(?:{'|'.join(sorted(NEGATIONS))})(?: very| quite| entirely| fully| really| completely)?|negative)"
)
_REFUSAL = re.compile(
    r"\b(?:not answerable|unanswerable|(?:cannot|can't|could not) be (?:answered|determined|found))\b"
    r"|[无無]法(?:回答|确定|確定)",
    re.IGNORECASE,
)


def refuses(text: str) -> bool:
    return abstains(text) or bool(_REFUSAL.search(text))


def free_text_score(question: str, gold: str, reply: str, answer_format: str = "") -> float:
    """A number must be the reply's last; a phrase must occur in it; sentences are compared by their words."""
    if refuses(gold) or refuses(reply):
        return float(refuses(gold) and refuses(reply))
    reply = _ANSWER_CUE.split(reply)[-1]
    if strict_score(gold, reply, answer_format) == 1:
        return 1.0
    if items := literal_list(gold):
        return sum(has_words(reply, str(item)) for item in items) / len(items)
    if wanted := read_quantity(gold):
        asked = find_quantities(question)
        stated = find_quantities(reply if _ABOUT_PAGES.search(question) else _PAGE_CITATION.sub("", reply))
        candidates = [quantity for quantity in stated if quantity not in asked] or stated
        return float(bool(candidates) and wanted.matches(candidates[-1], exact=answer_format != "Float"))
    gold_words, reply_words = words(gold), words(reply)
    if (answer := yes_or_no(gold)) is not None:
        return float(answer == yes_or_no(reply, whole=False))
    if gold_words == ["a"]:
        return float(bool(re.search(r"\bA\b(?! [a-z])", reply)))
    if has_unspaced(gold + reply) and len(gold_words) <= MAX_PHRASE_WORDS * SIGNS_PER_WORD:
        # Words share signs by chance (上海, 海口), so a short phrase earns nothing for some of them.
        is_there = f" {' '.join(gold_words)} " in f" {' '.join(reply_words)} "
        if is_there or (has_unspaced(gold) and len(gold_words) <= 2 * SIGNS_PER_WORD):
            return float(has_words(reply, gold))
    if len(gold_words) <= MAX_PHRASE_WORDS and has_words(reply, gold):
        return float(
            not re.search(f"{_NEGATED} {re.escape(' '.join(gold_words))} ", f" {' '.join(reply_words)} ")
        )
    # Repeating the question must earn nothing.
    given = {*words(question), "a", "is", "are", "was", "were", "it", "of", "in", "to", "and"}
    # A range or a date is right only as a whole, and a short phrase only with its numbers.
    needed = [words(joined) for joined in _JOINED_NUMBERS.findall(gold)]
    if len(gold_words) <= MAX_PHRASE_WORDS:
        needed += [[word] for word in gold_words if word not in given]
    if not all(_numbers(each) in _numbers(reply_words) for each in needed if _numbers(each).strip()):
        return 0.0
    if set(gold_words) <= given:
        return token_f1(gold_words, reply_words)
    return token_f1(*([word for word in side if word not in given] for side in (gold_words, reply_words)))


def _numbers(tokens: list[str]) -> str:
    """The numbers alone, each between spaces."""
    return f" {' '.join(token.lstrip('-0') or '0' for token in tokens if token[-1].isdigit())} "
