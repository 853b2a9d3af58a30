"""Whether two answers that have been read are the same. `RULES`, at the end, gives the order of the rules."""

import itertools
from collections.abc import Callable, Sequence
from fractions import Fraction

from consensus.answers import (
    Ambiguous,
    Answer,
    Bearing,
    Chain,
    Choice,
    Date,
    Labelled,
    Ordered,
    Quantity,
    Range,
    Ratio,
    Relation,
    Time,
    Unordered,
    Words,
    readings_of,
)
from consensus.expressions import divide, variables
from consensus.labels import same_label
from consensus.quantities import compare_quantities, same_value
from consensus.relations import compare_relations
from consensus.verdicts import (
    SAME,
    Comparison,
    OverLimit,
    Undecided,
    Unreadable,
    Verdict,
    best,
    different,
    every,
)
from consensus.words import compare_words, run_together, spelling


def match(a: Answer, b: Answer, rounding: bool) -> Comparison:
    """The verdict of the first of `RULES` that applies, either way round."""
    if a == b:
        return SAME
    try:
        for rule in RULES:
            for one, other in ((a, b), (b, a)):
                if (comparison := rule(one, other, rounding)) is not None:
                    return comparison
    except Undecided as error:
        return Comparison(Verdict.UNDECIDED, str(error))
    except OverLimit as error:
        return Comparison(Verdict.TIMEOUT, str(error))
    except Unreadable as error:
        return Comparison(Verdict.UNREADABLE, str(error))
    return different("they are different kinds of answer")


def _values(a: Answer, b: Answer, rounding: bool) -> Comparison | None:
    if type(a) is type(b) is Quantity and not (isinstance(a.value, str) or isinstance(b.value, str)):
        return compare_quantities(a, b, rounding)
    return None


def _choices(a: Answer, b: Answer, rounding: bool) -> Comparison | None:
    if not isinstance(a, Choice):
        return None
    if isinstance(b, Choice):
        return (
            match(a.answer, b.answer, rounding)
            if a.letter == b.letter
            else different("the choice letters differ")
        )
    if len(letter := spelling(b)) == 1:
        return compare_words(a.letter, letter)
    return match(a.answer, b, rounding)


def _labels(a: Answer, b: Answer, rounding: bool) -> Comparison | None:
    match a, b:
        case Labelled(label, one), Labelled(other_label, other):
            values = match(one, other, rounding)
            if same_label(label, other_label):
                return values
            if values.matches:
                raise Undecided("they give one value for things with different names")
            # AB = 5 names its value, but AB = AC is a statement about both sides.
            if type(one) is type(other) is Quantity and (variables(one.value) or variables(other.value)):
                return compare_relations(
                    Relation("=", label, one.value), Relation("=", other_label, other.value)
                )
            return values
        case Labelled(label, Quantity(value)), Relation():
            return compare_relations(Relation("=", label, value), b)
        case Labelled(_, inner), _:
            return match(inner, b, rounding)
    return None


def _fair_readings(a: Answer, b: Answer, rounding: bool) -> Comparison | None:
    if not isinstance(a, Ambiguous):
        return None
    if isinstance(b, Ratio) and a.worked_out == b:  # the very same terms, so nothing is worked out
        return SAME
    left, right = a.readings, readings_of(b)
    # Two answers of one shape follow one convention, such as the day before the month.
    pairs = zip(left, right, strict=True) if len(left) == len(right) else itertools.product(left, right)
    if agreement := every(match(p, q, rounding) for p, q in pairs):
        return agreement
    any_pair = itertools.product(_all_readings(a), _all_readings(b))
    closest = best(match(p, q, rounding) for p, q in any_pair)
    if closest.matches:
        raise Undecided("they agree on one reading but not on every one, as a range, a date or a time may")
    return closest


def _all_readings(answer: Answer) -> tuple[Answer, ...]:
    is_worked_out = isinstance(answer, Ambiguous) and answer.worked_out
    return (*readings_of(answer), is_worked_out) if is_worked_out else readings_of(answer)


def _text(a: Answer, b: Answer, _rounding: bool) -> Comparison | None:
    match a, b:
        case Words(text), Quantity(str(name), None) if name.isupper() and text == name[::-1].lower():
            return SAME  # the name of a segment was put in alphabetical order
        case Words(text), Ordered() if listed := run_together(b):
            return compare_words(text, listed)
    if (left := spelling(a)) and (right := spelling(b)):
        return compare_words(left, right)
    return None


def _depends_on_the_question(a: Answer, b: Answer, rounding: bool) -> None:
    match a, b:
        case Quantity(str("A" | "B" | "C" | "D" | "E")), Quantity() | Ratio() | Range() | Date() | Time():
            if not (isinstance(b, Quantity) and variables(b.value)):
                raise Undecided("a choice letter cannot be compared with a value")
        case Words(text), _ if any(map(str.isdigit, text)):
            raise Undecided("text that holds a number cannot be compared with a value")
        case Relation("="), Quantity():
            raise Undecided("an equation cannot be compared with a value")
        case Relation(sign, left, right), Ordered() | Unordered() | Chain() if sign in "=≠<≤":
            if len(variables(("+", left, right))) == 1:
                raise Undecided("the relation is not solved, and the other may or may not be its solution")
        case Bearing() | Date() | Time(), Quantity():
            raise Undecided("a date, a time or a bearing cannot be compared with a number")
        case Range(ends), Ordered(items) if len(ends) == len(items) and _in_order(ends, items, rounding):
            raise Undecided("a range does not say whether it holds its ends")
        case Ordered((Quantity(Fraction() as whole, None), Quantity(Fraction() as part)), ""), Quantity(
            Fraction() as value
        ):
            if int(value) == whole and abs(value - whole) * 100 in (part, part * 10):
                raise Undecided("the comma may part two values or be a decimal comma")


