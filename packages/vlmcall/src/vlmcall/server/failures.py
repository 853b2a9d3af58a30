"""What an HTTP failure means: try again, drop this request, or stop the run."""

import contextlib
import email.utils
import re
import time
from collections.abc import Mapping

import orjson

from runkit import one_line
from vlmcall.errors import TOO_LONG, ModelError, RequestRefused, TooLong

MAX_RETRY_AFTER_SECONDS = 600
_BILLING = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit_exceeded|usage_limit_exceeded|SetLimitExceeded"
)
_TOO_LONG = re.compile(
    r"context[ _]length|maximum model length|context (window|size)|tokens exceed the configured limit", re.I
)
_LIMIT = re.compile(r"(?:context (?:length|size)|model length|configured limit) (?:is |of |\()(\d+)")
# vLLM stops counting a long text and says "contains at least", which is not the prompt's length.
_PROMPT_TOKENS = re.compile(
    r"(?:Input length \(|prompt \(length |resulted in |request \(|(?:has|contains) (?=\d+ input tokens)"
    r"|\((?=\d+ in (?:the messages|your prompt)))(\d+)"
)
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
    key_env: str,
    context: int | None = None,
) -> Exception:
    text = payload.decode(errors="replace")
    said = f"{url} answered {status}: {_message(text)}"
    if status == 402 or _BILLING.search(text):
        return ModelError(f"{said}; the account is out of credit or over its spending limit")
    if status in (408, 409, 425, 429) or status >= 500:
        return Transient(said, _retry_after(headers))
    if status in (401, 403):
        # The reply is left out, as some servers quote the key in it.
        return ModelError(f"{url} refused the API key ({status}); set the environment variable {key_env}")
    if status == 413:
        return _too_long(said, context)
    return refusal_of(said, context) if status == 400 else ModelError(said)


def refusal_of(said: str, context: int | None) -> ModelError | RequestRefused:
    """`context` is the limit to give where the message names none."""
    if _IMAGE_LIMIT.search(said):
        return ModelError(f"{said}; start vLLM with a higher --limit-mm-per-prompt '{{\"image\": N}}'")
    return _too_long(said, context) if _TOO_LONG.search(said) else RequestRefused("request refused", said)


def _too_long(said: str, context: int | None) -> TooLong:
    tokens, limit = (found and int(found[1]) for found in (_PROMPT_TOKENS.search(said), _LIMIT.search(said)))
    return TooLong(TOO_LONG, said, tokens, limit or context)


def _message(text: str) -> str:
    with contextlib.suppress(orjson.JSONDecodeError, LookupError, TypeError):
        text = orjson.loads(text)["error"]["message"]
    return one_line(text or "(nothing)", 250)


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
