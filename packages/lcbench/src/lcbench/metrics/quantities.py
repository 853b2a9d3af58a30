"""Numbers as documents write them: with separators, currency, percent, scale words and units."""

import math
import re
from dataclasses import dataclass, field

from lcbench.metrics.unspaced import MYRIADS, SPACED_LETTER, numerals_to_digits

_SCALES = {"%": 0.01, "percent": 0.01, "thousand": 1e3, "million": 1e6, "billion": 1e9, "trillion": 1e12}
_SCALES |= {"k": 1e3, "mn": 1e6, "bn": 1e9, "tn": 1e12}
_SCALES |= {"千": 1e3, "百万": 1e6, "千万": 1e7, "十亿": 1e9, "万亿": 1e12, **MYRIADS}
# Without a currency sign, these may be metres or bytes.
_MONEY_SCALES = {"m": 1e6, "b": 1e9}
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_MINUS = r"[-−]|(?:[负負]|零下|[冰氷]点下|マイナス|마이너스|영하|ติดลบ|(?<!\d )minus|negative) ?"
_QUANTITY = re.compile(
    # It never starts inside a word or another number.
    rf"(?<!{SPACED_LETTER})(?<!\.)(?!(?<=\d,)\d{{3}})"
    rf"(?:(?P<minus>{_MINUS})|\+)?(?P<money>[$€£¥₹]\s?)?(?P<inner_sign>[-−]?)"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+)(?P<exponent>e[-+]?\d{1,3})?"
    r"(?:\s?(?P<scale>%|(?:percent|thousand|million|billion|trillion)(?=s?\b)"
    rf"|[百千]万|[十万]亿|千(?![米克瓦])|[{''.join(MYRIADS)}]"
    r"|(?:k|mn|bn|tn)\b|(?(money)[mb]\b|(?!)))s?)?",
    re.IGNORECASE,
)
_LEAD_IN = re.compile(
    r"(?:[~≈]|about|around|approx\.?|approximately|usd|us|eur|rs\.?|大?[约約]|共)?\s*", re.IGNORECASE
)
_UNIT = re.compile(
    r"(?:\s?(?!(?:or|and|to)\b)(?:(?!或|以[上下])[^\W\d]|[°$€£/])++){0,3}[.。]?", re.IGNORECASE
)
_JOINED = re.compile(r"(?<!\d)\d++(?:[-–:/]\d++)++")
_ONLY_A_NUMERAL = re.compile(
    r"\s*(?:百分之|负|大?约)?[一二两三四五六七八九十][零一二两三四五六七八九十百千万亿]*[个人元年次]?。?\s*"
)
_NO_COUNT = re.compile(r"一(?=[共样些直般起定致切旦])|(?<=[统唯同之])一|十分(?!钟)")
_DENIALS = ("not ", "不是", "并非", "不到", "ไม่ใช่")
_OPEN_ENDED = re.compile(r"[^\W\d]{0,2}以[上下]")
_UNSCALED_MONEY = re.compile("[美欧日港]?[元円圆块원]")
_FULL_WIDTH = str.maketrans("％．－＋￥＄", "%.-+¥$")


@dataclass(frozen=True)
class Quantity:
    number: float
    scale: float | None = None
    places: int = 0
    unit: str = ""
    following: str = field(default="", compare=False)
    """The text after the number and its scale. In a sentence, nothing tells where the unit ends."""

    def matches(self, pred: "Quantity", *, exact: bool) -> bool:
        """A scale word or unit on one side only may repeat what the question said, so it is optional."""
        if self.unit and pred.unit and self.unit != pred.unit:
            return False
        for short, other in ((self, pred), (pred, self)):
            if other.scale and _MONEY_SCALES.get(short.unit, other.scale) != other.scale:
                return False
        readings = [pred.number * (pred.scale or 1) / (self.scale or 1)]
        if self._may_omit_scale(pred) or pred._may_omit_scale(self):
            readings.append(pred.number)
        return any(self._is_near(reading, exact) for reading in readings)

    def _may_omit_scale(self, other: "Quantity") -> bool:
        """A number that goes straight on to the unit has left nothing out: 250元 is not 250万元."""
        has_unit = _UNSCALED_MONEY.match(self.following) or any(
            a.unit and a.unit not in _MONEY_SCALES and b.following.startswith(a.unit)
            for a, b in ((self, other), (other, self))
        )
        return self.scale is None and not (has_unit and (other.scale or 1) > 1)

    def _is_near(self, number: float, exact: bool) -> bool:
        if math.isclose(self.number, number, rel_tol=1e-13 if exact else 0.01):
            return True
        return not exact and self.places >= 2 and round(number, self.places) == self.number


def read_quantity(text: str) -> Quantity | None:
    """The quantity, if `text` is one and nothing more."""
    text = _plain(
        text.strip(), all_numerals=not re.search(r"\d", text) and bool(_ONLY_A_NUMERAL.fullmatch(text))
    )
    if (word := text.lower().rstrip(".")) in _SMALL_NUMBERS:
        return Quantity(_SMALL_NUMBERS.index(word))
    found = _QUANTITY.search(text)
    if found and _LEAD_IN.fullmatch(text[: found.start()]) and _UNIT.fullmatch(text[found.end() :]):
        return _quantity(found, text[found.end() :].strip(" .。").lower().removesuffix("s"))
    return None


def find_quantities(text: str) -> list[Quantity]:
    """The numbers that `text` states: not those that it denies, nor the parts of ranges, dates and times."""
    # Numerals also spell common words (一样, 十分), so they count only where there are no digits.
    text = _plain(_NO_COUNT.sub(" ", text), all_numerals=not re.search(r"\d", text))
    text = _JOINED.sub("_", text)
    return [
        _quantity(found)
        for found in _QUANTITY.finditer(text)
        if not text.endswith(_DENIALS, 0, found.start()) and not _OPEN_ENDED.match(text, found.end())
    ]


def _plain(text: str, all_numerals: bool) -> str:
    if text.isascii():
        return text
    text = re.sub(r"(?<=[０-９])，(?=[０-９]{3})", ",", text.translate(_FULL_WIDTH))
    return re.sub(r"百分之([\d.]+)", r"\1%", numerals_to_digits(text, everywhere=all_numerals))


def _quantity(found: re.Match[str], unit: str = "") -> Quantity:
    digits = found["digits"].replace(",", "")
    number = float(digits + (found["exponent"] or ""))
    is_negative = found["minus"] or found["inner_sign"]
    scale = (_SCALES | _MONEY_SCALES).get((found["scale"] or "").lower())
    following = found.string[found.end() : found.end() + 40].strip().lower()
    return Quantity(-number if is_negative else number, scale, len(digits.partition(".")[2]), unit, following)
