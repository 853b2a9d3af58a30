"""From the text of an answer to its kind and value: all of the text, or `Unreadable`."""

import re
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache

from consensus import exact, prose
from consensus.answers import Answer, Choice, Labelled, Ordered, Quantity, Ratio, Relation, Unordered, Words
from consensus.expressions import Tree, decimal, negate, variables
from consensus.extraction import stated_answer
from consensus.matching import match
from consensus.notation import commands_to_signs, has_chinese, normalise
from consensus.quantities import convert, decimal_step, read_quantity
from consensus.spoken import to_signs
from consensus.units import DEGREE
from consensus.verdicts import OverLimit, Undecided, Unreadable

MAX_CHARACTERS = 1000
MAX_ITEMS = 12
MAX_BRACKET_DEPTH = 20

_PLAIN = re.compile(r"-?\d{1,16}(?:\.\d{1,16})?°?", re.ASCII)
# With no prose, list or relation in it, there is no structure to look for.
_ONE_VALUE = re.compile(r"(?:\d+(?:\.\d+)?|[ √π{}/+-]|\\(?:frac|sqrt|pi)\b)++(?:[cdkm]?m|米|海里)?", re.ASCII)
_THOUSANDS = re.compile(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
_CHOICE = re.compile(r"(?:(?i:option|choice|选项?) ?)?(?:\(([A-Ea-e])\)|([A-Ea-e])\)|([A-E])(?:\.|: |$))(.*)")
_BRACKET = r"(?P<open>[(\[{⦃])|(?P<close>[)\]}⦄])"
_OR = re.compile(_BRACKET + r"|,? ?(?:(?<![A-Za-z])(?:or|Or|(?<=[\d°] )OR|and|AND)(?![A-Za-z])|或者?|和|∪)")
_COMMA = re.compile(_BRACKET + r"|[,;] ?\n*|\n+")
_SIGN = re.compile(_BRACKET + r"|[=≈<>≤≥≠≅∼∥⊥∈]")
_COLON = re.compile(_BRACKET + r"|:")
_APPROXIMATION = re.compile(
    r"(?:,? or|,| ?\((?:or )?(?=[^()]*\)$)) ?(?:≈|=|about|approx(?:imately|\.)?|约) ?(.+?)\)?$"
)
_ASIDE = re.compile(r"(.+) \((or )?([^()]+)\)")
_NAMED_POINT = re.compile(r"([A-Z]'?) ?(\(.+,.+\))")


@lru_cache(maxsize=8192)
def read(text: str) -> Answer:
    """Read an answer, or the answer that a whole reply states."""
    if _PLAIN.fullmatch(text):
        number = text.removesuffix("°")
        return Quantity(decimal(number), DEGREE if number != text else None, decimal_step(number))
    if len(text) < 60 and _ONE_VALUE.fullmatch(text):
        with suppress(Unreadable):
            return _quantity(commands_to_signs(text).strip())
    text = stated_answer(text)
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"it is longer than {MAX_CHARACTERS:,} characters")
    text = prose.trim(normalise(text))
    if not re.search(r"\d", text):  # "The missing angle is 40" is no refusal
        prose.reject_refusal(text)
    return _answer(text)


def _answer(text: str) -> Answer:
    text = prose.trim(text)
    if not text:
        raise Unreadable("it is empty")
    if choice := _CHOICE.fullmatch(text):
        letter, rest = choice[1] or choice[2] or choice[3], choice[4].strip()
        if not rest:
            return Quantity(letter)
        if not re.match(r"[+*/^,:]|- |or\b|and\b|\([A-Ea-e]\)", rest):
            return Choice(letter.lower(), _answer(rest))
    try:
        return _several(to_signs(text))
    except Unreadable:
        if words := prose.read_words(text, to_signs(text)):
            return words
        raise


def _split(text: str, separator: re.Pattern[str]) -> tuple[list[str], list[str]]:
    """The pieces between separators that stand outside all brackets, and those separators."""
    pieces, separators, depth, start = [], [], 0, 0
    for found in separator.finditer(text):
        depth += bool(found["open"]) - bool(found["close"])
        if depth > MAX_BRACKET_DEPTH:
            raise Unreadable(f"its brackets are more than {MAX_BRACKET_DEPTH} deep")
        if depth == 0 and found.lastgroup is None:
            pieces.append(text[start : found.start()].strip())
            separators.append(found[0])
            start = found.end()
    if len(pieces) >= MAX_ITEMS:
        raise Unreadable(f"it has more than {MAX_ITEMS} parts")
    return [*pieces, text[start:].strip()], separators


