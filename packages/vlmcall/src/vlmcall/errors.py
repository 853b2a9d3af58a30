"""How a call fails, sorted by what the caller should do about it."""

from runkit import Dropped, Unfinished, UserError

TOO_LONG = "too long for the model's context"
TOO_LONG_FOR_MEMORY = "too long for this machine's memory"


class ModelError(UserError):
    """The model or server cannot do this work at all, so the run stops."""


class CallFailed(Unfinished):
    """Every try failed, for a cause that may pass."""


class RequestRefused(Dropped):
    """This request is not taken as things stand, though others are."""


class UnusableReply(Dropped):
    """The model replied at every attempt, and never in a form that could be used."""


class TooLong(RequestRefused):
    """The prompt is more than the model's context, its server or this machine's memory takes.

    `tokens` is the prompt's length and `limit` the most that prompt and reply may have, where they are known.
    """

    def __init__(
        self, reason: str = TOO_LONG, detail: str = "", tokens: int | None = None, limit: int | None = None
    ) -> None:
        super().__init__(reason, detail)
        self.tokens = tokens
        self.limit = limit


class TooLongForServer(TooLong):
    """By a limit that the server does not list, so only asking again can tell whether it still holds."""


class LessRoom(Exception):
    """An engine's word to the client that it takes the request with `max_tokens` at most."""

    def __init__(self, max_tokens: int) -> None:
        super().__init__(max_tokens)
        self.max_tokens = max_tokens
