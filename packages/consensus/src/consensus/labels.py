"""The name or description that says what a value is, and whether two of them name one thing."""

import re

from consensus.expressions import figure_name
from consensus.notation import has_chinese
from consensus.patterns import pattern

_SUBSCRIPT = r"(?:_(?:\{[^{}]*\}|\w+))?"
_NAME = rf"(?:(?:m ?)?[∠△⌒] ?(?:\d+|[α-ω]|(?:[A-Z]'?)+)|(?:m?⌒? ?[A-Z]'?)+|[a-zα-ορ-ω]'?){_SUBSCRIPT}"
_MEASURED = (
    rf"(?:\\?(?:sin|cos|tan|cot) ?)?[(|]?{_NAME}[)|]?"
    r"|[SA] ?[△(] ?[A-Z]+\)?|[fghFGHP]'?\([a-z]\)"
)
_LABEL = pattern(_MEASURED)
_FRACTION = pattern(r"\\frac ?\{ ?(.+?) ?\} ?\{ ?(.+?) ?\}")
_FIGURE_START = pattern(r"[∠△⌒A-Z]|m ?∠")
_DESCRIPTION = pattern(rf"(?:{_NAME}|[A-Za-z\u4e00-\u9fff⊙' ():/-])++")
_CHANGES_MEANING = pattern(
    r"\b(?:not|cannot|no|never|if|unless|whether|when|suppose|assume|assuming|half|twice|double|neither|nor|wrong|incorrect"
    r"|maybe|perhaps|than|given|since|because|sqrt|sin|cos|tan)\b|n't|不|如果|若|假设|一半",
    re.IGNORECASE,
)
_NAMES_NOTHING = pattern(r"it|this|that|(?:final |correct )?(?:answer|result|value|solution)|答案|结果")
# "The length of AB" is AB, but "the length of the rectangle" is not its width.
_SIZE_OF_NAME = pattern(
    rf"(?:(?:length|(?:degree )?measure|size|value|coordinates) of (?:point |line |chord )?|point )?"
    rf"({_NAME})(?:的(?:长度?|度数|值|大小|坐标))?"
)
# Names for one quantity, and its usual symbols.
_SYMBOLS = {
    "area 面积": "A S",
    "surface_area 表面积": "S SA",
    "volume 体积": "V",
    "perimeter 周长": "P C",
    "circumference 周长": "C",
    "radius 半径": "r R",
    "diameter 直径": "d D",
    "height 高 高度": "h H",
    "length 长 长度": "l L",
    "width 宽 宽度": "w W",
    "distance 距离": "d",
    "slope gradient 斜率": "m k",
    "time 时间": "t",
    "speed 速度": "v",
    "mass 质量": "m",
    "probability 概率": "p P",
    "f(x)": "y",
    "g(x)": "y",
    "h(x)": "y",
}
_ALIKE = {
    (name.replace("_", " "), other)
    for names, symbols in _SYMBOLS.items()
    for name in names.split()
    for other in (*names.split(), *map(figure_name, symbols.split()))
}


def read_label(text: str) -> str | None:
    """The label on the left of an equals sign: "" if it names nothing, None if it is no label."""
    if re.fullmatch("[A-Z]{5,}", text):
        return text.lower()
    if _LABEL.fullmatch(text):
        return _name(text)
    if (fraction := _FRACTION.fullmatch(text)) and all(map(_LABEL.fullmatch, fraction.groups())):
        return ":".join(map(_name, fraction.groups()))
    parts = re.split(r" ?[:/+*-] ?", text)
    if len(parts) > 1 and all(_FIGURE_START.match(part) and _LABEL.fullmatch(part) for part in parts):
        return text.replace(" ", "").replace("/", ":")
    if re.fullmatch(r"[a-z] ?[:/] ?[a-z](?: ?: ?[a-z])*", text):
        return text.replace(" ", "").replace("/", ":")
    is_prose = re.search(r"[A-Za-z][a-z]{2}|^[Ii]t$", text) or has_chinese(text)
    without_ratios = re.sub(
        r"\\frac ?\{[A-Z]+\} ?\{[A-Z]+\}|\\?(?:sin|cos|tan) ?∠?[A-Z]+|[A-Z]+ ?\+", "X", text
    )
    if is_prose and _DESCRIPTION.fullmatch(without_ratios) and not _CHANGES_MEANING.search(without_ratios):
        return _description(text)
    return None


def names_a_ratio(label: str) -> bool:
    return bool(re.search(r":|\bratio\b|\bscale\b|\bodds\b|比", label))


def same_label(a: str, b: str) -> bool:
    """True also for a quantity's usual symbol, and if only one says whose it is: "area of △ABC" and `A`."""
    (first, owner), (second, other_owner) = _quantity_and_owner(a), _quantity_and_owner(b)
    if owner and other_owner and owner != other_owner:
        return False
    return first == second or (first, second) in _ALIKE or (second, first) in _ALIKE


def _name(text: str) -> str:
    text = re.sub(r"(?<=sin|cos|tan|cot) ?\(?∠?([^()]+)\)?", r"\1", text)
    return figure_name(re.sub(r"[{}\\]|\|(?=[A-Z]{2})|(?<=[A-Z]{2})\||_(?=\{? ?△)", "", text))


def _description(text: str) -> str:
    words = [word.lower() if re.fullmatch("[A-Z][a-z]+|[A-Z]{5,}", word) else word for word in text.split()]
    text = " ".join(word for word in words if word != "the")
    if name := _SIZE_OF_NAME.fullmatch(text):
        return _name(name[1])
    return "" if _NAMES_NOTHING.fullmatch(text) else text


def _quantity_and_owner(label: str) -> tuple[str, str]:
    if "的" in label:
        owner, _, quantity = label.rpartition("的")
    elif re.match("[SA]△", label):
        quantity, owner = "area", label[1:]
    else:
        quantity, _, owner = label.partition(" of ")
    return quantity, owner
