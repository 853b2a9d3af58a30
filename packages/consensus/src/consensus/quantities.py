"""One value with its unit: reading it, and comparing two of them."""

import re
from dataclasses import replace
from fractions import Fraction

from consensus import exact
from consensus.answers import Quantity
from consensus.expressions import INVERSES, Tree, divide, negate, parse, variables
from consensus.patterns import pattern
from consensus.units import DEGREE, RADIAN, Unit, find_unit, split_unit
from consensus.verdicts import Comparison, IllDefined, Undecided, Unreadable, Verdict

CURRENCIES = "$€£¥₹"

_DECIMAL = pattern(r"[-+]? ?(\d*)\.(\d+) ?([%°]?)")
_NUMBER = r"\d+(?:\.\d+)?"
_SEXAGESIMAL = pattern(
    rf"(-?) ?(\d+) ?(?:°|度|deg(?:rees?)?) ?(?=\d)(?:({_NUMBER}) ?(?:'|分|min(?:ute)?s?) ?)?"
    rf"(?:({_NUMBER}) ?(?:\"|秒|sec(?:ond)?s?))?"
)
_MEASURE = pattern(rf"({_NUMBER}) ?([a-z\u4e00-\u9fff]+(?:\^\{{?[23]\}}?)?) ?(?:\+ ?(?=\d))?")
_RARE_LATEX = pattern(r"\\(?:binom|lfloor|rfloor|lceil|rceil|sum|prod|(?:begin|end)\{[pb]matrix\})")
_FEET_AND_INCHES = pattern(rf"(\d+) ?' ?({_NUMBER}) ?\"")
_SCALES = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12, "万": 4, "亿": 8}
_MONEY_SCALES = {"k": 3, "m": 6, "mn": 6, "b": 9, "bn": 9}  # with no currency, m is metres
_AMOUNT = pattern(
    rf"(?P<sign>-?) ?(?P<money>[{CURRENCIES}]?) ?(?P<open>\(?)(?P<inner>[{CURRENCIES}]?)"
    rf"(?P<number>-?\d*\.?\d+)(?P<close>\)?) ?(?P<scale>{'|'.join(_SCALES)}|(?:[kmb]|[mb]n)$|%)?(?P<rest>.*)",
    re.IGNORECASE,
)


def read_quantity(text: str) -> Quantity:
    if text.isdecimal():
        return Quantity(Fraction(int(text)))
    if amount := _amount(text):
        return amount
    if angle := _SEXAGESIMAL.fullmatch(text):
        sign, *parts = angle.groups()
        degrees = sum((Fraction(part or 0) / 60**place for place, part in enumerate(parts)), Fraction(0))
        return Quantity(-degrees if sign else degrees, DEGREE)
    if _FEET_AND_INCHES.fullmatch(text):
        raise IllDefined("it may be feet and inches, or minutes and seconds")
    if compound := _compound(text):
        return compound
    if split := split_unit(text):
        number, unit = split
        # A lone letter is a variable in "2 + m", "πr²h" and "√3h".
        is_letter = re.fullmatch(r"[A-Za-z](\^.*)?", text[len(number) :].strip())
        try:
            quantity = _number(number.removesuffix("."))
        except Unreadable:
            if not is_letter:
                raise
        else:
            is_factor = text[len(number) :] in ("h", "s", "g", "L") and not re.fullmatch(_NUMBER, number)
            if not (is_letter and (is_factor or variables(quantity.value))):
                if quantity.unit not in (None, unit):
                    raise Unreadable("it has two units")
                return replace(quantity, unit=unit)
    if len(text) > 1 and text[0] in CURRENCIES:
        return replace(_number(text[1:].strip()), unit=find_unit(text[0]))
    return _number(text)


def _number(text: str) -> Quantity:
    if _RARE_LATEX.search(text):
        if re.search(
            r"[A-Za-z]{2}|[^\w\s\\{}()+\-*/^&.=√π]|[\d.]\s+\d", re.sub(r"\\\w+(\{.matrix\})?", "", text)
        ):
            raise Unreadable("it mixes LaTeX with other text")
        latex = re.sub(r"√\s*([\d.]+)", r"√{\1}", text).replace("√", "\\sqrt").replace("π", "\\pi ")
        return Quantity(("latex", latex))
    value, in_degrees = parse(text)
    is_percent = text.endswith("%") and text.count("%") == 1 and isinstance(value, Fraction)
    return Quantity(value, DEGREE if in_degrees else None, decimal_step(text), is_percent)


def _amount(text: str) -> Quantity | None:
    """A number with a currency or a scale. In `$(16.7) million` and `(7.0)%` the brackets are a minus."""
    found = _AMOUNT.fullmatch(text)
    if not found or bool(found["open"]) != bool(found["close"]):
        return None
    money, scale, rest = found["money"] or found["inner"], (found["scale"] or "").lower(), found["rest"]
    number = ("-" if found["sign"] or found["open"] else "") + found["number"]
    if scale == "%":
        return _number(f"{number}%") if found["open"] and not (money or rest) else None
    unit = find_unit(money or rest) if money or rest else None
    if not (money or scale in _SCALES) or (rest and (not unit or unit != find_unit(rest))) or "--" in number:
        return None
    factor = 10 ** (_SCALES | _MONEY_SCALES).get(scale, 0)
    step = decimal_step(number)
    return Quantity(Fraction(number) * factor, unit, step and step * factor)


