"""Whether two answers that have been read are the same. Every rule here is symmetric."""

import itertools
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction

from consensus import exact
from consensus.answers import Answer, Choice, Labelled, Ordered, Quantity, Ratio, Relation, Unordered, Words
from consensus.expressions import Tree, divide, negate, variables
from consensus.quantities import compare_quantities, same_value
from consensus.verdicts import Comparison, OverLimit, Undecided, Unreadable, Verdict

_SAME = Comparison(Verdict.EQUAL, "the answers are the same")
_BEST_FIRST = [
    Verdict.EQUAL,
    Verdict.ROUNDED,
    Verdict.UNDECIDED,
    Verdict.TIMEOUT,
    Verdict.UNREADABLE,
    Verdict.DIFFERENT,
]
_SYMMETRIC_SIGNS = "=≠≅∼∥⊥"
_SYNONYMS = {"true": "yes", "false": "no", "是": "yes", "否": "no", "不是": "no"}


def match(a: Answer, b: Answer, rounding: bool) -> Comparison:
    if a == b:
        return _SAME
    try:
        return _match(a, b, rounding)
    except Undecided as error:
        return Comparison(Verdict.UNDECIDED, str(error))
    except OverLimit as error:
        return Comparison(Verdict.TIMEOUT, str(error))
    except Unreadable as error:
        return Comparison(Verdict.UNREADABLE, str(error))


def _match(a: Answer, b: Answer, rounding: bool) -> Comparison:
    if type(a) is type(b) is Quantity and not (isinstance(a.value, str) or isinstance(b.value, str)):
        return compare_quantities(a, b, rounding)
    if (left := _spelling(a)) and (right := _spelling(b)):
        return _words(left, right)
    for one, other in ((a, b), (b, a)):
        if isinstance(other, Quantity | Ratio | Words):
            _rule_out_other_readings(one, other)
    match a, b:
        case Quantity(), Quantity():
            return compare_quantities(a, b, rounding)
        case Choice(), Choice():
            if a.letter != b.letter:
                return _different("the choice letters differ")
            return match(a.answer, b.answer, rounding)
        case (Choice() as choice, other) | (other, Choice() as choice):
            if len(letter := _spelling(other)) == 1:
                return _words(choice.letter, letter)
            return match(choice.answer, other, rounding)
        case Labelled(), Labelled():
            return _labelled(a, b, rounding)
        case (Labelled(label, Quantity(value)), Relation() as relation) | (
            Relation() as relation,
            Labelled(label, Quantity(value)),
        ):
            return _relations(Relation("=", label, value), relation)
        case (Labelled(_, inner), other) | (other, Labelled(_, inner)):
            return match(inner, other, rounding)
        case Ratio(), Ratio():
            return _ratios(a, b, rounding)
        case (Ratio((top, bottom)), Quantity() as number) | (Quantity() as number, Ratio((top, bottom))):
            if bottom.value == 0:
                return _different("the ratio has no value as a fraction")
            return compare_quantities(Quantity(divide(top.value, bottom.value)), number, rounding)
        case Relation(), Relation():
            return _relations(a, b)
        case Ordered() | Unordered(), Ordered() | Unordered():
            return _collections(a, b, rounding)
    return _different("they are different kinds of answer")


def _rule_out_other_readings(answer: Answer, other: Quantity | Ratio | Words) -> None:
    match answer, other:
        case Quantity(str("A" | "B" | "C" | "D" | "E")), _:
            if not (isinstance(other, Quantity) and variables(other.value)):
                raise Undecided("a choice letter cannot be compared with a value")
        case Relation("="), Quantity():
            raise Undecided("an equation cannot be compared with a value")
        case Ordered((Quantity(Fraction() as whole, None), Quantity(Fraction() as part)), ""), Quantity(
            value
        ):
            if (
                isinstance(value, Fraction)
                and int(value) == whole
                and abs(value - whole) * 100 in (part, part * 10)
            ):
                raise Undecided("the comma may part two values or be a decimal comma")


def _different(reason: str) -> Comparison:
    return Comparison(Verdict.DIFFERENT, reason)


def _every(parts: Iterable[Comparison]) -> Comparison:
    worst = _SAME
    for part in parts:
        worst = max(worst, part, key=lambda comparison: _BEST_FIRST.index(comparison.verdict))
        if worst.verdict is Verdict.DIFFERENT:
            break
    return worst


def _best(parts: Iterable[Comparison]) -> Comparison:
    return min(parts, key=lambda comparison: _BEST_FIRST.index(comparison.verdict))


def _spelling(answer: Answer) -> str:
    if isinstance(answer, Quantity) and isinstance(answer.value, str) and answer.unit is None:
        name = answer.value
        if name[0] == "△":
            return "".join(sorted(name.lower()))
        return name.lower() if re.fullmatch("∠?[A-Za-z]+", name) else ""
    return answer.text if isinstance(answer, Words) else ""


