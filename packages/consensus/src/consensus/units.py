"""Units in English and Chinese, with their exact sizes."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from consensus.patterns import pattern


@dataclass(frozen=True)
class Unit:
    """What a unit measures, and how large it is."""

    dimension: tuple[tuple[str, int], ...]
    size: Fraction | None
    """In metres, seconds, grams and degrees. None for "units", which has a dimension but no size."""
    pi_power: int = 0
    """A radian is 180/π degrees."""
    is_ambiguous: bool = False
    """It may be convertible to another dimension: 5' can be feet, and °C can be written in °F."""


# (dimension, power): {size: names}. A plural in -s is implied for names of three letters or more.
_TABLE = {
    ("length", 1): {
        "1e-9": "nm nanometer nanometre 纳米",
        "1e-6": "μm micrometer micrometre 微米",
        "0.001": "mm millimeter millimetre 毫米",
        "0.01": "cm cms centimeter centimetre 厘米 公分",
        "0.1": "dm decimeter decimetre 分米",
        "1": "m meter metre 米 公尺",
        "1000": "km kms kilometer kilometre 千米 公里",
        "0.0254": "in inch inches 英寸",
        "0.3048": "ft foot feet 英尺",
        "0.9144": "yd yard 码",
        "1609.344": "mi mile 英里",
        "1852": "nmi nauticalmile nmile seamile 海里",
        None: "unit 单位 个单位 单位长度 个单位长度",
    },
    ("length", 2): {"10000": "ha hectare 公顷", "4046.8564224": "acre", "2000/3": "亩"},
    ("length", 3): {"0.001": "L liter litre 升", "1e-6": "ml cc milliliter millilitre 毫升"},
    ("time", 1): {
        "0.001": "ms millisecond 毫秒",
        "1": "s sec second 秒 秒钟",
        "60": "min minute 分钟",
        "3600": "h hr hrs hour 小时 时 个小时",
        "86400": "day 天",
        "604800": "week 周",
    },
    ("mass", 1): {
        "0.001": "mg milligram 毫克",
        "1": "g gram 克",
        "1000": "kg kilogram 千克 公斤",
        "1000000": "tonne 吨",
        "453.59237": "lb lbs pound 磅",
        "28.349523125": "oz ounce",
    },
    ("angle", 1): {"1": "° °t deg degree 度", "1/60": "arcmin arcminute", "1/3600": "arcsec arcsecond"},
    ("count", 1): {"1": "side edge vertices face diagonal triangle point piece pair time 个 条 对 次 倍"},
}
_UNITS = {
    name: Unit((dimension,), None if size is None else Fraction(size))
    for dimension, sizes in _TABLE.items()
    for size, names in sizes.items()  # type: ignore[attr-defined]
    for name in names.split()
}
DEGREE = _UNITS["°"]
RADIAN = Unit(DEGREE.dimension, Fraction(180), pi_power=-1)
_UNITS |= dict.fromkeys(["rad", "radian", "弧度"], RADIAN)
_UNITS |= {
    name: Unit(((dimension, 1),), Fraction(size), is_ambiguous=True)
    for dimension, size, names in [
        ("angle", "1/60", "'"),
        ("angle", "1/3600", '"'),
        ("time", "60", "分"),
        ("celsius", "1", "°c celsius degreescelsius 摄氏度"),
        ("fahrenheit", "1", "°f fahrenheit degreesfahrenheit"),
        ("dollar", "1", "dollar usd 美元 $"),
        ("dollar", "0.01", "cent"),
        ("yuan", "1", "yuan 元 ¥"),
        ("euro", "1", "euro eur 欧元 €"),
        ("sterling", "1", "gbp 英镑 £"),
        ("rupee", "1", "rupee inr ₹"),
        ("month", "1", "month 个月"),
        ("month", "12", "year yr yrs 年"),
    ]
    for name in names.split()
}
_ABBREVIATIONS = {"mph": "mi/h", "kph": "km/h", "knot": "nmi/h", "knots": "nmi/h"}
_POWERED = pattern(
    r"(?:(?P<square>square|sq|平方)|(?P<cube>cubic|cu(?=..)|立方))?(?P<name>.+?)"
    r"(?:\^[{(]?(?P<power>-?[123])[})^]?|(?P<square2>squared|(?<=[mtn])2)|(?P<cube2>cubed|(?<=[mtn])3))?"
)
_START = pattern(r"(?<![A-Za-z\\])[A-Za-zμ]|(?<=pi)[a-z]|°(?= ?[CFT]$)|['\"€£\u4e00-\u9fff]")
_MAX_LENGTH = 40


@lru_cache(maxsize=1024)
def find_unit(text: str) -> Unit | None:
    """The unit that all of `text` names, such as `sq. ft`, `cm^{2}` or `km/h`."""
    text = text.strip()
    if text[:1] + text[-1:] in ("()", "{}"):
        text = text[1:-1]
    text = re.sub(r"\{([a-z ]+)\}", r"\1", _ABBREVIATIONS.get(text, text))
    top, *bottom = map(_simple_unit, re.split(r"/| per |每", text))
    if not bottom or top is None:
        return top
    if len(bottom) > 1 or (per := bottom[0]) is None or top.size is None or per.size is None:
        return None
    dimension = top.dimension + tuple((name, -power) for name, power in per.dimension)
    return Unit(dimension, top.size / per.size, top.pi_power - per.pi_power)


def split_unit(text: str) -> tuple[str, Unit] | None:
    """The text before a closing unit, and that unit."""
    for start in _START.finditer(text, max(1, len(text) - _MAX_LENGTH)):
        at = start.start()
        if text[at - 1] in "({" and at > 1 and (unit := find_unit(text[at - 1 :])):
            return text[: at - 1].strip(), unit
        if unit := find_unit(text[at:]):
            return text[:at].strip(), unit
    return None


def _simple_unit(text: str) -> Unit | None:
    text = re.sub(r"[ .]", "", text)
    parts = _POWERED.fullmatch(text)
    if parts is None:
        return None
    # One letter keeps its case: 5M and 2S hold names, not units.
    name = parts["name"] if len(parts["name"]) == 1 else parts["name"].lower()
    if re.fullmatch("M[gmls]|Nm", parts["name"][0] + name[1:]) and parts["name"] != "NM":
        # Mg is a megagram and Nm a newton metre, unless the capital is a slip: so they convert to nothing.
        return Unit(((text.capitalize(), 1),), Fraction(1), is_ambiguous=True)
    if text[:2].lower() in ("sq", "cu") and not text.islower() and text != text.lower():
        return _simple_unit(text.lower())
    unit = _UNITS.get(name) or (_UNITS.get(name.removesuffix("s")) if len(name) > 3 else None)
    powers = [2 for key in ("square", "square2") if parts[key]] + [
        3 for key in ("cube", "cube2") if parts[key]
    ]
    powers += [int(parts["power"])] if parts["power"] else []
    if unit is None or not powers:
        return unit
    if len(powers) > 1 or unit.dimension[0][0] not in ("length", "time"):
        return None
    dimension = tuple((kind, power * powers[0]) for kind, power in unit.dimension)
    return Unit(dimension, None if unit.size is None else unit.size ** powers[0])
