"""Regular expressions that are compiled on first use. Most answers need only a few of them."""

import re
from typing import Any, cast


class _Deferred:
    def __init__(self, source: str, flags: int) -> None:
        self._arguments = source, flags

    def __getattr__(self, name: str) -> Any:
        # Stored on the instance, so that only the first use comes here.
        value = self.__dict__[name] = getattr(re.compile(*self._arguments), name)
        return value


def pattern(source: str, flags: int = 0) -> re.Pattern[str]:
    """As `re.compile`, for the pattern's own methods."""
    return cast("re.Pattern[str]", _Deferred(source, flags))
