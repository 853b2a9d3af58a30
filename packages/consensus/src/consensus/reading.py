"""From the text of an answer to its kind and value: all of the text, or `Unreadable`.

`READERS`, at the end, gives the order in which the kinds are tried.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from consensus import exact, prose
from consensus.answers import (
    Ambiguous,
    Answer,
    Choice,
    Labelled,
    Ordered,
    Quantity,
    Ratio,
    Relation,
    Unordered,
    Words,
    readings_of,
    worked_out,
)
from consensus.dates import join_years
from consensus.expressions import Tree, decimal, figure_name, variables
from consensus.labels import names_a_ratio, read_label
from consensus.lists import alternatives, share_unit, without_label
from consensus.literals import read_literal
from consensus.matching import match
from consensus.notation import commands_to_signs, has_chinese, normalise
from consensus.patterns import pattern
from consensus.quantities import CURRENCIES, convert, decimal_step, read_quantity
from consensus.relations import intersect, relate
from consensus.splitting import COLON, COMMA, MAX_ITEMS, OR, SIGN, is_one_group, split
from consensus.spoken import to_signs
from consensus.units import DEGREE
from consensus.verdicts import IllDefined, OverLimit, Undecided, Unreadable
from consensus.words import read_words, spelling

MAX_CHARACTERS = 1000

_PLAIN = pattern(r"(-?\d{1,16}(?:\.\d{1,16})?)(°?)\.?", re.ASCII)
# With no prose, list, relation, range or date in it, there is no structure to look for.
_ONE_VALUE = pattern(
    r"(?:\d+(?:\.\d+)?|[ √π{}+^]|\\(?:frac|sqrt|pi)\b)++(?:/[1-9])?"
    r"(?:[cdkm]?m(?:\^\{[23]\})?|[^\x00-\x7f]{1,4})?",
    re.ASCII,
)
_THOUSANDS = pattern(r"(?<![\d.])(?<!\d,)[1-9]\d{0,2}(?:,\d{3})+(?!,?\d)")
# "J. Smith" and "(x)" are no choices, so the later letters need a capital, and a number after a full stop.
_CHOICE = pattern(
    r"(?:(?i:option|choice|选项?) ?)?"
    r"(?:\(([A-Ka-e])\)|([A-Ka-e])\)|([A-E]|[F-K](?![.:] ?[^\W\d]))(?:\.|: |$))(.*)"
)
_SET_BUILDER = pattern(r"[{⦃] ?([a-zα-ω])(?: ?∈ ?R)? ?[|:] ?(?:\1 ?∈ ?R, ?)?(.+?)(?:, ?\1 ?∈ ?R)? ?[}⦄]")
_APPROXIMATION = pattern(
    r"(?:,? or|,| ?\((?:or )?(?=[^()]*\)$)) ?(?:≈|=|about|approx(?:imately|\.)?|约) ?(.+?)\)?$"
)
_ASIDE = pattern(r"(.+) \((or )?([^()]+)\)")
_EXTENTS = {"long": "length", "wide": "width", "tall": "height", "high": "height", "deep": "depth"}
_NAMED_POINT = pattern(r"([A-Z]'?) ?(\(.+,.+\))")


def read(text: str) -> Answer:
    """Read an answer that has been taken out of its reply."""
    if plain_number := _PLAIN.fullmatch(text):
        number, degrees = plain_number.groups()
        return Quantity(decimal(number), DEGREE if degrees else None, decimal_step(number))
    if len(text) < 60 and _ONE_VALUE.fullmatch(text):
        with suppress(Unreadable):
            return _quantity(commands_to_signs(text).strip())
    if len(text) > MAX_CHARACTERS:
        raise Unreadable(f"it is longer than {MAX_CHARACTERS:,} characters")
    plain = prose.trim(normalise(text))
    if re.search(r"\d", plain):  # "The missing angle is 40" is no refusal
        return _answer(plain)
    if prose.is_refusal(plain):
        raise Unreadable("it declines to answer")
    initials = [] if re.search("overline|segment|side|line", text) else re.findall(r"\b[A-Z]{2}\b", plain)
    return _with_initials(_answer(plain), {figure_name(each): each for each in initials})


def _with_initials(answer: Answer, written: dict[str, str]) -> Answer:
    """Segment AL is segment LA, but Alabama is not Louisiana."""
    match answer:
        case Quantity(str(name), None) if name in written:
            return Ambiguous((Words(written[name].lower()),), answer)
        case Ordered(items) | Unordered(items):
            return replace(answer, items=tuple(_with_initials(item, written) for item in items))
        case Labelled(label, inner) if re.search("[a-z]{4}", label):
            return Labelled(label, _with_initials(inner, written))
    return answer


def _answer(text: str) -> Answer:
    """The reading of the first of `READERS` that takes all of `text`."""
    text = prose.trim(text)
    error = Unreadable("it is empty")
    for reader in READERS if text else ():
        try:
            if answer := reader(text):
                return answer
        except IllDefined:
            raise
        except Unreadable as refusal:
            error = refusal
    raise error


def _literal(text: str) -> Answer | None:
    """What may be a range, a date or a time keeps its arithmetic only as a doubt."""
    if not (literal := read_literal(text)):
        return None
    with suppress(Unreadable):
        return Ambiguous(readings_of(literal), _arithmetic(text))
    return literal


def _choice(text: str) -> Answer | None:
    if not (choice := _CHOICE.fullmatch(text)):
        return None
    letter, rest = choice[1] or choice[2] or choice[3], choice[4].strip()
    if not rest:
        return Quantity(letter)
    if re.match(r"[+*/^,:]|- |or\b|and\b|\([A-Ka-e]\)", rest):
        return None
    return Choice(letter.lower(), _answer(rest))


def _set_builder(text: str) -> Answer | None:
    if not (found := _SET_BUILDER.fullmatch(text)):
        return None
    match condition := _answer(found[2]):
        case Labelled(label) if label == found[1]:
            return condition
        case Relation(_, left, right) if variables(("+", left, right)) == {found[1]}:
            return condition
    raise IllDefined("its condition is not on its own variable alone")


def _extent(text: str) -> Answer | None:
    """`5 m long` gives a length."""
    value, _, word = text.rpartition(" ")
    if word not in _EXTENTS or isinstance(answer := _answer(value), Words):
        return None
    return answer if isinstance(answer, Labelled) else Labelled(_EXTENTS[word], answer)


def _mathematics(text: str) -> Answer:
    return _several(to_signs(join_years(text) if "," in text else text))


def _bar_list(text: str) -> Answer | None:
    """Tables' golds put bars between several values."""
    parts = re.split(r"\|\|?", text)
    if not (1 < len(parts) <= MAX_ITEMS and all(map(str.strip, parts))) or re.search("[=<>≤≥{⦃]", text):
        return None
    return Unordered(tuple(map(_answer, parts)))