def _several(text: str) -> Answer:
    # In (100,200) the comma parts two coordinates: nobody brackets one number.
    if not re.search(r"[(\[]-?\d+(,\d{3})+[)\]]", text):
        text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    text = _without_asides(text)
    label, _, value = prose.as_equation(text).partition("=")
    if " and " in label and prose.read_label(label) and value and not re.search("[=,]| and ", value):
        return _answer(value)  # The distance between A and B is 5.
    text, keeps_order = re.subn(",? respectively$", "", text)
    alternatives, joiners = _split(text, _OR)
    parts = [part for piece in alternatives for part in _split(piece, _COMMA)[0]]
    if len(parts) == 1:
        return _statement(text)
    if len(parts) > MAX_ITEMS:
        raise Unreadable(f"it has more than {MAX_ITEMS} parts")
    if angles := re.fullmatch(r"angles (\d+)", parts[0], re.IGNORECASE):
        parts = [f"∠{part}" for part in (angles[1], *parts[1:])]
    items = _share_unit([_answer(part) for part in parts])
    if len({isinstance(item, Words) for item in items}) > 1:
        raise Unreadable("it lists words among values")
    is_conjunction = any(re.search("and|AND|和", joiner) for joiner in joiners)
    if (is_conjunction or not joiners) and re.search("[<>≤≥]", text):
        raise Unreadable("it joins inequalities; write them as one, such as 1 < x < 3, or with 'or'")
    labels = [item.label for item in items if isinstance(item, Labelled)]
    unknowns = {re.sub(r"^x_?\d$", "x", label) for label in labels}
    if len(unknowns) == 1 and not keeps_order:
        # x = 2 or x = 8, and x₁ = 2, x₂ = 8, are the values of one unknown.
        return _alternatives([item.answer if isinstance(item, Labelled) else item for item in items])
    if keeps_order or not joiners:
        return Ordered(tuple(items))
    return Unordered(tuple(items)) if is_conjunction or labels else _alternatives(items)


def _without_asides(text: str) -> str:
    """A value may be followed by itself in another form: `2√3 (about 3.46)`, `60° (π/3)`."""
    if (found := _APPROXIMATION.search(text)) and re.search(r"[\dπ]", text[: found.start()]):
        return f"{text[: found.start()]}≈{found[1]}"
    if not (aside := _ASIDE.fullmatch(text)):
        return text
    with suppress(Unreadable):
        if aside[1] != aside[3] and match(_statement(aside[1]), _statement(aside[3]), rounding=True):
            return aside[1]
    return f"{aside[1]} or {aside[3]}" if aside[2] else text


def _alternatives(items: list[Answer]) -> Answer:
    """Without repeats: "1/2 or 0.5" and "2√3 or 3.46" each say one value twice."""
    members = [member for item in items for member in (item.items if isinstance(item, Unordered) else [item])]
    if len(members) > MAX_ITEMS:
        raise Unreadable(f"it has more than {MAX_ITEMS} parts")
    kept: list[Answer] = []
    for member in sorted(members, key=lambda one: (_is_decimal(one), not getattr(one, "unit", None))):
        if not any(match(member, other, rounding=not _is_decimal(other)) for other in kept):
            kept.append(member)
    return kept[0] if len(kept) == 1 else Unordered(tuple(kept))


def _is_decimal(answer: Answer) -> bool:
    return isinstance(answer, Quantity) and answer.step is not None


def _share_unit(items: list[Answer]) -> list[Answer]:
    """In "2 or 8 cm" the unit belongs to both."""
    last = items[-1]
    if not isinstance(last, Quantity) or last.unit in (None, DEGREE):
        return items
    return [
        replace(item, unit=last.unit) if isinstance(item, Quantity) and not item.unit else item
        for item in items
    ]


def _statement(text: str) -> Answer:
    if "±" in text or "∓" in text:
        if text.count("±") > 1 or text.count("∓") > 1:
            raise Unreadable("it has more than one ±")
        both = [_statement(text.replace("±", a).replace("∓", b)) for a, b in ("+-", "-+")]
        return _alternatives([item.answer if isinstance(item, Labelled) else item for item in both])
    sides, signs = _split(prose.as_equation(text), _SIGN)
    if not signs:
        return _value(sides[0])
    if not sides[0] and signs[0] in "=≈":
        sides, signs = sides[1:], signs[1:]
    if not set(signs) <= set("=≈∈"):
        return _relation(sides, signs)
    label = prose.read_label(sides[0]) if signs else None
    if label is not None:
        answer = _chain(sides[1:], signs[1:], is_labelled=True)
        return Labelled(label, answer) if label else answer
    return _chain(sides, signs)