def decimal_step(text: str) -> Fraction | None:
    decimal = _DECIMAL.fullmatch(text)
    if decimal is None or len((decimal[1] + decimal[2]).lstrip("0")) < 2:
        return None
    return Fraction(1, 10 ** len(decimal[2]) * (100 if decimal[3] == "%" else 1))


def _compound(text: str) -> Quantity | None:
    """`5 ft 3 in` and `2 m + 30 cm`, in the first of their units."""
    measures = _MEASURE.findall(text)
    if len(measures) < 2 or _MEASURE.sub("", text):
        return None
    first, total = find_unit(measures[0][1]), Fraction(0)
    for number, name in measures:
        unit = find_unit(name)
        if not (first and unit and first.size and unit.size):
            return None
        if (unit.dimension, unit.pi_power) != (first.dimension, first.pi_power):
            return None
        total += Fraction(number) * unit.size / first.size
    if "+" in text and all(len(name) == 1 and name.isascii() for _, name in measures):
        return None  # 2m + 3m is algebra
    return Quantity(total, first)


def compare_quantities(a: Quantity, b: Quantity, rounding: bool) -> Comparison:
    if a.is_percent == b.is_percent:
        return _compare_values(a, b, rounding)
    percent, other = (a, b) if a.is_percent else (b, a)
    if other.unit:
        return Comparison(Verdict.DIFFERENT, "one is a percentage and the other has a unit")
    if (as_written := _compare_values(a, b, rounding)).matches:
        return as_written
    without_sign = Quantity(divide(percent.value, Fraction(1, 100)), step=percent.step and percent.step * 100)
    if not (found := _compare_values(without_sign, other, rounding)).matches:
        return as_written
    if not rounding:
        raise Undecided("the numbers agree, but only one has a percent sign")
    # A gold and a reply answer one question, which then asked for a percentage.
    return Comparison(found.verdict, "the numbers agree, and one leaves out the percent sign")


def _compare_values(a: Quantity, b: Quantity, rounding: bool) -> Comparison:
    if a.unit is not b.unit:
        a, b = _as_radians(a, b), _as_radians(b, a)
    if a.unit and b.unit and a.unit.dimension != b.unit.dimension:
        if a.unit.is_ambiguous or b.unit.is_ambiguous:
            raise Undecided("there is no sure conversion between the units")
        return Comparison(Verdict.DIFFERENT, "the units measure different things")
    if same_value(a.value, convert(b, a.unit)):
        return Comparison(Verdict.EQUAL, "the values are equal")
    if rounding and (rounds_to(a, b) or rounds_to(b, a)):
        return Comparison(Verdict.ROUNDED, "one value rounds to the other")
    return Comparison(Verdict.DIFFERENT, "the values differ")


def convert(quantity: Quantity, target: Unit | None) -> Tree:
    """The number in `target` units; unchanged unless both units have a size."""
    unit = quantity.unit
    if not (unit and target and unit.size and target.size) or unit == target:
        return quantity.value
    return (
        "*",
        quantity.value,
        unit.size / target.size,
        ("^", "π", Fraction(unit.pi_power - target.pi_power)),
    )


def same_value(a: Tree, b: Tree) -> bool:
    if a == b:
        return True
    if type(a) is type(b) is Fraction:
        return False
    left, right = exact.form(a), exact.form(b)
    if left is not None and right is not None:
        return left == right
    if {a, b} & {"∞", negate("∞")} and (left is not None or right is not None):
        return False
    from consensus import sandbox

    return bool(sandbox.ask("same", *sorted((a, b), key=_sort_key)))


def _sort_key(tree: Tree) -> str:
    """An order that does not depend on which answer came first. `repr` refuses very long integers."""
    if isinstance(tree, tuple):
        return f"({','.join(map(_sort_key, tree))})"
    return tree if isinstance(tree, str) else f"{tree.numerator:x}/{tree.denominator:x}"


def rounds_to(quantity: Quantity, decimal: Quantity) -> bool:
    """Halves round away from zero, as in school."""
    if decimal.step is None or not isinstance(decimal.value, Fraction):
        return False
    value = _approximate(convert(quantity, decimal.unit))
    if value is None:
        return False
    # Whole numbers of steps, in integers: fractions are several times slower.
    (top, bottom), (size, parts) = value.as_integer_ratio(), decimal.step.as_integer_ratio()
    top, bottom = top * parts, bottom * size
    printed = decimal.value.numerator * parts // (decimal.value.denominator * size)
    if 10**15 < abs(printed) < 10**18:  # a float printed in full, whose last digits are noise
        return abs(top - printed * bottom) * 10**15 < abs(printed * bottom)
    return (2 * abs(top) + bottom) // (2 * bottom) * (1 if top > 0 else -1) == printed


def _approximate(tree: Tree) -> Fraction | None:
    if isinstance(tree, Fraction):
        return tree
    value = None if (known := exact.form(tree)) is None else exact.approximate(known)
    if value is None and not variables(tree):
        from consensus import sandbox

        value = sandbox.ask("approximate", tree)
    return value


def _as_radians(quantity: Quantity, other: Quantity) -> Quantity:
    if quantity.unit or not other.unit or other.unit.dimension != DEGREE.dimension:
        return quantity
    if type(quantity.value) is Fraction:
        return quantity
    is_inverse = isinstance(quantity.value, tuple) and quantity.value[0] in INVERSES
    is_radians = is_inverse or exact.is_multiple_of_pi(exact.form(quantity.value) or {})
    return replace(quantity, unit=RADIAN) if is_radians else quantity
