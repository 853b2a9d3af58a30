"""A parser for arithmetic that consumes all of its input or refuses it.

A tree is a Fraction, a name, or a tuple of an operator and its operands.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from typing import Any, TypeAlias

from consensus.patterns import pattern
from consensus.verdicts import IllDefined, Unreadable

Tree: TypeAlias = Fraction | str | tuple[Any, ...]

MAX_DEPTH = 40
CONSTANTS = {"π", "e", "i", "∞"}
TRIGONOMETRY = ("sin", "cos", "tan", "cot", "sec", "csc")
INVERSES = ("asin", "acos", "atan")
_FUNCTIONS = "|".join((*TRIGONOMETRY, "a(?:rc)?(?:sin|cos|tan)", "ln", "log", "lg", "exp", "abs", "cbrt"))
_TOKEN = pattern(
    rf"""(?P<space>\s*)(?:
    (?P<repeating>\d*\.\d*\\(?:overline|bar|dot)\s*\{{\s*\d+\s*\}}|\d+\.\(\d+\)
        |\d*\.\d{{0,9}}?(?P<run>\d{{1,6}}?)(?P=run){{2,}}\.\.\.)
    |(?P<number>(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d{{1,3}}(?!\d))?)
    |\\?(?P<function>{_FUNCTIONS})(?![a-z]{{2}})
    |(?P<root>√|(?i:sqrt))
    |(?P<pi>π|(?:pi|Pi|PI)(?![a-z]{{2}}))
    |(?P<name>(?:m\ ?)?∠\ ?(?:\d+|[A-Z]{{1,3}}|[α-ω])|[△⌒]\ ?[A-Z]{{2,3}}
        |[A-Z]{{1,2}}(?![A-Za-z]{{2}}|[A-Z])|[α-ω∞])
    |(?P<letters>(?:abc|xyz|[a-z]{{1,2}})(?![a-z]))
    |(?P<sign>\\frac|[-+*/^(){{}}\[\]|°%‰!_])
    )""",
    re.VERBOSE,
)
_SHORT_WORD = pattern(
    r"(?<![A-Za-z])(?=.[a-z])(?i:a[mnst]|b[ey]|do|go|[hmw]e|i[fnst]|no|o[fknr]|so|to|up|[cdkm]m|ft|yd|kg|hr)\b"
)
_SHORT_FRACTION = pattern(r"\\frac\s*(?:(\d)\s*(\d)(?![\d.])|(\d|π)\s*(?=[{π])|(\{[^{}]*\})\s*(\d)(?![\d.]))")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
MINUS_ONE = Fraction(-1)


def parse(text: str) -> tuple[Tree, bool]:
    """The tree of `text`, and whether it is an angle in degrees."""
    parser = _Parser(_SHORT_FRACTION.sub(_braced, text))
    tree = parser.sum()
    if parser.kind != "end":
        raise Unreadable(f"'{parser.text}' does not continue the expression")
    if parser.degree_marks and isinstance(tree, tuple) and tree[0] == "+" and "π" in leaves(tree):
        raise IllDefined("it mixes degrees and radians")
    return tree, parser.degree_marks > 0


def leaves(tree: Tree) -> Iterator[Fraction | str]:
    if isinstance(tree, tuple):
        for operand in tree[1:]:
            yield from leaves(operand)
    else:
        yield tree


def variables(tree: Tree) -> set[str]:
    if isinstance(tree, tuple) and tree[0] == "latex":
        return set(re.findall("[A-Za-z]", re.sub(r"\\(begin|end)\{\w+\}|\\[a-z]+", "", tree[1]))) - CONSTANTS
    return {leaf for leaf in leaves(tree) if isinstance(leaf, str)} - CONSTANTS


def decimal(text: str) -> Fraction:
    return Fraction(int(text)) if text.isdigit() else Fraction(*Decimal(text).as_integer_ratio())


def divide(top: Tree, bottom: Tree) -> Tree:
    if isinstance(top, Fraction) and isinstance(bottom, Fraction) and bottom:
        return top / bottom
    return ("*", top, ("^", bottom, MINUS_ONE))


def negate(tree: Tree) -> Tree:
    return -tree if isinstance(tree, Fraction) else ("*", MINUS_ONE, tree)


def _braced(short: re.Match[str]) -> str:
    return "\\frac" + "".join(part if part[0] == "{" else f"{{{part}}}" for part in short.groups() if part)


def _tokens(text: str) -> Iterator[tuple[str, str, bool]]:
    """Each token's kind, its text, and whether a space stands before it."""
    position, text = 0, text.rstrip()
    while position < len(text):
        token = _TOKEN.match(text, position)
        if token is None or (
            token.lastgroup in ("name", "letters") and _SHORT_WORD.match(text, token.end("space"))
        ):
            raise Unreadable(f"'{text[position:].strip()[:20]}' is not known notation")
        kind, position = str(token.lastgroup), token.end()
        if kind == "letters":
            yield from (("name", letter, bool(token["space"])) for letter in token[kind])
        else:
            yield token[kind] if kind == "sign" else kind, token[kind], bool(token["space"])
    yield "end", "", False