def _chain(sides: list[str], signs: list[str], is_labelled: bool = False) -> Answer:
    """The value that `a = b ≈ c` states. Its numeric steps must agree, and the exact one counts."""
    if not signs:
        return (
            _answer(sides[0])
            if has_chinese(sides[0]) or re.search("[A-Za-z]{2}", sides[0])
            else _value(sides[0])
        )
    values = [_value(side) for side in sides]
    if _has_variables(values[-1]) or (len(values) == 2 and _has_variables(values[0]) and not is_labelled):
        return _relation(sides, signs)
    steps = [step for step in zip(values, ["=", *signs], strict=True) if not _has_variables(step[0])]
    answer = steps[0][0]
    for value, sign in steps[1:]:
        unit = getattr(value, "unit", None)
        if match(answer, value, rounding=False):
            answer = value if unit or not getattr(answer, "unit", None) else answer
        elif not _is_near(answer, value, sign):
            raise Unreadable("its steps contradict each other")
        elif isinstance(answer, Quantity) and not answer.unit:
            in_unit = replace(answer, unit=unit)
            answer = in_unit if _is_near(in_unit, value, sign) else answer
    return answer


def _is_near(value: Answer, rough: Answer, sign: str) -> bool:
    if sign == "≈" and isinstance(rough, Quantity) and isinstance(rough.value, Fraction) and not rough.step:
        # The sign vouches that even 17 or 0.3 is a rounded value.
        steps = (Fraction(1, 10**places) for places in range(9) if 10**places % rough.value.denominator == 0)
        rough = replace(rough, step=next(steps, None))
    return match(value, rough, rounding=True).matches


def _has_variables(answer: Answer) -> bool:
    if isinstance(answer, Ratio):
        return any(map(_has_variables, answer.terms))
    if isinstance(answer, Ordered):
        return any(map(_has_variables, answer.items))
    return isinstance(answer, Quantity) and bool(variables(answer.value))


def _relation(sides: list[str], signs: list[str]) -> Answer:
    values = [_quantity(side) for side in sides]
    if set(signs) <= set(">≥"):
        values, signs = values[::-1], [{">": "<", "≥": "≤"}[sign] for sign in reversed(signs)]
    unknown = [place for place, value in enumerate(values) if variables(value.value)]
    if set(signs) <= set("<≤") and len(unknown) == 1 and isinstance(values[unknown[0]].value, str):
        # An inequality in one name is an interval.
        if unknown[0] == 0:
            values, signs = [Quantity(negate("∞")), *values], ["<", *signs]
        elif len(values) == 2:
            values, signs = [*values, Quantity("∞")], [*signs, "<"]
        if len(values) == 3 and variables(values[1].value):
            brackets = ("[" if signs[0] == "≤" else "(") + ("]" if signs[1] == "≤" else ")")
            return Ordered((values[0], values[2]), brackets)
    if (
        len(signs) != 1
        or not unknown
        or signs[0] in "≈∈"
        or any(v.unit not in (None, DEGREE) for v in values)
    ):
        raise Unreadable("it is not a value, an interval or one relation")
    return Relation(signs[0], values[0].value, values[1].value)


def _value(text: str) -> Answer:
    text = prose.trim(text)
    if point := _NAMED_POINT.fullmatch(text):
        return Labelled(point[1], _value(point[2]))
    if text and text[0] in "([{⦃" and text[-1] in ")]}⦄" and _is_one_group(text):
        parts, _ = _split(text[1:-1], _COMMA)
        if text[0] in "{⦃" and (len(parts) > 1 or text[0] == "⦃"):
            return _alternatives([_answer(part) for part in parts])
        if len(parts) > 1:
            return Ordered(tuple(map(_value, parts)), text[0] + text[-1])
        if text[0] + text[-1] in ("()", "[]", "{}"):
            return _answer(parts[0])
    terms, _ = _split(text, _COLON)
    return _quantity(text) if len(terms) == 1 else _ratio([_quantity(term) for term in terms])


def _is_one_group(text: str) -> bool:
    depth = 0
    for sign in text[:-1]:
        depth += (sign in "([{⦃") - (sign in ")]}⦄")
        if depth == 0:
            return False
    return True


def _ratio(terms: list[Quantity]) -> Ratio:
    if len({term.unit and term.unit.dimension for term in terms}) > 1:
        raise Unreadable("the terms of its ratio have different kinds of unit")
    if all(term.value == 0 for term in terms):
        raise Unreadable("every term of its ratio is zero")
    unit = terms[0].unit
    return Ratio(tuple(Quantity(convert(t, unit), step=t.step if t.unit == unit else None) for t in terms))


def _quantity(text: str) -> Quantity:
    quantity = read_quantity(text)
    with suppress(OverLimit, Undecided):  # it is well formed; a comparison will report the limit
        _check_defined(quantity.value)
    return quantity


def _check_defined(tree: Tree) -> None:
    if isinstance(tree, tuple) and exact.form(tree) is None and tree[0] in ("latex", "tan", "cot", "ln"):
        from consensus import sandbox

        sandbox.ask("check", tree)
