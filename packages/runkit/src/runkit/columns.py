"""The columns of a user's file that its reader does not use. None is passed over in silence."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from runkit.cells import is_flag, is_media
from runkit.choices import choice_columns
from runkit.errors import Dropped, one_line
from runkit.files import Row

_INSTRUCTION = re.compile(r"(?:system|developer)(?:_prompt|_message)?|instructions?|hints?|history")
_MEDIUM = r"(?:image|img|picture|photo|figure|diagram|video|audio)s?"
_MEDIA = re.compile(rf"{_MEDIUM}(?:_?\d+)?")
_MEDIA_FILE = re.compile(rf"{_MEDIUM}_(?:path|file|url)s?")
_ENCODED = re.compile(rf"(?:decoded|encoded|base64|b64)_{_MEDIUM}|{_MEDIUM}_(?:base64|b64|bytes|data)")
# A path, an address or encoded bytes, where "Figure 3" only points into the document.
_LOCATION = re.compile(r"\S*[/\\]\S*|\S+\.[A-Za-z]{3,4}|\S{100,}")


class Columns:
    """Checks each row of a file of questions against the columns that are `used`, and its choices.

    `refused` are further columns that this kind of question cannot be asked without.
    """

    def __init__(self, used: Iterable[str], refused: Iterable[str] = ()) -> None:
        self._used, self._refused = set(used), set(refused)
        self._unused: dict[str, None] = {}
        self._layouts: dict[tuple[tuple[str, ...], ...], list[str]] = {}

    def check(self, row: Row) -> None:
        """Raises `Dropped` for a row whose question would lose a part."""
        names, choices = layout = tuple(row), choice_columns(row)
        if (parts := self._layouts.get(layout)) is None:
            others = [name for name in names if name not in {*self._used, *choices}]
            parts = self._layouts[layout] = list(filter(self._may_be_a_part, others))
            self._unused |= dict.fromkeys(name for name in others if name not in parts)
        for name in parts:
            if not _is_a_part(name, row[name]):
                self._unused[name] = None
            elif str(row[name]) not in str(row["question"]):
                fix = "put it into the question, or rename the column if it is only a remark"
                raise Dropped("a column cannot be shown", f"the model would not see '{name}'; {fix}")

    def _may_be_a_part(self, name: str) -> bool:
        if _ENCODED.fullmatch(name):
            # Beside a picture that is shown, it is a copy.
            return not any(_MEDIA.fullmatch(used) or _MEDIA_FILE.fullmatch(used) for used in self._used)
        return name in self._refused or any(
            each.fullmatch(name) for each in (_INSTRUCTION, _MEDIA, _MEDIA_FILE)
        )

    def name_unused(self, path: Path | str, read: str, note: Callable[[str], object]) -> None:
        """Tell `note` of the columns that were met and not used. `read` lists those to rename them to."""
        if self._unused:
            names = one_line(", ".join(map(repr, self._unused)))
            note(f"{path}: these columns are not used: {names}. Those that are: {read}.")


def _is_a_part(name: str, cell: object) -> bool:
    if not cell or is_flag(cell):
        return False
    if not _MEDIA.fullmatch(name) or isinstance(cell, dict):
        return True
    texts = [str(each).strip("[]'\"") for each in (cell if isinstance(cell, list) else [cell])]
    return is_media(cell) or any(is_media(text) or _LOCATION.fullmatch(text) for text in texts)


def check_text(*texts: str) -> None:
    """Raises `Dropped` for text that no model can be sent: JSON can spell half of a surrogate pair."""
    try:
        for text in texts:
            text.encode()
    except UnicodeEncodeError as error:
        half = ascii(error.object[error.start])
        raise Dropped("broken text", f"{half} is half a character (a lone surrogate)") from error