def _literals(a: Answer, b: Answer, rounding: bool) -> Comparison | None:
    match a, b:
        case Range(), Range():
            if len(a.items) != len(b.items):
                return different("they hold different numbers of values")
            return _in_order(a.items, b.items, rounding)
        case Date(), Date():
            is_one_year = (
                a.year is None or b.year is None or a.year in (b.year, b.year % 100) or b.year == a.year % 100
            )
            if is_one_year and a.month == b.month and len({a.day, b.day} - {None}) < 2:
                raise Undecided("one date leaves out a part of the other")
            return different("the dates differ")
        case (Time(), Time()) | (Bearing(), Bearing()):
            return different("the values differ")
    return None


def _ratios_and_names(a: Answer, b: Answer, rounding: bool) -> Comparison | None:
    match a, b:
        case Quantity(), Quantity():
            return compare_quantities(a, b, rounding)
        case Ratio((top, bottom)), Quantity():
            if bottom.value == 0:
                return different("the ratio has no value as a fraction")
            return compare_quantities(Quantity(divide(top.value, bottom.value)), b, rounding)
        case Ratio(), Ratio():
            if len(a.terms) != len(b.terms):
                return different("the ratios differ in length")
            if all(
                same_value(("*", p.value, s.value), ("*", q.value, r.value))
                for (p, q), (r, s) in itertools.combinations(zip(a.terms, b.terms, strict=True), 2)
            ):
                return Comparison(Verdict.EQUAL, "the ratios are equal up to scale")
            return _in_order(a.terms, b.terms, rounding)
    return None


def _relations(a: Answer, b: Answer, rounding: bool) -> Comparison | None:
    match a, b:
        case Relation(), Relation():
            return compare_relations(a, b)
        case Chain(), Chain() if len(a.items) == len(b.items):
            return _in_any_order(a.items, b.items, rounding)
    return None


def _collections(a: Answer, b: Answer, rounding: bool) -> Comparison | None:
    if not (isinstance(a, Ordered | Unordered) and isinstance(b, Ordered | Unordered)):
        return None
    if len(a.items) != len(b.items):
        return different("they hold different numbers of values")
    left, right = _by_label(a), _by_label(b)
    if left and right:
        if left.keys() != right.keys():
            if paired := _in_any_order(a.items, b.items, rounding):
                return paired
            raise Undecided("the values have different labels")
        return every(match(left[label], right[label], rounding) for label in left)
    first, second = _as_sequence(a, left), _as_sequence(b, right)
    brackets = [item.brackets for item in (a, b) if isinstance(item, Ordered) and item.brackets]
    if first is None or second is None:
        if brackets:
            return different("one is a point or interval and the other is not")
        return _in_any_order(a.items, b.items, rounding)
    if len(set(brackets)) > 1:
        return different("the brackets differ")
    in_order = _in_order(first, second, rounding)
    if not in_order and not brackets and _in_any_order(first, second, rounding):
        raise Undecided("they list the same values in another order, which may or may not matter")
    return in_order


def _by_label(answer: Ordered | Unordered) -> dict[str, Answer]:
    labelled = {item.label: item.answer for item in answer.items if isinstance(item, Labelled)}
    return labelled if len(labelled) == len(answer.items) else {}


def _as_sequence(answer: Ordered | Unordered, labelled: dict[str, Answer]) -> Sequence[Answer] | None:
    if labelled and labelled.keys() <= set("xyz"):
        return [labelled[label] for label in sorted(labelled)]
    return answer.items if isinstance(answer, Ordered) or labelled else None


def _in_order(a: Sequence[Answer], b: Sequence[Answer], rounding: bool) -> Comparison:
    return every(match(p, q, rounding) for p, q in zip(a, b, strict=True))


def _in_any_order(a: Sequence[Answer], b: Sequence[Answer], rounding: bool) -> Comparison:
    """The best pairing of the items, one to one."""
    grid = [[match(p, q, rounding) for q in b] for p in a]
    pairings = {0: SAME}  # by the set of columns taken so far, as bits
    for row in grid:
        extended: dict[int, Comparison] = {}
        for taken, so_far in pairings.items():
            for column, comparison in enumerate(row):
                if not taken >> column & 1 and comparison.verdict is not Verdict.DIFFERENT:
                    candidate, key = every([so_far, comparison]), taken | 1 << column
                    extended[key] = best([extended.get(key, candidate), candidate])
        pairings = extended
    return next(iter(pairings.values()), different("a value of one is missing from the other"))


RULES: tuple[Callable[[Answer, Answer, bool], Comparison | None], ...] = (
    _values,  # the common case
    _choices,  # these three take off a wrapping, and match what is inside
    _labels,
    _fair_readings,
    _text,
    _depends_on_the_question,  # before any rule below can call such a pair different
    _literals,
    _ratios_and_names,
    _relations,
    _collections,
)
