"""A model's reply, split into thinking and answer. This module imports nothing heavy."""

from typing import Literal, NamedTuple

from tracefmt.markers import ANSWER_CLOSE, ANSWER_OPEN, THINK_CLOSE, THINK_OPEN


class ParsedReply(NamedTuple):
    state: Literal["complete", "cut_off", "no_answer"]
    thinking: str
    answer: str
    """All that follows the thinking, `<answer>` tags included. Empty unless the reply is complete."""
    problem: str = ""
    """Why the reply is not complete, in words for a user."""


def parse_reply(text: str, *, reasoning: str = "", cut_off: bool = False, prefill: str = "") -> ParsedReply:
    """Split a reply, whether its thinking is inline, was opened by the prompt, or was taken out by a server.

    `reasoning` is the thinking that the server took out; `prefill` is the text that the reply continues.
    """
    whole = f"{prefill}{reasoning}{THINK_CLOSE}{text}" if reasoning else prefill + text
    thinking, _, answer = whole.rpartition(THINK_CLOSE)
    never_closed = THINK_OPEN in answer
    if never_closed:
        thinking, answer = whole, ""
    thinking = thinking.replace(THINK_OPEN, "").replace(THINK_CLOSE, "\n").strip()

    if cut_off:
        return ParsedReply("cut_off", thinking, "", "the reply was cut off; allow more tokens")
    if without_answer_tags(answer):
        return ParsedReply("complete", thinking, answer.strip())
    if never_closed:
        problem = "the reply never closes its thinking"
    elif reasoning and not text.strip():
        problem = "the server filed the whole reply as reasoning; its reasoning parser may not suit the model"
    else:
        problem = "the reply has no answer"
    return ParsedReply("no_answer", thinking, "", problem)


def without_answer_tags(answer: str) -> str:
    """What stands inside `<answer>` tags that enclose the whole text, or else the text."""
    answer = answer.strip()
    if answer.startswith(ANSWER_OPEN) and answer.endswith(ANSWER_CLOSE):
        return answer[len(ANSWER_OPEN) : -len(ANSWER_CLOSE)].strip()
    return answer