def _words(a: str, b: str) -> Comparison:
    a, b = _SYNONYMS.get(a, a), _SYNONYMS.get(b, b)
    if a == b:
        return _SAME
    left, right = (set(text.split() if text.isascii() else text) for text in (a, b))
    if (left <= right or right <= left) and not (left ^ right) & {"not", "non", "no", "不"}:
        raise Undecided("the words of one are all in the other")
    return _different("the words differ")


def _labelled(a: Labelled, b: Labelled, rounding: bool) -> Comparison:
    values = match(a.answer, b.answer, rounding)
    if a.label == b.label:
        return values
    # AB = 5 names its value, but AB = AC is a statement about both sides.
    if isinstance(a.answer, Quantity) and isinstance(b.answer, Quantity):
        first, second = Relation("=", a.label, a.answer.value), Relation("=", b.label, b.answer.value)
        if variables(first.right) or variables(second.right):
            if values.matches:
                raise Undecided("they give one expression for different things")
            return _relations(first, second)
    if values.matches and {a.label, b.label} == {"x", "y"}:
        raise Undecided("one gives x and the other y")
    return values


def _ratios(a: Ratio, b: Ratio, rounding: bool) -> Comparison:
    if len(a.terms) != len(b.terms):
        return _different("the ratios differ in length")
    pairs = list(zip(a.terms, b.terms, strict=True))
    if all(
        same_value(("*", p.value, s.value), ("*", q.value, r.value))
        for (p, q), (r, s) in itertools.combinations(pairs, 2)
    ):
        return Comparison(Verdict.EQUAL, "the ratios are equal up to scale")
    return _every(match(p, q, rounding) for p, q in pairs)


def _relations(a: Relation, b: Relation) -> Comparison:
    if a.sign != b.sign:
        if {a.sign, b.sign} == {"=", "≅"}:
            raise Undecided("one states equality and the other congruence")
        return _different("the relations differ")
    if a.sign in _SYMMETRIC_SIGNS and (a.left, a.right) == (b.right, b.left):
        return _SAME
    left, right = (_gap(relation) for relation in (a, b))
    if a.sign in "=≠<≤" and (p := exact.form(left)) and (q := exact.form(right)):
        if p.keys() == q.keys() and len(scales := {p[key] / q[key] for key in p}) == 1:
            is_flipped = a.sign in "<≤" and scales.pop() < 0
            return _different("the inequalities are opposite") if is_flipped else _SAME
        if all(_is_linear(side) for side in (p, q)):
            return _different("the relations differ")
    if a.sign in "∥⊥" or _letters(left) != _letters(right):
        return _different("they relate different things")
    raise Undecided("the relations are written differently, and may or may not be equivalent")


def _gap(relation: Relation) -> Tree:
    return ("+", relation.left, negate(relation.right))


def _is_linear(value: exact.Form) -> bool:
    return all(root == 1 and [power for _, power in powers] in ([], [1]) for root, powers in value)


def _letters(tree: Tree) -> set[str]:
    return set("".join(variables(tree)))


def _collections(a: Ordered | Unordered, b: Ordered | Unordered, rounding: bool) -> Comparison:
    if len(a.items) != len(b.items):
        return _different("they hold different numbers of values")
    left, right = _by_label(a), _by_label(b)
    if left and right:
        if left.keys() != right.keys():
            raise Undecided("the values have different labels")
        return _every(match(left[label], right[label], rounding) for label in left)
    first, second = _as_sequence(a, left), _as_sequence(b, right)
    brackets = [item.brackets for item in (a, b) if isinstance(item, Ordered) and item.brackets]
    if first is None or second is None:
        if brackets:
            return _different("one is a point or interval and the other is not")
        return _in_any_order(a.items, b.items, rounding)
    if len(set(brackets)) > 1:
        return _different("the brackets differ")
    in_order = _every(match(p, q, rounding) for p, q in zip(first, second, strict=True))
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


def _in_any_order(a: Sequence[Answer], b: Sequence[Answer], rounding: bool) -> Comparison:
    """The best pairing of the items, one to one."""
    grid = [[match(p, q, rounding) for q in b] for p in a]
    best = {0: _SAME}  # by the set of columns taken so far, as bits
    for row in grid:
        extended: dict[int, Comparison] = {}
        for taken, so_far in best.items():
            for column, comparison in enumerate(row):
                if not taken >> column & 1 and comparison.verdict is not Verdict.DIFFERENT:
                    candidate, key = _every([so_far, comparison]), taken | 1 << column
                    extended[key] = _best([extended.get(key, candidate), candidate])
        best = extended
    return next(iter(best.values()), _different("a value of one is missing from the other"))
