"""The columns of a user's file that its reader does not use. None is passed over in silence."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from runkit.choices import choice_columns
from runkit.errors import Dropped, one_line
from runkit.files import Row

_INSTRUCTION = r"system(?:_prompt|_message)?|instructions?|hints?|history"
_MEDIA = r"(?:image|img|picture|figure|diagram|video|audio)s?(?:_?\d+|_paths?|_files?|_urls?)?"
_PART_OF_QUESTION = re.compile(f"{_INSTRUCTION}|{_MEDIA}")


class Columns:
    """Checks each row of a file of questions against the columns that are `used`, and its choices.

    `refused` are further columns that this kind of question cannot be asked without.
    """

    def __init__(self, used: Iterable[str], refused: Iterable[str] = ()) -> None:
        self._used, self._refused = set(used), set(refused)
        self._unused: dict[str, None] = {}
        self._layouts: dict[tuple[str, ...], list[str]] = {}

    def check(self, row: Row) -> None:
        """Raises `Dropped` for a row whose question would lose a part."""
        if (parts := self._layouts.get(names := tuple(row))) is None:
            others = [name for name in names if name not in {*self._used, *choice_columns(names)}]
            parts = [name for name in others if name in self._refused or _PART_OF_QUESTION.fullmatch(name)]
            self._layouts[names] = parts
            self._unused |= dict.fromkeys(name for name in others if name not in parts)
        for name in parts:
            if row[name] and str(row[name]) not in str(row["question"]):
                fix = "put it into the question, or rename the column if it is only a remark"
                raise Dropped("a column cannot be shown", f"the model would not see '{name}'; {fix}")

    def name_unused(self, path: Path | str, read: str, note: Callable[[str], object]) -> None:
        """Tell `note` of the columns that were met and not used. `read` lists those to rename them to."""
        if self._unused:
            names = one_line(", ".join(map(repr, self._unused)))
            note(f"{path}: these columns are not used: {names}. Those that are: {read}.")


def check_text(*texts: str) -> None:
    """Raises `Dropped` for text that no model can be sent: JSON can spell half of a surrogate pair."""
    try:
        for text in texts:
            text.encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise Dropped("broken text", f"{half} is half a character (a lone surrogate)") from error
