"""One value in many notations, different values in one notation, and sympy as an outside reference."""

from fractions import Fraction

import sympy
from hypothesis import given, settings
from hypothesis import strategies as st

from consensus import Verdict, compare, equivalent

NOTATIONS = [
    "{p}√{r}/{q}",
    "{p}*sqrt({r})/{q}",
    r"\frac{{{p}\sqrt{{{r}}}}}{{{q}}}",
    r"\frac {{ {p} }} {{ {q} }} \sqrt {r}",
    r"$\dfrac{{{p}}}{{{q}}} \cdot √{{{r}}}$",
    "({p}×{r})/({q}√{r})",
    "√({p}²×{r})÷{q}",
    "{p}√{r} : {q}",
    r"AB = \boxed{{{r}^{{1/2}} \times {p}/{q}}}",
]
LENGTHS = {"mm": 1, "cm": 10, "厘米": 10, " meters": 1000, r"\text{ m}": 1000, " in": Fraction(127, 5)}
values = st.fixed_dictionaries({"p": st.integers(1, 12), "q": st.integers(1, 12), "r": st.integers(1, 50)})


@given(values, st.sampled_from(NOTATIONS), st.sampled_from(NOTATIONS))
def test_one_value_in_any_two_notations(value, first, second):
    assert compare(first.format(**value), second.format(**value)).verdict is Verdict.EQUAL


@given(values, values, st.sampled_from(NOTATIONS))
def test_two_values_in_one_notation(a, b, notation):
    squares = {Fraction(v["p"] ** 2 * v["r"], v["q"] ** 2) for v in (a, b)}
    expected = Verdict.EQUAL if len(squares) == 1 else Verdict.DIFFERENT
    assert compare(notation.format(**a), notation.format(**b)).verdict is expected


@given(
    st.integers(1, 9999),
    st.sampled_from(list(LENGTHS)),
    st.sampled_from(list(LENGTHS)),
    st.sampled_from([1, 2, 3]),
)
def test_units_convert_at_every_power(number, unit, other, power):
    converted = number * (Fraction(LENGTHS[unit]) / LENGTHS[other]) ** power
    assert equivalent(f"{number}{unit}^{power}", f"{converted}{other}^{power}")
    assert not equivalent(f"{number + 1}{unit}^{power}", f"{converted}{other}^{power}")


@given(st.integers(0, 359), st.integers(0, 59), st.integers(0, 59))
def test_minutes_and_seconds(degrees, minutes, seconds):
    angle = degrees + Fraction(minutes, 60) + Fraction(seconds, 3600)
    assert equivalent(f"{degrees}°{minutes}′{seconds}″", f"({angle / 180})π rad")


atoms = st.one_of(st.integers(1, 9).map(str), st.integers(2, 20).map("sqrt({})".format), st.just("pi"))
expressions = st.recursive(
    atoms, lambda inner: st.builds("({}{}{})".format, inner, st.sampled_from("+-*/"), inner), max_leaves=5
)


@given(expressions, expressions)
def test_agrees_with_sympy(text, other):
    value, second = sympy.sympify(text), sympy.sympify(other)
    if value.is_finite and second.is_finite and compare(text, other).decided:
        assert equivalent(text, sympy.latex(sympy.expand(value)))
        assert equivalent(text, other) == (abs((value - second).evalf(40)) < 1e-30)


PIECES = r"""1 2 0 30 .5 1e999 , . ( ) { } [ ] | + - * / ^ : = ≈ < ≥ ± % ° ' ! _ √ π ½ ² x A B AB ∠
2019 05 to pm May N != ~ cm m 米 三 分之 $ ** <answer> </answer> </think>
\frac \sqrt \boxed{ \text{ \circ \infty \{ \} or and is the answer one half"""
noise = st.lists(st.sampled_from([*PIECES.split(), " ", " ", "\n"]), max_size=7).map("".join)


@settings(max_examples=500)
@given(noise, noise, st.booleans())
def test_any_text_gets_one_verdict_both_ways_round(a, b, rounding):
    assert compare(a, b, rounding=rounding).verdict is compare(b, a, rounding=rounding).verdict
