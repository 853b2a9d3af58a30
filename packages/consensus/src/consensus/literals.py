"""What looks like arithmetic, but may have been meant as it is written."""

import re
from collections.abc import Callable
from fractions import Fraction

from consensus.answers import Ambiguous, Answer, Bearing, Quantity, Words
from consensus.dates import read_date, read_date_and_time, read_decade, read_time
from consensus.patterns import pattern
from consensus.quantities import read_quantity
from consensus.ranges import read_range, read_season

MAX_CHARACTERS = 80

_NO_LITERAL = pattern(r"[√π=*]|sqrt| is |\d\^")
_COMPASS = {"n": 0, "e": 90, "s": 180, "w": 270, "北": 0, "东": 90, "南": 180, "西": 270}
_POINT = r"[NSEW]|(?i:north|south|east|west)|[北南东西]"
_ANGLE = r"(?P<angle>\d+(?:\.\d+)?) ?(?:°|度|deg(?:rees)?)?"
_BEARINGS = [
    rf"(?P<start>{_POINT}) ?{_ANGLE} ?(?P<towards>{_POINT})",
    rf"{_ANGLE} ?(?P<towards>{_POINT}) of (?P<start>{_POINT})",
    rf"(?P<start>{_POINT})偏(?P<towards>{_POINT}) ?{_ANGLE}(?:方向)?",
]


def read_bearing(text: str) -> Answer | None:
    """`N 34° W`, `34° west of north` or `北偏西34°`."""
    for source in _BEARINGS if re.search(r"^[NSEW北南东西]|(?i:north|south)| of [NSEW]", text) else ():
        if found := re.fullmatch(source, text):
            start, towards = (_COMPASS[found[name][0].lower()] for name in ("start", "towards"))
            if turn := {90: 1, 270: -1}.get((towards - start) % 360):
                return Bearing((start + turn * Fraction(found["angle"])) % 360)
    return None


def read_code(text: str) -> Answer | None:
    """An ordinal, a numeral with its base, a version, or `1R`, in which nobody would write the factor 1."""
    if re.fullmatch(r"\d+(?i:st|nd|rd|th)|\d+_(?:\d+|\{\d+\})|1[A-Z]|\d+([./])\d+(?:\1\d+)+", text):
        return Words(re.sub("[{}]", "", text.lower()))
    return None


def read_bracketed_number(text: str) -> Answer | None:
    """`(156)` is negative in accounts. `(2)` only numbers a part."""
    if not re.fullmatch(r"\((?:\d\d+|\d*\.\d+)%?\)", text):
        return None
    return Ambiguous((read_quantity(text[1:-1]), read_quantity(f"-{text[1:-1]}")))


def read_hyphenated_fraction(text: str) -> Answer | None:
    """`1-1/8` is a mixed number on a ruler, and a difference elsewhere."""
    found = re.fullmatch(r"(\d+)-(\d+)/(\d+)", text)
    if not found or int(found[2]) >= int(found[3]):
        return None
    whole, part = int(found[1]), Fraction(int(found[2]), int(found[3]))
    return Ambiguous((Quantity(whole + part), Quantity(whole - part)))


READERS: tuple[Callable[[str], Answer | None], ...] = (
    read_time,
    read_hyphenated_fraction,
    read_season,
    read_date,
    read_date_and_time,
    read_decade,
    read_range,
    read_bearing,
    read_bracketed_number,
    read_code,
)


def read_literal(text: str) -> Answer | None:
    """The reading of the first of `READERS` that takes all of `text`."""
    if len(text) > MAX_CHARACTERS or _NO_LITERAL.search(text):
        return None
    return next((answer for reader in READERS if (answer := reader(text))), None)