def _several(text: str) -> Answer:
    # In (100,200) the comma parts two coordinates: nobody brackets one number.
    if not re.search(rf"(?<![{CURRENCIES}])[(\[]-?\d+(,\d{{3}})+[)\]](?! ?(?:%|thousand|[mb]illion))", text):
        text = _THOUSANDS.sub(lambda number: number[0].replace(",", ""), text)
    text = _without_asides(text)
    label, _, value = prose.as_equation(text).partition("=")
    if " and " in label and (name := read_label(label)) and value and not re.search("[=,]| and ", value):
        return Labelled(name, _answer(value))  # The distance between A and B is 5.
    text, keeps_order = re.subn(",? respectively$", "", text)
    pieces, joiners = split(text, OR)
    parts = [part for piece in pieces for part in split(piece, COMMA)[0]]
    if len(parts) == 1:
        return _statement(text)
    if len(parts) > MAX_ITEMS:
        raise Unreadable(f"it has more than {MAX_ITEMS} parts")
    if angles := re.fullmatch(r"angles (\d+)", parts[0], re.IGNORECASE):
        parts = [f"∠{part}" for part in (angles[1], *parts[1:])]
    items = share_unit([_answer(part) for part in parts])
    if len({isinstance(item, Words) for item in items}) > 1 and not all(map(spelling, items)):
        raise Unreadable("it lists words among values")
    is_conjunction = any(re.search("and|AND|和|且", joiner) for joiner in joiners)
    if (is_conjunction or not joiners) and re.search("[<>≤≥]", text):
        return intersect(items)
    labels = [item.label for item in items if isinstance(item, Labelled)]
    unknowns = {re.sub(r"^x_?\d$", "x", label) for label in labels}
    if len(unknowns) == 1 and not keeps_order:
        # x = 2 or x = 8, and x₁ = 2, x₂ = 8, are the values of one unknown.
        return Labelled(unknowns.pop(), alternatives([without_label(item) for item in items]))
    if not labels and re.search("[±∓]", text):
        return alternatives(items)
    if keeps_order or not joiners:
        return Ordered(tuple(items))
    return Unordered(tuple(items)) if is_conjunction or labels else alternatives(items)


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


