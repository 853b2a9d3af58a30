"""What is not fit to train on. Each check raises `ValueError`, so that the model is asked again."""

import re
from collections import Counter

import tracefmt
import vlmcall
from pagescore import sentences, support

# With `grounded`, the share of content words that must stand in one sentence: weak models mix sentences.
QUESTION_SUPPORT = 0.65
ANSWER_SUPPORT = 0.9
# A sentence that stands in for an answer has only its words to show that it is one.
QUOTE_SUPPORT = 0.8
# With more it is likely a table, in which words alone cannot tell the right cell from a wrong one.
MAX_NUMBERS = 2
MAX_REFERENCES = 5
_NUMBER = re.compile(r"\b\d+(?:[.,]\d+)*")
# A colon marks a caption, a label or a title. Those and references name a topic, and state nothing.
_WHOLE_SENTENCE = re.compile(r"[A-Z][^:=]{15,195}\.")
_REFERENCE_YEAR = re.compile(r"\.\s(?:19|20)\d\d[a-z]?\.\s")

LOOP_WORDS = 6
# The student sees the whole document, so it cannot know which page the writer meant.
_POINTS_AT_PAGE = re.compile(r"\b(this|these|the (given|provided|above)) (page|image)s?\b", re.IGNORECASE)
_POINTS_AT_PROMPT = re.compile(
    r"\b(the|this) (given )?(text|sentence|image|scenario|question)\b", re.IGNORECASE
)
_OFFERS_OPTIONS = re.compile(r"\b(of|for) the following\b[^:\n]*$", re.IGNORECASE)


def answer_text(reply: vlmcall.Reply) -> str:
    parsed = tracefmt.parse_reply(reply.text, reasoning=reply.reasoning)
    if parsed.problem:
        raise ValueError(parsed.problem)
    words = parsed.answer.casefold().split()
    runs = Counter(zip(*(words[start:] for start in range(LOOP_WORDS)), strict=False))
    if runs.total() >= LOOP_WORDS and len(runs) <= runs.total() / 2:
        raise ValueError("the reply goes round in a loop")
    return parsed.answer


def check_question(question: str, source_text: str) -> None:
    if _POINTS_AT_PAGE.search(question) or (source_text and _POINTS_AT_PROMPT.search(question)):
        raise ValueError("the question makes no sense away from its page")
    if _OFFERS_OPTIONS.search(question):
        raise ValueError("the question refers to options that it does not give")
    if source_text and not sentences_about(question, source_text):
        raise ValueError("the question is not about its pages' text")


def check_answer(answer: str, question: str, source_text: str) -> None:
    if answer.casefold() == question.casefold() or (source_text and support(answer, question) == 1):
        raise ValueError("the answer only repeats the question")
    bases = (f"{question}\n{sentence}" for sentence in sentences_about(question, source_text))
    if source_text and not any((support(answer, basis) or 0) >= ANSWER_SUPPORT for basis in bases):
        raise ValueError("the answer is not in the evidence")


def plain_sentences(text: str) -> list[str]:
    """Those that are whole, short enough to quote, and part of no table or list of references."""
    if len(_REFERENCE_YEAR.findall(text)) > MAX_REFERENCES:
        return []
    whole = filter(_WHOLE_SENTENCE.fullmatch, sentences(text))
    return [each for each in whole if len(_NUMBER.findall(each)) <= MAX_NUMBERS]


def sentences_about(question: str, text: str, share: float = QUESTION_SUPPORT) -> list[str]:
    wants_number = question.lower().startswith(("how many", "how much"))
    return [
        each
        for each in plain_sentences(text)
        if (support(question, each) or 0) >= share and (_NUMBER.search(each) or not wants_number)
    ]


def one_of(texts: list[str]) -> str:
    """A pattern for any of `texts`. `re.escape` writes escapes that other engines refuse."""
    return " ?(" + "|".join(re.sub(r"[][\\.+*?(){}|^$]", r"\\\g<0>", text) for text in texts) + ")"
