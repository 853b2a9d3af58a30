"""Equations and inequalities: what they state, and whether two state the same."""

from fractions import Fraction

from consensus import exact
from consensus.answers import Answer, Chain, Labelled, Ordered, Quantity, Relation
from consensus.expressions import Tree, divide, negate, variables
from consensus.units import DEGREE
from consensus.verdicts import SAME, Comparison, Undecided, Unreadable, different

_SYMMETRIC_SIGNS = "=≠≅∼∥⊥"
_BELOW_ALL, _ABOVE_ALL = Quantity(negate("∞")), Quantity("∞")


def relate(values: list[Quantity], signs: list[str]) -> Answer:
    """What the values state with the signs between them. A linear inequality in one name is an interval."""
    if set(signs) <= set(">≥"):
        values, signs = values[::-1], [{">": "<", "≥": "≤"}[sign] for sign in reversed(signs)]
    is_inequality = set(signs) <= set("<≤")
    if is_inequality and (interval := _solve(values, signs)):
        return interval
    if (
        (len(signs) != 1 and not is_inequality)
        or not any(variables(value.value) for value in values)
        or signs[0] in "≈∈"
        or any(value.unit not in (None, DEGREE) for value in values)
    ):
        raise Unreadable("it is not a value, an interval or one relation")
    links = [Relation(sign, a.value, b.value) for sign, a, b in zip(signs, values, values[1:], strict=False)]
    return links[0] if len(links) == 1 else Chain(tuple(links))


def intersect(items: list[Answer]) -> Answer:
    """The interval of `x > 1 and x < 3`."""
    for ordered in (items, items[::-1]):
        match ordered:
            case [
                Labelled(name, Ordered((low, top), opens)),
                Labelled(other, Ordered((bottom, high), closes)),
            ]:
                if name == other and (bottom, top) == (_BELOW_ALL, _ABOVE_ALL):
                    return Labelled(name, Ordered((low, high), opens[0] + closes[1]))
    raise Unreadable("it joins inequalities; write them as one, such as 1 < x < 3, or with 'or'")


def _solve(values: list[Quantity], signs: list[str]) -> Answer | None:
    names = {name for value in values for name in variables(value.value)}
    if len(names) != 1:
        return None
    name = names.pop()
    if len(values) == 2:
        if all(variables(value.value) for value in values):
            values = [Quantity(("+", values[0].value, negate(values[1].value))), Quantity(Fraction(0))]
        if variables(values[0].value):
            values, signs = [_BELOW_ALL, *values], ["<", *signs]
        else:
            values, signs = [*values, _ABOVE_ALL], [*signs, "<"]
    if [bool(variables(value.value)) for value in values] != [False, True, False]:
        return None
    ends = [values[0], values[2]]
    if (middle := values[1].value) != name:
        if not (line := _line(middle, name)):
            return None
        ends = [_undo(end, *line) for end in ends]
        if line[0] < 0:
            ends, signs = ends[::-1], signs[::-1]
    brackets = ("[" if signs[0] == "≤" else "(") + ("]" if signs[1] == "≤" else ")")
    return Labelled(name, Ordered(tuple(ends), brackets))


def _line(tree: Tree, name: str) -> tuple[Fraction, Fraction] | None:
    """The rational slope and intercept."""
    terms = dict(exact.form(tree) or {})
    slope = terms.pop((1, ((name, 1),)), None)
    intercept = exact.rational(terms)
    return None if slope is None or intercept is None else (slope, intercept)


def _undo(end: Quantity, slope: Fraction, intercept: Fraction) -> Quantity:
    if end in (_BELOW_ALL, _ABOVE_ALL):
        return _ABOVE_ALL if (end == _ABOVE_ALL) == (slope > 0) else _BELOW_ALL
    return Quantity(divide(("+", end.value, -intercept), slope), end.unit)


def compare_relations(a: Relation, b: Relation) -> Comparison:
    if a.sign != b.sign:
        if {a.sign, b.sign} == {"=", "≅"}:
            raise Undecided("one states equality and the other congruence")
        return different("the relations differ")
    if a.sign in _SYMMETRIC_SIGNS and (a.left, a.right) == (b.right, b.left):
        return SAME
    left, right = (_gap(relation) for relation in (a, b))
    if a.sign in "=≠<≤" and (p := exact.form(left)) and (q := exact.form(right)):
        if p.keys() == q.keys() and len(scales := {p[key] / q[key] for key in p}) == 1:
            is_flipped = a.sign in "<≤" and scales.pop() < 0
            return different("the inequalities are opposite") if is_flipped else SAME
        if all(_is_linear(side) for side in (p, q)):
            return different("the relations differ")
    if a.sign in "∥⊥" or _letters(left) != _letters(right):
        return different("they relate different things")
    raise Undecided("the relations are written differently, and may or may not be equivalent")


def _gap(relation: Relation) -> Tree:
    return ("+", relation.left, negate(relation.right))


def _is_linear(value: exact.Form) -> bool:
    return all(root == 1 and [power for _, power in powers] in ([], [1]) for root, powers in value)


def _letters(tree: Tree) -> set[str]:
    return set("".join(variables(tree)))
