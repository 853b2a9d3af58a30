"""The worker behind `sandbox.ask`: sympy on trees, and math-verify's parser for rarer LaTeX."""

import os
import pickle
import random
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from functools import cache
from typing import Any

import sympy

from consensus.expressions import Tree
from consensus.sandbox import CPU_SECONDS, MEMORY_BYTES
from consensus.verdicts import IllDefined, Undecided, Unreadable

_CONSTANTS = {"π": sympy.pi, "e": sympy.E, "i": sympy.I, "∞": sympy.oo}
_OPERATORS = {
    "+": sympy.Add,
    "*": sympy.Mul,
    "^": sympy.Pow,
    "abs": sympy.Abs,
    "root": lambda value, index: sympy.real_root(value, index) if value.is_negative else value ** (1 / index),
    "cbrt": lambda value: sympy.real_root(value, 3),
}


def same(left: Tree, right: Tree) -> bool:
    a, b = _build(left), _build(right)
    if a.is_Matrix or b.is_Matrix:
        return bool(a.is_Matrix and b.is_Matrix and a.shape == b.shape and all(map(_same, a, b)))
    return _same(a, b)


def approximate(tree: Tree) -> Fraction | None:
    value = _build(tree)
    if value.is_Matrix or not value.is_number:
        return None
    number = value.evalf(50)
    return Fraction(str(number)) if number.is_real and 1e-100 < abs(number) < 1e24 else None


def check(tree: Tree) -> None:
    _build(tree)


def _same(a: Any, b: Any) -> bool:
    if a == b:
        return True
    if a.is_infinite or b.is_infinite:
        return False
    difference = a - b
    # A difference is shown by digits that sympy vouches for; equality only by proof.
    rng = random.Random(0)
    for _ in range(3):
        names = sorted(difference.free_symbols, key=str)
        point = {name: sympy.Rational(rng.randrange(100, 999), 317) for name in names}
        with suppress(sympy.PrecisionExhausted):
            gap = difference.subs(point).evalf(15, strict=True, maxn=300)
            if gap.is_finite and gap.is_zero is False and gap.is_comparable | gap.has(sympy.I):
                return False
    for candidate in (difference, -difference):
        if sympy.simplify(candidate) == 0 or (candidate.is_number and candidate.equals(0)):
            return True
    raise Undecided("the values agree numerically, but that could not be proved")


def _build(tree: Tree) -> Any:
    value = _node(tree)
    if value.has(sympy.nan, sympy.zoo):
        raise IllDefined("its value is undefined")
    return value


def _node(tree: Tree) -> Any:
    if isinstance(tree, Fraction):
        return sympy.Rational(tree.numerator, tree.denominator)
    if isinstance(tree, str):
        return _CONSTANTS[tree] if tree in _CONSTANTS else sympy.Symbol(tree, real=True)
    if tree[0] == "latex":
        return _latex(tree[1])
    return (_OPERATORS.get(tree[0]) or getattr(sympy, tree[0]))(*map(_node, tree[1:]))


@cache
def _latex_parser() -> Callable[[str], Any]:
    remaining, _ = signal.setitimer(signal.ITIMER_PROF, 0)  # loading is not the answer's fault
    # math-verify's own `parse` falls back on any number that it can find, so only its grammar is used.
    from math_verify.parser import parse_latex_cached

    parse_latex_cached(r"\binom{4}{2}+\frac{1}{\sqrt{2}}")
    signal.setitimer(signal.ITIMER_PROF, remaining)
    return parse_latex_cached  # type: ignore[no-any-return]


def _latex(text: str) -> Any:
    parser = _latex_parser()
    try:
        value = parser(text)
    except Exception as error:  # the grammar raises plain Exception
        raise Unreadable("its LaTeX is not valid") from error
    if not isinstance(value, sympy.Expr | sympy.MatrixBase):
        raise Unreadable("its LaTeX is not a value")
    exact = {number: sympy.Rational(str(number)) for number in value.atoms(sympy.Float)}
    return value.xreplace(exact | {name: _node(name.name) for name in value.free_symbols}).doit()


def _serve() -> None:
    with suppress(ValueError):  # macOS refuses this limit
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    # The signal's default action ends the process even inside a long C call. It counts CPU time,
    # so a busy machine does not change a verdict.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    questions: dict[str, Callable[..., object]] = {"same": same, "approximate": approximate, "check": check}
    replies.write(b"!")
    while True:
        replies.flush()
        question, trees = pickle.load(sys.stdin.buffer)
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        try:
            reply = questions[question](*trees)
        except (Undecided, Unreadable) as error:
            reply = error
        except (MemoryError, OverflowError, RecursionError):
            os._exit(1)
        except Exception as error:  # noqa: BLE001  sympy's failures have no common class
            reply = Undecided(f"sympy failed with {type(error).__name__}")
        signal.setitimer(signal.ITIMER_PROF, 0)
        pickle.dump(reply, replies)


if __name__ == "__main__":
    with suppress(EOFError, BrokenPipeError):
        _serve()
