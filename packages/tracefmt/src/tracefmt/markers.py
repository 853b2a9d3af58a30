"""The markers that give an example its structure, and the one rule that keeps other text from being one."""

import re

COT = "<cot>"
THINK_OPEN, THINK_CLOSE = "<think>", "</think>"
ANSWER_OPEN, ANSWER_CLOSE = "<answer>", "</answer>"

# Only what tokenizers and trainers reserve: `List<int>`, `<td>` and `a<b, c>d` are ordinary text.
_ANGLE_NAMES = (
    "think|answer|cot|image|video|audio|img|bbox|ref-object|global-img|s|bos|eos|pad|unk|mask"
    r"|filename|reponame|unused\d+"
)
_SQUARE_NAMES = (
    "INST|IMG|IMG_BREAK|IMG_END|THINK|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS|TOOL_CONTENT"
    "|ARGS|CALL_ID|AUDIO|BEGIN_AUDIO|TRANSCRIBE|PREFIX|MIDDLE|SUFFIX|gMASK|sMASK|MASK"
)
RESERVED = re.compile(
    rf"</?(?:{_ANGLE_NAMES}|[a-z]{{2,20}}(?:_[a-z0-9]{{1,20}}){{1,6}})>"
    r"|<[|｜][^<>\s]{1,60}[|｜]>"
    rf"|(?-i:\[/?(?:{_SQUARE_NAMES})\])",
    re.IGNORECASE,
)
PAGE_LABEL = re.compile(r"^Page (\d{1,9}):", re.MULTILINE)
_LABEL_LIKE = re.compile(r"^([^\S\n]*Page \d+):", re.MULTILINE)
_LOOK_ALIKES = str.maketrans("<>[]", "‹›⟦⟧")
_TERMINAL_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def page_label(number: int) -> str:
    return f"Page {number}:"


def escape_tags(text: str) -> str:
    """Give tags and control tokens look-alike brackets: `</think>` becomes `‹/think›`."""
    return RESERVED.sub(lambda match: match[0].translate(_LOOK_ALIKES), text)


def escape(text: str) -> str:
    """Keep text from being a tag, a control token or a `Page N:` line. A second pass changes nothing."""
    return _LABEL_LIKE.sub(r"\1 -", escape_tags(text))


def printable(text: str) -> str:
    """Keep a document's or a model's text from steering the terminal that shows it."""
    return _TERMINAL_CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