def _statement(text: str) -> Answer:
    if ("±" in text or "∓" in text) and not (text[0] in "{⦃" and is_one_group(text)):
        if text.count("±") > 1 or text.count("∓") > 1:
            raise IllDefined("it has more than one ±")
        both = [_statement(text.replace("±", a).replace("∓", b)) for a, b in ("+-", "-+")]
        values = alternatives([worked_out(without_label(item)) for item in both])
        return Labelled(both[0].label, values) if isinstance(both[0], Labelled) else values
    sides, signs = split(prose.as_equation(text), SIGN)
    if not signs:
        return _value(sides[0])
    if not sides[0] and signs[0] in "=≈":
        sides, signs = sides[1:], signs[1:]
    if not set(signs) <= set("=≈∈"):
        return _relation(sides, signs)
    label = read_label(sides[0]) if signs else None
    if label is not None:
        answer = _chain(sides[1:], signs[1:], is_labelled=True)
        return Labelled(label, worked_out(answer) if names_a_ratio(label) else answer) if label else answer
    if len(sides) == 2 and (named := _named_coordinates(*sides) or _label_last(*sides)):
        return named
    return _chain(sides, signs)


def _named_coordinates(left: str, right: str) -> Answer | None:
    """`(p, q) = (3, 2)` says that p = 3 and q = 2."""
    names = [read_label(name.strip()) for name in left[1:-1].split(",")]
    if left[:1] + left[-1:] != "()" or len(names) < 2 or not all(names):
        return None
    point = _value(right)
    if not isinstance(point, Ordered) or len(point.items) != len(names):
        return None
    return replace(point, items=tuple(Labelled(str(n), v) for n, v in zip(names, point.items, strict=True)))


def _label_last(left: str, right: str) -> Answer | None:
    """`5 = s`."""
    if len(right) > 4 or not (label := read_label(right)):
        return None
    return None if _has_variables(value := _value(left)) else Labelled(label, value)


def _chain(sides: list[str], signs: list[str], is_labelled: bool = False) -> Answer:
    """The value that `a = b ≈ c` states. Its numeric steps must agree, and the exact one counts."""
    if not signs:
        has_words = has_chinese(sides[0]) or re.search(r"[A-Za-z]{2}|[A-Z]\d|^[{⦃]", sides[0])
        return _answer(sides[0]) if has_words else _value(sides[0])
    values = [worked_out(_value(side)) for side in sides]
    if _has_variables(values[-1]) or (len(values) == 2 and _has_variables(values[0]) and not is_labelled):
        return _relation(sides, signs)
    steps = [step for step in zip(values, ["=", *signs], strict=True) if not _has_variables(step[0])]
    answer = steps[0][0]
    for value, sign in steps[1:]:
        unit = getattr(value, "unit", None)
        if match(answer, value, rounding=False):
            answer = value if unit or not getattr(answer, "unit", None) else answer
        elif not _is_near(answer, value, sign):
            raise IllDefined("its steps contradict each other")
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
    return relate([_quantity(side) for side in sides], signs)


def _value(text: str) -> Answer:
    text = prose.trim(text)
    if text.startswith("(") and (literal := _literal(text)):
        return literal
    if point := _NAMED_POINT.fullmatch(text):
        return Labelled(point[1], _value(point[2]))
    if text and text[0] in "([{⦃" and text[-1] in ")]}⦄" and is_one_group(text):
        parts, _ = split(text[1:-1], COMMA)
        if text[0] in "{⦃" and (len(parts) > 1 or text[0] == "⦃"):
            return alternatives([_answer(part) for part in parts])
        if len(parts) > 1:
            return _bracketed(parts, text[0] + text[-1])
        if text[0] + text[-1] in ("()", "[]", "{}"):
            return _answer(parts[0])
    return _literal(text) or _arithmetic(text)


def _bracketed(parts: list[str], brackets: str) -> Answer:
    """A point or an interval. Around words, brackets only mark a list."""
    items = tuple(_answer(part) if re.search(r"[^\W\d_]{2}", part) else _value(part) for part in parts)
    return Ordered(items, "" if any(isinstance(item, Words) for item in items) else brackets)


def _arithmetic(text: str) -> Answer:
    terms, _ = split(text, COLON)
    return _quantity(text) if len(terms) == 1 else _ratio([_quantity(term) for term in terms])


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


READERS: tuple[Callable[[str], Answer | None], ...] = (
    _literal,  # before arithmetic can work out a range, a date or a time
    _choice,
    _set_builder,
    _extent,
    _mathematics,
    _bar_list,
    read_words,  # only what is nothing else
)
