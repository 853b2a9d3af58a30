"""Dates and times of day, in every way that their writer may have meant them."""

import re
from fractions import Fraction

from consensus.answers import Answer, Date, Ordered, Time, Words, one_of
from consensus.patterns import pattern

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    spelling: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for spelling in (name, name[:3])
} | {"sept": 9}
_DAYS_IN_MONTH = (31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)
_BEFORE_YEAR = pattern(r"(?i)(?:([a-z]+)\.? \d\d?(?:st|nd|rd|th)?|([a-z]+)\.?), ?(?=\d{4}\b)")
_NUMERIC = pattern(r"(\d{1,4}) ?([-/.]) ?(\d\d?)(?: ?\2 ?(\d{1,4}))?|(\d\d)[-/](\d{4})")
_YEAR = pattern(r"(?:19|20)\d\d")
_CHINESE = pattern(r"(?:(\d{4}) ?年 ?)?(\d\d?) ?月 ?(?:(\d\d?) ?[日号])?")
_CLOCK = pattern(
    r"(?:(?P<before>上午|早上|下午|晚上) ?)?(?P<hour>\d\d?)"
    r"(?:(?P<mark> ?: ?|[.点时時])(?P<minute>[0-5]\d)分?(?: ?: ?(?P<second>[0-5]\d))?(?P<part>\.\d+)?)?"
    r" ?(?:(?P<after>[ap])\.? ?m\.?|(?P<whole>o'clock|点钟?))?",
    re.IGNORECASE,
)
_NAMED_TIMES = {"noon": "12 pm", "midday": "12 pm", "midnight": "12 am"}


def read_date(text: str) -> Answer | None:
    """`2021-03-04`, `4 March 2021` or `3月4日`. `3/4/2021` is both the 4th of March and the 3rd of April."""
    text = re.sub(
        r"^(?:[Oo]n )?(?:[A-Z][a-z]+day,? )?|[ T]00:00(?::00)?$", "", text
    )  # spreadsheets add a midnight
    readings = [date for date in _numeric(text) or _with_month_name(text) if _exists(date)]
    return one_of(readings) if readings else None


def read_decade(text: str) -> Answer | None:
    """`1990s` or `the '90s`. A bare `90s` is seconds."""
    found = re.fullmatch(r"(?:[Tt]he )?(?:([12]\d\d0)'?|'(\d0)|(\d0)')[sS]", text)
    return Words(f"{found[1] or found[2] or found[3]} s") if found else None


def join_years(text: str) -> str:
    """Without the comma of `March 4, 2021`, which parts no list."""
    return _BEFORE_YEAR.sub(
        lambda found: found[0].rstrip(", ") + " " if (found[1] or found[2]).lower() in _MONTHS else found[0],
        text,
    )


def read_time(text: str) -> Answer | None:
    """`16:30`, `4:30 p.m.` or the duration `5:19.35`. `4:30` is both in the morning and in the afternoon."""
    text = re.sub("^[Aa]t ", "", text)
    text = re.sub(
        "in the (morning)|in the (?:afternoon|evening)", lambda half: "am" if half[1] else "pm", text
    )
    clock = _CLOCK.fullmatch(_NAMED_TIMES.get(text.lower().removeprefix("12 "), text))
    if not clock:
        return None
    half = clock["before"] or clock["after"]
    if not (half or clock["whole"] or (clock["mark"] and clock["mark"] != ".")):
        return None
    hour = int(clock["hour"])
    rest = 60 * (int(clock["minute"] or 0)) + int(clock["second"] or 0)
    rest += Fraction(clock["part"] or 0) * (1 if clock["second"] else 60)  # type: ignore[assignment]
    if half:
        hours = [hour % 12 + 12 * (half.lower() in ("p", "下午", "晚上"))] if hour <= 12 else [hour]
    else:
        hours = [hour % 12, hour % 12 + 12] if 1 <= hour <= 12 else [hour]
    return one_of([Time(Fraction(3600 * each + rest)) for each in hours])


def read_date_and_time(text: str) -> Answer | None:
    """`2021-03-04T10:30` or `3/4/2021 4:30 pm`."""
    found = re.fullmatch(r"(.+?)(?:,? at |,? |T)(\d\d?:.+)", text) if ":" in text else None
    if found and (date := read_date(found[1])) and (time := read_time(found[2])):
        return Ordered((date, time))
    return None


def _numeric(text: str) -> list[Date]:
    if found := _CHINESE.fullmatch(text):
        year, month, day = (part and int(part) for part in found.groups())
        return [Date(year or None, month or 0, day or None)]
    if not (found := _NUMERIC.fullmatch(text)):
        return []
    if found[5]:
        is_month = found[5][0] == "0" or _YEAR.fullmatch(found[6])
        return [Date(int(found[6]), int(found[5]), None)] if is_month else []
    first, mark, second, third = found.groups()[:4]
    if len(first) == 4 and third:
        return [Date(int(first), int(second), int(third))]
    if not third:
        if mark == "/" and _YEAR.fullmatch(first) and int(first[2:]) + 1 != int(second):  # not a season
            return [Date(int(first), int(second), None)]
        # Two numbers are a decimal, a fraction or a range, unless a zero pads one of them.
        if mark == "." or not any(re.fullmatch(r"0\d", part) for part in (first, second)):
            return []
        if len(first) == 4:
            return [Date(int(first), int(second), None)]
    elif len(third) not in (2, 4):
        return []
    year = int(third) if third else None
    return [Date(year, int(first), int(second)), Date(year, int(second), int(first))]


def _with_month_name(text: str) -> list[Date]:
    parts = re.sub(r"(?<=\d)(?:st|nd|rd|th)\b|\b(?:the|of)\b|[-/.,]", " ", text.lower()).split()
    months, numbers = [_MONTHS[p] for p in parts if p in _MONTHS], [p for p in parts if p.isdecimal()]
    if len(months) != 1 or len(numbers) != len(parts) - 1:
        return []
    match [int(n) for n in numbers if len(n) <= 2], [int(n) for n in numbers if len(n) > 2]:
        case [day], []:
            return [Date(None, months[0], day)]
        case [], [year]:
            return [Date(year, months[0], None)]
        case ([day], [year]) | ([day, year], []):
            return [Date(year, months[0], day)]
    return []


def _exists(date: Date) -> bool:
    return 1 <= date.month <= 12 and (date.day is None or 1 <= date.day <= _DAYS_IN_MONTH[date.month - 1])
