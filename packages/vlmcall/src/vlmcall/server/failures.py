"""What an HTTP failure means: try again, drop this request, or stop the run."""

import contextlib
import email.utils
import re
import time
from collections.abc import Iterator, Mapping

import orjson

from runkit import one_line
from vlmcall.errors import TOO_LONG, ModelError, RequestRefused, TooLong, TooLongForServer

MAX_RETRY_AFTER_SECONDS = 600
_BILLING = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit_exceeded|usage_limit_exceeded|SetLimitExceeded"
)
_TOO_LONG = re.compile(
    r"context[ _](length|window|size|limit)|max(imum)?[ _](model|prompt|allowed input|sequence)[ _]len"
    r"|tokens exceed the configured limit|(prompt|input)( is)? too long|exceeds max length|input token count"
    r"|range of input length|`inputs` (tokens|must)|reduce the length of the (messages|prompt)",
    re.I,
)
_LIMIT = re.compile(
    r"(?:(?:context (?:length|size)|(?:model|prompt|input) length|configured limit|tokens allowed)"
    r" (?:is |of )|(?:context (?:length|size)|tokens allowed) \(|(?:tokens|\+ \d+) > |must be <= )(\d+)"
)
# vLLM stops counting a long text and says "contains at least", which is not the prompt's length.
_PROMPT_TOKENS = re.compile(
    r"(?:Input length \(?|prompt \(length |resulted in |(?:request|input|token count) \(|too long: |Given: "
    r"|(?:has|contains) (?=\d+ (?:input )?tokens)|limit: (?=\d+ \+)"
    r"|[( ](?=\d+ (?:tokens )?(?:in|from) (?:the (?:input )?messages|your prompt)))(\d+)"
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)", re.ASCII)
# The parts of an error that explain it. `input` is not one: it quotes the request.
_EXPLAINING = ("error", "errors", "message", "detail", "msg", "loc", "param", "metadata", "raw")
_IMAGE_LIMIT = re.compile(r"At most \d+ image")


class Transient(Exception):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Unreachable(Transient):
    """Nothing listens at the address."""


def failure_of(
    url: str,
    status: int,
    headers: Mapping[str, str],
    payload: bytes,
    key_advice: str,
    context: int | None = None,
) -> Exception:
    message = message_of(payload)
    said = f"{url} answered {status}: {one_line(message, 400)}"
    if status == 402 or _BILLING.search(payload.decode(errors="replace")):
        return ModelError(f"{said}; the account is out of credit or over its spending limit")
    if status in (401, 403):
        # The reply is left out, as some servers quote the key in it.
        return ModelError(f"{url} refused the API key ({status}); {key_advice}")
    if status == 413:
        return _too_long(said, context, TooLongForServer)
    # Some servers and gateways report a prompt that is too long as a fault of their own.
    if status in (400, 422) or (status >= 500 and _TOO_LONG.search(message)):
        refusal = refusal_of(said, context)
        return ModelError(said) if status == 422 and not isinstance(refusal, TooLong) else refusal
    if status in (408, 409, 425, 429) or status >= 500:
        return Transient(said, _retry_after(headers))
    return ModelError(said)


def refusal_of(said: str, context: int | None) -> ModelError | RequestRefused:
    """`context` is the limit to give where the message names none."""
    if _IMAGE_LIMIT.search(said):
        return ModelError(f"{said}; start vLLM with a higher --limit-mm-per-prompt '{{\"image\": N}}'")
    return _too_long(said, context) if _TOO_LONG.search(said) else RequestRefused("request refused", said)


def _too_long(said: str, context: int | None, kind: type[TooLong] = TooLong) -> TooLong:
    tokens, limit = (found and int(found[1]) for found in (_PROMPT_TOKENS.search(said), _LIMIT.search(said)))
    return kind(TOO_LONG, said, tokens, limit or context)


def message_of(payload: bytes) -> str:
    """All that an error says of its cause, however a gateway has wrapped it."""
    text = payload.decode(errors="replace")
    return _THOUSANDS.sub("", " ".join(dict.fromkeys(_explanations(text))) or text or "(nothing)")


def _explanations(value: object) -> Iterator[str]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with contextlib.suppress(orjson.JSONDecodeError):
            value = orjson.loads(value)
    if isinstance(value, dict):
        value = [value.get(name) for name in _EXPLAINING]
    if isinstance(value, list):
        for each in value:
            yield from _explanations(each)
    elif isinstance(value, str) and value:
        yield value


def _retry_after(headers: Mapping[str, str]) -> float:
    seconds = 0.0
    with contextlib.suppress(ValueError):
        if value := headers.get("retry-after-ms"):
            seconds = float(value) / 1000
        elif value := headers.get("retry-after"):
            is_date = "," in value
            seconds = (
                email.utils.parsedate_to_datetime(value).timestamp() - time.time()
                if is_date
                else float(value)
            )
    return min(max(0, seconds), MAX_RETRY_AFTER_SECONDS)
