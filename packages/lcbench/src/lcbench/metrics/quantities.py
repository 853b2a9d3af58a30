"""Numbers as documents write them: with separators, currency, percent, scale words and units."""

import math
import re
from dataclasses import dataclass

_SCALES = {"%": 0.01, "percent": 0.01, "thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
_SCALES |= {"k": 1e3, "mn": 1e6, "bn": 1e9, "tn": 1e12}
# Without a currency sign, these may be metres or bytes.
_MONEY_SCALES = {"m": 1e6, "b": 1e9}
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_QUANTITY = re.compile(
    r"(?<![\w.])(?P<sign>[-−+]?)(?P<money>[$€£¥₹]\s?)?(?P<inner_sign>[-−]?)"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?P<exponent>e[-+]?\d{1,3})?"
    r"(?:\s?(?P<scale>%|(?:percent|thousand|million|billion|trillion)(?=s?\b)"
    r"|(?:k|mn|bn|tn)\b|(?(money)[mb]\b|(?!)))s?)?",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(r"(?:[~≈]|about|around|approx\.?|approximately|usd|us|eur|rs\.?)?\s*", re.IGNORECASE)
_UNIT = re.compile(r"(?:\s?(?!(?:or|and|to)\b)(?:[^\W\d]|[°$€£/])++){0,3}\.?", re.IGNORECASE)


@dataclass(frozen=True)
class Quantity:
    number: float
    scale: float | None = None
    places: int = 0
    unit: str = ""

    def matches(self, pred: "Quantity", *, exact: bool) -> bool:
        """A scale word or unit on one side only may repeat what the question said, so it is optional."""
        if self.unit and pred.unit and self.unit != pred.unit:
            return False
        for short, other in ((self, pred), (pred, self)):
            if other.scale and _MONEY_SCALES.get(short.unit, other.scale) != other.scale:
                return False
        readings = [pred.number * (pred.scale or 1) / (self.scale or 1)]
        if self.scale is None or pred.scale is None:
            readings.append(pred.number)
        return any(self._is_near(reading, exact) for reading in readings)

    def _is_near(self, number: float, exact: bool) -> bool:
        if math.isclose(self.number, number, rel_tol=1e-13 if exact else 0.01):
            return True
        return not exact and self.places >= 2 and round(number, self.places) == self.number


def read_quantity(text: str) -> Quantity | None:
    """The quantity, if `text` is one and nothing more."""
    text = text.strip()
    if (word := text.lower().rstrip(".")) in _SMALL_NUMBERS:
        return Quantity(_SMALL_NUMBERS.index(word))
    found = _QUANTITY.search(text)
    if found and _LEAD_IN.fullmatch(text[: found.start()]) and _UNIT.fullmatch(text[found.end() :]):
        return _quantity(found, text[found.end() :].strip(" .").lower().removesuffix("s"))
    return None


def find_quantities(text: str) -> list[Quantity]:
    return [_quantity(found) for found in _QUANTITY.finditer(text)]


def _quantity(found: re.Match[str], unit: str = "") -> Quantity:
    digits = found["digits"].replace(",", "")
    number = float(digits + (found["exponent"] or ""))
    is_negative = found["sign"] in ("-", "−") or found["inner_sign"]
    scale = (_SCALES | _MONEY_SCALES).get((found["scale"] or "").lower())
    return Quantity(-number if is_negative else number, scale, len(digits.partition(".")[2]), unit)
