"""Reading the extractor's reply. One that cannot be read raises ValueError; it never becomes a score."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import runkit
import tracefmt
import vlmcall
from pagescore.extractor import Ask
from pagescore.prompts import EVIDENCE, SCORE
from tracefmt.replies import without_marks

# Models write LaTeX in JSON without doubling its backslashes: `\frac` would decode to a form feed and "rac".
_LATEX = (
    r"[bfr][a-z]"
    r"|t(?:ext[a-z]*|imes|heta|anh?|au|riangle[a-z]*|ilde|frac|herefore)(?![a-zA-Z])"
    r"|to(?:p)?(?![a-zA-Z]| [a-z]{2})"
    r"|n(?:eq|abla|otin|mid|leq|geq|ewline|onumber|parallel)(?![a-zA-Z])"
    r"|n(?:u|e|i|ot|eg)(?=[_^${}=(\\]| [\\=0-9])"
)
_BACKSLASH = re.compile(rf'\\(?!{_LATEX})(?:["\\/bfnrt]|u[0-9a-fA-F]{{4}})|(\\)')
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")
_SENTENCES = re.compile(r".*(?:[.!?](?=\s)|[。！？]|\n)", re.DOTALL)
_WORDS = re.compile(r".*\s", re.DOTALL)


class Finding(NamedTuple):
    evidence: str
    score: float
    reply: vlmcall.Reply


def read_finding(
    reply: vlmcall.Reply, ask: Ask, *, limit: int = 0, quotes: Sequence[str] = (), floor: float = 0
) -> Finding:
    """`limit` and `quotes` bound the evidence; `floor` is this page's least score."""
    parsed = tracefmt.parse_reply(reply.text, reasoning=reply.reasoning, cut_off=reply.cut_off)
    # Evidence may quote a `</think>`, which is no end of thinking.
    is_bare = reply.text.lstrip().startswith(("{", "```")) and not reply.cut_off
    if parsed.problem and not is_bare:
        raise ValueError(parsed.problem)
    fields = _json_object(without_marks(reply.text) if is_bare else parsed.answer)
    for key in ask.value:
        if key not in fields:
            raise ValueError(f"the reply has no '{key}'")

    score = max(floor, _score(fields[SCORE])) if SCORE in ask.value else 0
    evidence = _evidence(fields[EVIDENCE], 0 if quotes else limit) if EVIDENCE in ask.value else ""
    if quotes and evidence and evidence not in quotes:
        raise ValueError("the evidence is none of the page's passages, so the server ignores the schema")
    if not evidence and (ask is Ask.EVIDENCE_ONLY or (ask is Ask.BOTH and score)):
        raise ValueError("the reply gives no evidence for a relevant page")
    return Finding(evidence, score, reply)


def _json_object(text: str) -> dict[str, Any]:
    if "{" not in text:
        raise ValueError("the reply is not JSON, so the server ignores the schema that was sent")
    repaired = _BACKSLASH.sub(lambda match: r"\\" if match[1] else match[0], text[text.index("{") :])
    try:
        fields: dict[str, Any] = json.JSONDecoder(strict=False).raw_decode(repaired)[0]
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"the reply is broken JSON ({runkit.one_line(error, 80)})") from error
    return fields


def _score(value: object) -> float:
    if not re.fullmatch(r"10(\.0+)?|[0-9](\.[0-9]+)?", str(value).strip()):
        raise ValueError(f"'{SCORE}' is {value!r:.40}, not a number from 0 to 10")
    return float(str(value))


def _evidence(value: object, limit: int) -> str:
    if not isinstance(value, str):
        raise ValueError(f"'{EVIDENCE}' is not text")
    if found := _NOT_TEXT.search(value):
        raise ValueError(f"'{EVIDENCE}' holds the control character {found[0]!a}")
    if 0 < limit <= len(value):
        # The cut, ours or the schema's, may fall inside a number: keep what is finished.
        cut = value[:limit]
        finished = (match[0] for pattern in (_SENTENCES, _WORDS) if (match := pattern.match(cut)))
        value = next((text for text in finished if len(text) > limit / 2), cut)
    return value.replace("\r\n", "\n").strip()