def _repeating(text: str) -> Fraction:
    parts = re.fullmatch(r"(\d*)\.(\d*?)(\d+?)\3{2,}\.\.\.", text) or re.match(r"(\d*)\.(\d*)\D+(\d+)", text)
    assert parts is not None
    whole, fixed, run = parts.groups()
    return (int(whole + fixed or 0) + Fraction(int(run), 10 ** len(run) - 1)) / Fraction(10) ** len(fixed)


def figure_name(text: str) -> str:
    """Segment AB is segment BA, and angle ABC is angle CBA."""
    mark, letters = re.sub("^m ?(?=∠)| ", "", text), ""
    if named := re.fullmatch("([∠⌒]?)([A-Z]+)", mark):
        mark, letters = named.groups()
    return mark + min(letters, letters[::-1])


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = list(_tokens(text))
        self.position = self.depth = self.degree_marks = 0
        self.in_bars = False
        self.kind, self.text, self.is_spaced = self.tokens[0]

    def take(self, expected: str | None = None) -> str:
        text = self.text
        if self.kind == "end" or expected not in (None, self.kind):
            raise Unreadable(f"'{text}' is out of place" if text else "the expression is incomplete")
        self.position += 1
        self.kind, self.text, self.is_spaced = self.tokens[self.position]
        return text

    def sum(self) -> Tree:
        terms = [self.product()]
        while self.kind in ("+", "-"):
            terms.append(self.product() if self.take() == "+" else negate(self.product()))
        return terms[0] if len(terms) == 1 else ("+", *terms)

    def product(self) -> Tree:
        marks = self.degree_marks
        factors = [self.signed()]
        while True:
            marks_so_far = self.degree_marks
            if self.kind == "*":
                self.take()
                factors.append(self.signed())
            elif self.kind == "/":
                self.take()
                factors.append(divide(factors.pop(), self.signed(mixed=False)))
                if self.starts_factor() and not self.is_spaced:
                    raise IllDefined("a/bc may be (a/b)c or a/(bc); add brackets")
            elif self.starts_factor():
                factors.append(self.power())
            else:
                return factors[0] if len(factors) == 1 else ("*", *factors)
            if marks < marks_so_far < self.degree_marks:
                raise IllDefined("it multiplies or divides two angles")

    def starts_factor(self) -> bool:
        if self.kind == "number":  # (√3)2 is a product, but "2 3" and "x2" are not
            before, after = self.tokens[self.position - 1][0], self.tokens[self.position + 1][0]
            return before == ")" or (before, after) == ("}", "^")
        if self.kind == "|":  # between bars, a bar after a factor closes them
            return not self.in_bars
        return self.kind in ("name", "pi", "root", "function", "\\frac", "(", "[")

    def signed(self, mixed: bool = True) -> Tree:
        if self.kind == "-":
            self.take()
            return negate(self.power(mixed))
        if self.kind == "+":
            self.take()
        return self.power(mixed)

    def power(self, mixed: bool = False) -> Tree:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unreadable(f"it is nested more than {MAX_DEPTH} deep")
        tree = self.mixed_number() if mixed and self.kind == "number" else self.atom()
        if self.kind == "!":
            self.take()
            tree = ("factorial", tree)
        if self.kind == "^":
            self.take()
            tree = ("^", tree, self.signed(mixed=False))
        if self.kind in ("%", "‰"):
            tree = divide(tree, Fraction(100 if self.take() == "%" else 1000))
        elif self.kind == "°":
            self.take()
            self.degree_marks += 1
        self.depth -= 1
        return tree

    def mixed_number(self) -> Tree:
        whole = self.take()
        if self.kind not in ("number", "\\frac"):
            return decimal(whole)
        ahead = self.tokens[self.position : self.position + 7]
        shape = "".join("n" if text.isdigit() else kind[-1] for kind, text, _ in ahead)
        length = 7 if shape == "c{n}{n}" else 3 if shape.startswith("n/n") else 0
        if not length or not whole.isdigit():
            return decimal(whole)
        top, bottom = (int(text) for text in (self.take() for _ in range(length)) if text.isdigit())
        if top >= bottom or self.kind == "^":
            raise IllDefined("it may be a mixed number or a product")
        return int(whole) + Fraction(top, bottom)

    def atom(self) -> Tree:
        kind, text = self.kind, self.take()
        match kind:
            case "number":
                return decimal(text)
            case "repeating":
                return _repeating(text)
            case "pi":
                return "π"
            case "name":
                return figure_name(text) + (f"_{self.subscript()}" if self.kind == "_" else "")
            case "(" | "[" | "{" | "|":
                outside, self.in_bars = self.in_bars, kind == "|"
                inner = self.sum()
                self.in_bars = outside
                self.take(_CLOSERS.get(kind, "|"))
                return ("abs", inner) if kind == "|" else inner
            case "\\frac":
                marks = self.degree_marks
                top = self.operand()
                marks_on_top = self.degree_marks
                bottom = self.operand()
                if marks < marks_on_top < self.degree_marks:
                    raise IllDefined("it multiplies or divides two angles")
                return divide(top, bottom)
            case "root":
                index = self.operand() if self.kind == "[" else Fraction(2)
                return ("root", self.operand(), index)
            case "function":
                return self.call(text.replace("arc", "a"))
        raise Unreadable(f"'{text}' is out of place")

    def operand(self) -> Tree:
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Unreadable(f"it is nested more than {MAX_DEPTH} deep")
        tree = self.atom()
        self.depth -= 1
        return tree

    def subscript(self) -> Tree:
        self.take("_")
        return self.operand()

    def call(self, name: str) -> Tree:
        base = self.subscript() if name == "log" and self.kind == "_" else None
        base = Fraction(10) if name == "lg" else base
        if name == "log" and base is None:
            raise IllDefined("the logarithm has no base")
        exponent = None
        if self.kind == "^":
            self.take()
            exponent = self.operand()
        if exponent == MINUS_ONE and f"a{name}" in INVERSES:
            name, exponent = f"a{name}", None
        marks = self.degree_marks
        argument = self.argument()
        in_degrees, self.degree_marks = self.degree_marks > marks, marks
        if in_degrees:
            argument = ("*", argument, "π", Fraction(1, 180))
        elif name in TRIGONOMETRY and isinstance(argument, Fraction) and abs(argument) > 6:
            raise IllDefined(f"the angle after {name} may be in degrees or in radians")
        tree = (name, argument) if base is None else divide(("ln", argument), ("ln", base))
        return tree if exponent is None else ("^", tree, exponent)

    def argument(self) -> Tree:
        if self.kind in ("(", "{"):
            argument = self.operand()
            if self.kind == "°":
                self.take()
                self.degree_marks += 1
            return argument
        argument = self.power()
        while self.kind in ("name", "pi") and not self.is_spaced:
            argument = ("*", argument, self.power())
        if self.kind == "/" and "π" in leaves(argument):
            raise IllDefined("it is unclear where the function's argument ends; add brackets")
        return argument
