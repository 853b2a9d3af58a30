"""Plain numbers, dates or times with a dash or "to" between them: ranges, seasons and scores."""

import re
from contextlib import suppress
from fractions import Fraction

from consensus.answers import Answer, Date, Quantity, Range, one_of
from consensus.dates import read_date, read_decade, read_time
from consensus.patterns import pattern
from consensus.quantities import CURRENCIES, read_quantity
from consensus.units import DEGREE, find_unit
from consensus.verdicts import Unreadable

_SEPARATOR = pattern(r"(?<=.)(?=(-|[~∼至到]|(?<= )(?:to|through|until) ))")
_END = pattern(
    rf"(?P<money>[{CURRENCIES}]? ?)(?P<number>[-+]? ?(?:(?:\d+ )?\d+/\d+|\d*\.?\d+"
    r"|\d*\\frac ?\{ ?\d+ ?\} ?\{ ?\d+ ?\}))(?P<unit> ?(?:[^\d√π+*/^(!:-][^\d+√π]*[23]?\}?)?)"
)
_SEASON = pattern(r"([12]\d{3}) ?([-/]) ?(\d\d|[12]\d{3})")
_RUN = pattern(r"\d+°?(?: ?- ?\d+°?){2,}")


def read_range(text: str) -> Answer | None:
    """`18-29`, `$5 to $10`, `9:00-10:30`, or a score such as `3-1`."""
    text = re.sub("(?i)^from |^从", "", text)
    text = re.sub(r"^\(([^()]+)\)(?= ?(?:%|°|[^\W\d]))", r"\1", text)  # (5-10) cm
    if _RUN.fullmatch(text):
        items = [read_quantity(item.strip()) for item in text.split("-")]
        return None if _is_subtraction(text, items) else Range(tuple(items))
    for separator in _SEPARATOR.finditer(text):
        low, high = text[: separator.start()].strip(), text[separator.end(1) :].strip()
        if high[:1] == "-" and separator[1] == "-" and text[separator.end(1)] == "-" and low[:1] != "-":
            high = high.lstrip("- ")  # LaTeX spells a dash with hyphens
        if ends := _moments(low, high):
            return Range(ends)
        if (numbers := _numbers(low, high)) and not (separator[1] == "-" and _is_subtraction(text, numbers)):
            return Range(tuple(numbers))
    return None


def read_season(text: str) -> Answer | None:
    """`2019-20` or `2019/2020`. `2011-12` is also a month."""
    if not (found := _SEASON.fullmatch(text)):
        return None
    start, end = int(found[1]), int(found[3])
    readings: list[Answer] = []
    if end < 100:
        readings += [Date(start, end, None)] if 1 <= end <= 12 else []
        end = start + (end - start) % 100
    if end == start + 1 or (found[2] == "-" and 0 < end - start < 50):
        readings.insert(0, Range((Quantity(Fraction(start)), Quantity(Fraction(end)))))
    return one_of(readings) if readings and (found[2] == "-" or end == start + 1) else None


def _moments(low: str, high: str) -> tuple[Answer, Answer] | None:
    for reader in (read_date, read_decade, read_time):
        if (first := reader(low)) and (last := reader(high)):
            return first, last
    return None


def _numbers(low: str, high: str) -> list[Quantity] | None:
    first, last = _END.fullmatch(low), _END.fullmatch(high)
    if not (first and last) or (first["unit"].strip().isalpha() and not last["unit"]):  # 2m - 3 is algebra
        return None
    # In "$5-10 million" the sign and the scale belong to both ends.
    money = first["money"] or last["money"]
    with suppress(Unreadable):
        ends = [
            read_quantity(f"{end['money'] or money}{end['number']}{end['unit'] or last['unit']}")
            for end in (first, last)
        ]
        if all(isinstance(end.value, Fraction) for end in ends) or _share_suffix(first, last):
            return ends
    return None


def _share_suffix(first: re.Match[str], last: re.Match[str]) -> bool:
    """In `50k-60k` and `2x-3x` the letter need not be a variable. A unit may follow the second."""
    suffix, closing = first["unit"].strip(), last["unit"].strip()
    if not (suffix and closing.startswith(suffix)) or re.search("/|frac", first["number"] + last["number"]):
        return False
    rest = closing.removeprefix(suffix)
    return not rest or bool(find_unit(rest) and not re.match("[A-Za-z]", rest))


def _is_subtraction(text: str, items: list[Quantity]) -> bool:
    """No range falls, and no score holds an angle, a negative number or a fraction."""
    first, second = items[0].value, items[1].value
    if not (isinstance(first, Fraction) and isinstance(second, Fraction)):
        return False
    is_no_score = second < 0 or any(item.unit == DEGREE for item in items)
    return first >= second and (is_no_score or bool(re.search(r"\d/\d|frac", text)))
