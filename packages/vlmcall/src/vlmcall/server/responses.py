"""The one place where a server's response becomes a whole reply, a cut-off reply or a failure."""

import re
from typing import Any

import orjson

from runkit import ending_of, one_line
from vlmcall.errors import RequestRefused
from vlmcall.messages import Reply

_REASONING_FIELDS = ("reasoning", "reasoning_content", "thinking", "reasoning_text", "reasoning_details")
_ANSWER_CHUNKS = ("text", "output_text")
_BROKEN_OFF = re.compile(r"error|fail|abort|cancel|timed?.?out|deadline", re.I)


class ErrorInBody(ValueError):
    """A gateway answered 200, and put its provider's error in the body."""

    def __init__(self, error: object) -> None:
        code = error.get("code") if isinstance(error, dict) else None
        self.status = int(str(code)) if str(code).isdecimal() and 400 <= int(str(code)) < 600 else 502
        self.payload = orjson.dumps({"error": error})


def read_reply(payload: bytes) -> Reply:
    """Raises `RequestRefused` for a reply that was withheld, and `ValueError` for any other failure."""
    try:
        body = orjson.loads(payload)
        if error := body.get("error") or (choice := body["choices"][0]).get("error"):
            raise ErrorInBody(error)
        message = choice.get("message") or {"content": choice["text"]}
        text, thinking = _chunks(message.get("content"))
        apart = next(filter(None, map(message.get, _REASONING_FIELDS)), None)
        reasoning = "".join(_chunks(apart)) or thinking
        finish = _finish(choice, message)
        usage = body.get("usage") or {}
        thought = int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0)
        return Reply(text, reasoning, finish, *_counts(usage, finish), reasoning_tokens=thought)
    except (LookupError, TypeError, AttributeError, orjson.JSONDecodeError) as error:
        raise ValueError(f"its reply is not a completion: {payload[:120]!r}") from error


def _finish(choice: dict[str, Any], message: dict[str, Any]) -> str:
    reason = choice["finish_reason"]
    ending = ending_of(str(reason))
    # A gateway may call every ending that it does not know "stop".
    native = str(choice.get("native_finish_reason"))
    if ending == "stop" and (ending_of(native) != "failed" or _BROKEN_OFF.search(native)):
        ending, reason = ending_of(native), native
    if ending == "withheld" or message.get("refusal"):
        raise RequestRefused("withheld by the provider", one_line(message.get("refusal") or reason, 200))
    if ending == "failed":
        raise ValueError(f"it gave up on the request (finish_reason is {reason!r:.60})")
    return ending


def _chunks(content: Any) -> tuple[str, str]:
    """The answer and the thinking in a string, a typed chunk or a list of them."""
    if content is None or isinstance(content, str):
        return content or "", ""
    if isinstance(content, list):
        pieces = [_chunks(chunk) for chunk in content]
        return "".join(text for text, _ in pieces), "".join(thinking for _, thinking in pieces)
    kind = content.get("type", "text")
    if content.get("thought") or any(word in kind for word in ("think", "reason", "thought", "summary")):
        inner = next(filter(None, map(content.get, (kind, "text", "content", "summary"))), None)
        return "", "".join(_chunks(inner))
    if kind == "refusal":
        raise RequestRefused("withheld by the provider", one_line(content.get("refusal"), 200))
    return _chunks(content["text"]) if kind in _ANSWER_CHUNKS else ("", "")


def _counts(usage: dict[str, Any], finish: str) -> tuple[int, int]:
    prompt, output = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    if finish == "length" and prompt:  # some count hidden thinking only in the total
        output = max(output, int(usage.get("total_tokens") or 0) - prompt)
    cached = int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
    # Some leave the cached part of a prompt out of its count.
    return prompt + cached if cached > prompt else prompt, output
