"""The fast path: exact sums of rational multiples of square roots, powers of π and variables.

Roots of distinct square-free numbers are linearly independent and π is transcendental, so each such
value has one form, and two values are equal exactly when their forms are.
"""

from fractions import Fraction
from functools import lru_cache, reduce
from math import factorial, gcd, isqrt
from typing import Any, TypeAlias

from consensus.expressions import Tree
from consensus.verdicts import IllDefined, OverLimit

Powers: TypeAlias = tuple[tuple[str, int], ...]
Form: TypeAlias = dict[tuple[int, Powers], Fraction]
"""The coefficient of each pair of a square-free radicand and powers of names. Never changed once made."""

_MAX_BITS = 10_000
_MAX_EXPONENT = 10**8
_MAX_PRODUCTS = 100
_MAX_RADICAND = 10**12
_RATIONAL: tuple[int, Powers] = (1, ())
_PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944592")


def form(tree: Tree) -> Form | None:
    """None if the value has no such form."""
    return _constant(tree) if isinstance(tree, Fraction) else _worked_out(tree)


@lru_cache(maxsize=4096)
def _worked_out(tree: str | tuple[Any, ...]) -> Form | None:
    if isinstance(tree, str):
        return None if tree in ("e", "i", "∞") else {(1, ((tree, 1),)): Fraction(1)}
    if tree[0] == "latex":
        return None
    operands = [known for operand in tree[1:] if (known := form(operand)) is not None]
    if len(operands) < len(tree) - 1:
        return None
    try:
        return _apply(tree[0], operands)
    except _NoForm:
        return None


def rational(value: Form) -> Fraction | None:
    return value.get(_RATIONAL, Fraction(0)) if value.keys() <= {_RATIONAL} else None


def is_multiple_of_pi(value: Form) -> bool:
    return bool(value) and all(powers == (("π", 1),) for _, powers in value)


def approximate(value: Form) -> Fraction | None:
    """The value to 30 places or better, and exactly if it is rational."""
    if (number := rational(value)) is not None:
        return number
    total = Fraction(0)
    for (radicand, powers), coefficient in value.items():
        if abs(coefficient) > 10**24 or any(name != "π" or abs(power) > 9 for name, power in powers):
            return None
        root = Fraction(isqrt(radicand * 10**120), 10**60) if radicand > 1 else 1
        total += coefficient * root * (_PI ** powers[0][1] if powers else 1)
    return total


class _NoForm(Exception):
    pass


def _apply(operator: str, operands: list[Form]) -> Form:
    if operator == "+":
        return reduce(_add, operands)
    if operator == "*":
        return reduce(_multiply, operands)
    last = rational(operands[-1])
    if last is None:
        raise _NoForm
    if operator == "^":
        return _power(operands[0], last)
    if operator == "root" and last == 2:
        return _square_root(operands[0])
    if operator == "root" and last:
        return _power(operands[0], 1 / last)
    if operator == "abs":
        return _constant(abs(last))
    if operator == "factorial" and last.denominator == 1 and 0 <= last <= 500:
        return _constant(Fraction(factorial(int(last))))
    raise _NoForm


def _constant(number: Fraction) -> Form:
    return {_RATIONAL: number} if number else {}


def _add(left: Form, right: Form) -> Form:
    total = dict(left)
    for key, coefficient in right.items():
        total[key] = total[key] + coefficient if key in total else coefficient
    return _tidy(total)


def _multiply(left: Form, right: Form) -> Form:
    if len(left) * len(right) > _MAX_PRODUCTS:
        raise _NoForm
    total: Form = {}
    for (radicand, powers), coefficient in left.items():
        for (other_radicand, other_powers), other in right.items():
            shared = gcd(radicand, other_radicand)
            merged = dict(powers)
            for name, power in other_powers:
                merged[name] = merged.get(name, 0) + power
            key = (radicand * other_radicand // shared**2, tuple(sorted(p for p in merged.items() if p[1])))
            product = coefficient * other if shared == 1 else coefficient * other * shared
            total[key] = total[key] + product if key in total else product
    return _tidy(total)


def _tidy(value: Form) -> Form:
    """Without zero terms. Work on very long numbers belongs under the sandbox's time limit."""
    if sum(c.numerator.bit_length() + c.denominator.bit_length() for c in value.values()) > _MAX_BITS:
        raise _NoForm
    return {key: coefficient for key, coefficient in value.items() if coefficient}


def _power(base: Form, exponent: Fraction) -> Form:
    if not base and exponent <= 0:
        raise IllDefined("it divides by zero")
    if exponent.denominator == 2:
        base = _square_root(base)
    elif exponent.denominator != 1:
        raise _NoForm
    if exponent < 0:
        base = _inverse(base)
    if abs(exponent) > _MAX_EXPONENT and rational(base) not in (-1, 0, 1):
        raise OverLimit(f"an exponent above {_MAX_EXPONENT:,} cannot be worked out in time")
    result = base if exponent else _constant(Fraction(1))
    for bit in bin(abs(exponent.numerator))[3:]:
        result = _multiply(result, result)
        if bit == "1":
            result = _multiply(result, base)
    return result


def _square_root(value: Form) -> Form:
    number = rational(value)
    if number is None or number < 0 or number.numerator * number.denominator > _MAX_RADICAND:
        raise _NoForm
    if not number:
        return {}
    rest, outside, inside, factor = number.numerator * number.denominator, 1, 1, 2
    while factor**3 <= rest:
        while rest % factor**2 == 0:
            rest, outside = rest // factor**2, outside * factor
        if rest % factor == 0:
            rest, inside = rest // factor, inside * factor
        factor += 1
    # What is left has at most two prime factors, so it is a square or square-free.
    if isqrt(rest) ** 2 == rest:
        rest, outside = 1, outside * isqrt(rest)
    return {(inside * rest, ()): Fraction(outside, number.denominator)}


def _inverse(value: Form) -> Form:
    if len(value) == 1:
        (((radicand, powers), coefficient),) = value.items()
        return {(radicand, tuple((name, -power) for name, power in powers)): 1 / (coefficient * radicand)}
    if len(value) > 2 or any(powers for _, powers in value):
        raise _NoForm
    (first, a), (second, b) = value.items()
    conjugate = {first: a, second: -b}
    return _multiply(conjugate, _inverse(_multiply(value, conjugate)))
