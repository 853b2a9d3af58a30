"""How a call fails, sorted by what the caller should do about it."""

from runkit import Dropped, Unfinished, UserError


class ModelError(UserError):
    """The model or server cannot do this work at all, so the run stops."""


class CallFailed(Unfinished):
    """Every try failed, for a cause that may pass."""


class RequestRefused(Dropped):
    """This request will never be taken, though others are."""


class UnusableReply(Dropped):
    """The model replied at every attempt, and never in a form that could be used."""


TOO_LONG = "too long for the model's context"
