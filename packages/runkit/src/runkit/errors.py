"""The ways in which work ends badly. Each message is one line: the cause, then the fix."""


class UserError(Exception):
    """Something that the user has to change: a file, a setting, a model or a server."""


class Unfinished(UserError):
    """Work that running the same command again may still finish."""


class Dropped(UserError):
    """One item that cannot succeed, however often it is tried.

    `reason` is a short phrase to count by; `detail` says what happened to this item.
    """

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.reason}: {self.detail}" if self.detail else self.reason


def one_line(cause: object, limit: int = 400) -> str:
    """Fold another library's message, or a model's reply, so that it fits in one of ours."""
    text = " ".join(str(cause).split()) or type(cause).__name__
    return text if len(text) <= limit else f"{text[: limit - 1]}…"
