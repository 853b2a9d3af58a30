"""Page numbers, answers and other cells, as people type them and as spreadsheets rewrite them."""

import functools
import re

from runkit.errors import Dropped

_PAGE_RANGE = re.compile(r"(\d{1,5})(?:\.0+)?(?:-(\d{1,5}))?")
_PAGE_WORDS = re.compile(r"\b(?:pages?|pp?|and)(?![a-z])\.?|&|^(?:n/?a|none|-)$")
_COMMA_NUMBER = re.compile(
    r"(?P<before>[-−+~$€£¥₹ ]{0,3})(?P<whole>\d{1,3}(?:[.\s']\d{3})+|\d+),(?P<fraction>\d+)"
    r"(?P<after>[^\d,]{0,20})"
)
_SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|#{3,})")
_FLAG = re.compile(r"null|none|nan|n/?a|true|false|yes|no|y|n|-|0|1", re.IGNORECASE)
_MEDIA_END = re.compile(
    r"\.(?:png|jpe?g|webp|gif|bmp|tiff?|svg|heic|avif|mp[34]|mov|avi|mkv|webm|wav|flac|ogg)$"
)
# Data URLs, and how PNG, JPEG, GIF and WebP begin in base64.
_MEDIA_STARTS = ("data:image/", "data:video/", "data:audio/", "iVBORw0KGgo", "/9j/", "R0lGOD", "UklGR")


def page_numbers(cell: object) -> list[int]:
    """`3`, `3, 5`, `[3, 5]`, `3-5` or `pp. 3 to 5`, each once and in the order given, or a ValueError."""
    return list(_page_numbers(str(cell)))


@functools.lru_cache(maxsize=4096)
def _page_numbers(text: str) -> tuple[int, ...]:
    numbers: list[int] = []
    joined = re.sub(r" ?(?:[-–—−]|\bto\b) ?", "-", _PAGE_WORDS.sub(" ", " ".join(text.lower().split())))
    for piece in filter(None, re.split(r"""[\s,;|，、\[\]()'"]+""", joined)):
        found = _PAGE_RANGE.fullmatch(piece)
        if not found or not 1 <= int(found[1]) <= int(found[2] or found[1]):
            raise ValueError(f"{text!r:.40} is not a list of pages, counted from 1, such as '3, 5' or '3-5'")
        numbers += range(int(found[1]), int(found[2] or found[1]) + 1)
    return tuple(dict.fromkeys(numbers))


def with_decimal_point(answer: str) -> str | None:
    """`1250.5` for `1.250,5`. None for an answer that is no number with one comma, or is thousands."""
    if not (found := _COMMA_NUMBER.fullmatch(answer)) or re.fullmatch(r"[1-9]\d{0,2},\d{3}", _digits(found)):
        return None
    whole = re.sub(r"\D", "", found["whole"])
    return f"{found['before']}{whole}.{found['fraction']}{found['after']}"


def may_be_a_list(answer: str) -> bool:
    """Whether a number with a comma, such as `1,3`, is as likely two numbers in order."""
    found = re.fullmatch(r"([1-9]\d{0,8}),([1-9]\d{0,8})", answer)
    return bool(found and int(found[1]) < int(found[2]))


def _digits(found: re.Match[str]) -> str:
    return f"{found['whole']},{found['fraction']}"


def is_flag(cell: object) -> bool:
    """Whether a cell is only a number, a yes or no, or a word for nothing. A text of digits may be a name."""
    return bool(_FLAG.fullmatch(cell.strip())) if isinstance(cell, str) else isinstance(cell, int | float)


def is_media(cell: object) -> bool:
    """Whether a cell holds a picture, a film or a sound, or names the file of one."""
    if type(cell) is list and cell:
        cell = cell[0]
    if type(cell) is dict:
        cell = cell.get("bytes") or cell.get("path") or cell.get("src")
    if type(cell) is str:
        return cell.startswith(_MEDIA_STARTS) or bool(_MEDIA_END.search(cell[-5:].lower()))
    return type(cell) is bytes


def check_answer(answer: str) -> None:
    """Raises `Dropped` for what a spreadsheet leaves in place of a value."""
    if answer.startswith("#") and _SPREADSHEET_ERROR.fullmatch(answer):
        raise Dropped("unusable answer", f"{answer} is a spreadsheet's error")
