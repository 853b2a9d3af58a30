"""Unicode, LaTeX and Markdown spellings reduced to one plain notation. Nothing of meaning is dropped."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

from consensus.patterns import pattern

_SIGNS = {
    "-": "−–—‐‑‒﹣－➖",
    "*": "×✕✖·⋅∙•∗⨯",
    "/": "÷∕⁄",
    ":": "∶︰꞉",
    "°": "º˚∘◦ᵒ",
    "'": "′’‘ʹ´",
    '"': "″”“ʺ",
    ", ": "，、",
    ".": "。",
    "≤": "⩽≦",
    "≥": "⩾≧",
    "≈": "≒≃",
    "∠": "∡∢⦟",
    "△": "Δ∆▵",
    "≅": "≌",
    "∼": "∽",
    "⊥": "⟂",
    "∥": "‖",
    "√": "✓⎷",
    "π": "ℼ∏𝜋",
    "|": "∣",
    "~": "〜",
    "[": "【",
    "]": "】",
    "": "\u200b\u200c\u200d\u2060\ufeff\ufe0f`",
}
_LOOK_ALIKES = str.maketrans({alike: sign for sign, alikes in _SIGNS.items() for alike in alikes})

_SPELLED = {
    "": "left middle right big Big bigg Bigg bigl bigr Bigl Bigr displaystyle textstyle rm bf it",
    " ": "quad qquad space enspace thinspace",
    "\\frac": "dfrac tfrac cfrac nicefrac sfrac",
    "\\binom": "dbinom tbinom",
    "√": "sqrt surd",
    "π": "pi uppi",
    "*": "times cdot ast",
    "/": "div",
    ":": "colon",
    "°": "circ degree deg textdegree",
    "'": "prime",
    "±": "pm",
    "∓": "mp",
    "≈": "approx simeq",
    "<": "lt",
    ">": "gt",
    "≤": "le leq leqslant",
    "≥": "ge geq geqslant",
    "≠": "ne neq",
    "≅": "cong",
    "∼": "sim backsim",
    "∥": "parallel",
    "⊥": "perp bot",
    "∠": "angle measuredangle",
    "△": "triangle Delta bigtriangleup",
    "⌒": "frown widehat overarc wideparen arc",
    "∞": "infty",
    "∪": "cup",
    "∈": "in",
    "|": "vert lvert rvert mid",
    "∴": "therefore",
    "...": "dots ldots cdots",
    **dict(
        zip(
            "αβγδθλμρφω",
            ["alpha", "beta", "gamma", "delta", "theta", "lambda", "mu", "rho", "phi varphi", "omega"],
            strict=True,
        )
    ),
}
_COMMANDS = {name: sign for sign, names in _SPELLED.items() for name in names.split()}
_COMMANDS |= {"{": "⦃", "}": "⦄", "%": "%", "$": "$", "!": "", "\\": "\\\\"}
_COMMANDS |= dict.fromkeys(",;: ", " ") | dict.fromkeys("()[]", " ")

_COMMAND = pattern(r"\\(circ(?=[A-Z])|[A-Za-z]+|.)")
_DOLLAR = pattern(r"(?<!\\)\$")
_NO_AMOUNT_FOLLOWS = pattern(r"(?<!\\)\$(?! ?[-(]?\.?\d)")
_WRAPPER = pattern(
    r"\\(text(?:rm|bf|it|normal)?|mbox|operatorname|math(?:rm|bf|it|bb)|boldsymbol|boxed|fbox|underline)\s*\{"
)
_GROUPED_DIGITS = pattern(r"(?<=\d)(?:\{,\}|,\\!|\\,|[\u2009\u202f\u00a0])\s?(?=\d{3}(?!\d))")
_VULGAR = pattern(r"[¼-¾⅐-⅞]|[⁰¹²³⁴-⁹]+[⁄/][₀-₉]+")
_ROOT_INDEX = pattern(r"(?<![\w)}])([²³⁴-⁹])√")
_SUPERSCRIPT = pattern(r"[⁺⁻]?[⁰¹²³⁴-⁹ⁿ]+")
_SUBSCRIPT = pattern(r"[₀-₉]+")
_CIRCLED = pattern(r"[①-⑳]")
_REWRITES = [
    (cues.split(), pattern(source), replacement)
    for cues, source, replacement in [
        ("* _", r"^([*_]{1,3})(?=\S)([^*_]+)\1(?=\.?$)", r"\2"),
        ("**", r"(?<![\w)}])\*\*(?=\S)(.+?)\*\*(?![\d(])", r"\1"),
        ("**", r"\*\*", "^"),
        ("^", r"(?:\{\s*\})?\^\s*(?:\{\s*(°|'+|(?<=[\d ]\^\{)o)\s*\}|(°|'|(?<=\d\^)o\b))", r"\1\2"),
        ("o", r"(?<=\d)o\b(?!')", "°"),
        ("''", r"''", '"'),
        ("", r"(?<![\w.,])[1-9]\d{0,2}(?: \d{3})+(?![\d/])", lambda number: number[0].replace(" ", "")),
        ("⌒", r"\\overset\s*\{\s*⌒\s*\}", "⌒"),
        ("\\ ⌒", r"(?:\\(?:overline|bar)|(⌒))\s*\{([A-Z' ]+)\}", r"\1\2"),
        ("us$", r"\bUS ?\$", "$"),
        ("{:}", r"\{:\}", ":"),
        ("<=", r"<=", "≤"),
        (">=", r">=", "≥"),
        ("!= =/= <> \\not", r"(?<![\d)])!=|=/=|<>|\\not ?=", "≠"),  # 5!=120 holds a factorial
        (".", r"(?<![\w.])(?:[A-Z]\.)+[A-Z](?:\.|\b)", lambda initials: initials[0].replace(".", "")),
        ("// ||", r"(?<=[A-Z])\s*(?://|\|\|)\s*(?=[A-Z])", "∥"),
        ("+/- +-", r"\+/-|(?:^|(?<=[,=] ))\+-", "±"),
        ("~", r"^~|(?<== )~|(?<=is )~", "≈"),
        ("~", r"(?<=[A-Z])\s*~\s*(?=△)", "∼"),
        ("~", r"(?<=[\d})π])[\s~]*~[\s~]*(?=[A-Za-z])", " "),
        ("\\over", r"\{([^{}]+)\\over\b([^{}]+)\}", r"\\frac{\1}{\2}"),
        ("{", r"(?<![\^_c}])\{\s*([cdkm]m)\s*\}", r" \1"),
        ("l", r"(?<=\d) l\b", " L"),
        ("", r"[^\S\n]+", " "),
        ("", r"(?<![A-Za-z])[A-Z](?: [A-Z])+(?![A-Za-z])", lambda letters: letters[0].replace(" ", "")),
    ]
]


def normalise(text: str) -> str:
    text = _GROUPED_DIGITS.sub("", text)
    if not text.isascii():
        text = _plain_unicode(text)
    if "$" in text and _NO_AMOUNT_FOLLOWS.search(text):  # they delimit mathematics, and are no money
        text = _DOLLAR.sub("", text)
    if "\\" in text:
        text = commands_to_signs(_unwrap(text))
    text = text.replace("`", "").strip()
    return rewrite(text, _REWRITES)


def commands_to_signs(text: str) -> str:
    return _COMMAND.sub(lambda command: _COMMANDS.get(command[1], command[0]), text)


def has_chinese(text: str) -> bool:
    # As a regular expression, this range takes milliseconds to compile.
    return not text.isascii() and any("\u4e00" <= sign <= "\u9fff" for sign in text)


def rewrite(text: str, rules: Iterable[tuple[list[str], re.Pattern[str], Any]]) -> str:
    """Apply the rules in order. One that has cues runs only on text that holds one of them."""
    lower = text.lower()
    for cues, rule, replacement in rules:
        if (not cues or any(map(lower.__contains__, cues))) and rule.search(text):
            text = rule.sub(replacement, text)
            lower = text.lower()
    return text.strip()


def closing_brace(text: str, start: int) -> int | None:
    """Where the group whose content begins at `start` ends."""
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[start:]):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return start + brace.start()
    return None


def _unwrap(text: str) -> str:
    while (wrapper := _WRAPPER.search(text)) and (end := closing_brace(text, wrapper.end())) is not None:
        before, inside, after = text[: wrapper.start()], text[wrapper.end() : end], text[end + 1 :]
        # Spaces keep `\pi\text{cm}` and `2\boxed{3}` from fusing into one token.
        text = f"{before} {inside}{' ' if after[:1].isalnum() else ''}{after}"
    return text


def _plain_unicode(text: str) -> str:
    # NFKC alone would turn 5² into 52 and 2½ into 21/2.
    text = _VULGAR.sub(lambda found: "\\frac{" + re.sub("[⁄/]", "}{", _nfkc(found[0])) + "}", text)
    text = _ROOT_INDEX.sub(lambda found: f"√[{_nfkc(found[1])}]", text)
    text = _SUPERSCRIPT.sub(lambda found: f"^{{{_nfkc(found[0])}}}", text)
    text = _SUBSCRIPT.sub(lambda found: f"_{{{_nfkc(found[0])}}}", text)
    text = _CIRCLED.sub(lambda found: f"#{_nfkc(found[0])}", text)
    text = text.replace("∛", "√[3]").replace("∜", "√[4]")
    return _nfkc(text.translate(_LOOK_ALIKES)).translate(_LOOK_ALIKES)


def _nfkc(text: str) -> str:
    return unicodedata.normalize("NFKC", text)
