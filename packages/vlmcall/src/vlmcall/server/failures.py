"""What an HTTP failure means: try again, drop this request, or stop the run."""

import contextlib
import email.utils
import re
import time
from collections.abc import Mapping

import orjson

from runkit import one_line
from vlmcall.errors import TOO_LONG, ModelError, RequestRefused

MAX_RETRY_AFTER_SECONDS = 600
_BILLING = re.compile(
    r"insufficient_quota|credit_balance_exhausted|spend_limit_exceeded|usage_limit_exceeded|SetLimitExceeded"
)
_TOO_LONG = re.compile(r"context[ _]length|maximum model length|context (window|size)", re.IGNORECASE)
_IMAGE_LIMIT = re.compile(r"At most \d+ image")


class Transient(Exception):
    """A failure that another try may not meet."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class Unreachable(Transient):
    """Nothing listens at the address."""


def failure_of(url: str, status: int, headers: Mapping[str, str], payload: bytes, key_env: str) -> Exception:
    text = payload.decode(errors="replace")
    said = f"{url} answered {status}: {_message(text)}"
    if status == 402 or _BILLING.search(text):
        return ModelError(f"{said}; the account is out of credit or over its spending limit")
    if status in (408, 409, 425, 429) or status >= 500:
        return Transient(said, _retry_after(headers))
    if status in (401, 403):
        # The reply is left out, as some servers quote the key in it.
        return ModelError(f"{url} refused the API key ({status}); set the environment variable {key_env}")
    return refusal_of(said) if status in (400, 413) else ModelError(said)


def refusal_of(said: str) -> ModelError | RequestRefused:
    if _IMAGE_LIMIT.search(said):
        return ModelError(f"{said}; start vLLM with a higher --limit-mm-per-prompt '{{\"image\": N}}'")
    return RequestRefused(TOO_LONG if _TOO_LONG.search(said) else "request refused", said)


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
