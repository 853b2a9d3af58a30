"""A model's reply, split into thinking and answer. This module imports nothing heavy."""

import re
from typing import Literal, NamedTuple

from tracefmt.markers import ANSWER_CLOSE, ANSWER_OPEN
from tracefmt.thinking import split_thinking

# Control tokens that some families put around their answer.
_MARKS = re.compile(
    r"<\|(?:(?:begin|end)_of_(?:box|solution|answer)|(?:START|END)_(?:RESPONSE|TEXT))\|>"
    r"|\[END FINAL RESPONSE\]"
)
_TURN_ENDS = re.compile(
    r"(?:(?:<[|｜](?:im_end|eo[tm](?:_id)?|end(?:[_▁]?of[_▁]?[a-z_▁]{1,16})?|return|user)[|｜]>"
    r"|<end_of_(?:turn|utterance)>|<turn\|>|<eos>|</s>)\s*+)++",
    re.IGNORECASE,
)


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
    taken_out = split_thinking(prefill + reasoning) if reasoning else None
    thinking, answer, never_closed = split_thinking(without_marks(text if reasoning else prefill + text))
    if taken_out:
        parts = (taken_out.thinking, taken_out.answer.strip(), thinking)
        thinking = without_marks("\n".join(filter(None, parts)))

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


def without_marks(text: str) -> str:
    """The text without the control tokens that mark its answer, as GLM's do, or that end its turn."""
    text = _MARKS.sub("", text)

    def unless_last(ends: re.Match[str]) -> str:
        if ends.end() < len(text):
            return ends[0]
        # In HTML, `</s>` ends struck-out text.
        is_html = ends[0].startswith("</s>") and text.rfind("<s>") > text.rfind("</s>", 0, ends.start())
        return "</s>" if is_html else ""

    return _TURN_ENDS.sub(unless_last, text)


def without_answer_tags(answer: str) -> str:
    """What stands inside `<answer>` tags that enclose the whole text, or else the text."""
    answer = answer.strip()
    if answer.startswith(ANSWER_OPEN) and answer.endswith(ANSWER_CLOSE):
        return answer[len(ANSWER_OPEN) : -len(ANSWER_CLOSE)].strip()
    return answer
