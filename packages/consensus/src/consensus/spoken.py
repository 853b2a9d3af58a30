"""Numbers and operations written in English or Chinese words, turned into signs."""

import re

from consensus.notation import has_chinese, rewrite
from consensus.patterns import pattern

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_PARTS = "third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_VALUES = {word: value for value, word in enumerate(_SMALL.split())}
_VALUES |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
_DENOMINATORS = {word: value for value, word in enumerate(_PARTS.split(), 3)}
_DENOMINATORS |= {"half": 2, "halve": 2, "quarter": 4}

_DIGIT = "|".join(_SMALL.split()[1:10])
_BELOW_100 = rf"(?:(?:{_TENS.replace(' ', '|')})(?:[- ](?:{_DIGIT}))?|{_SMALL.replace(' ', '|')})\b"
_BELOW_1000 = rf"(?:(?:{_DIGIT}|a) hundred(?: (?:and )?{_BELOW_100})?|{_BELOW_100})"
_CARDINAL = rf"\b{_BELOW_1000}(?: thousand(?: (?:and )?{_BELOW_1000})?)?"
_CARDINALS = pattern(_CARDINAL, re.IGNORECASE)
_NUMBER_WORDS = {*_VALUES, "hundred"}

_CHINESE_DIGITS = {digit: value for value, digit in enumerate("零一二三四五六七八九")} | {"两": 2}
_CHINESE_PLACES = {"十": 10, "百": 100, "千": 1000}
_HAN = "[一二两三四五六七八九]"
# 三角形 (triangle) and 四边形 (quadrilateral) begin with numerals, and 千米 is a unit.
_CHINESE = (
    rf"(?=[零十]|{_HAN})(?:{_HAN}千(?![米克])零?)?(?:{_HAN}百(?:零|(?!{_HAN}(?!十))))?(?:{_HAN}?十)?(?:{_HAN}|^零)?"
    r"(?![角边棱面等象])"
)


def _english(found: re.Match[str]) -> str:
    total = 0
    for word in re.split("[- ]", found[0].lower()):
        if word == "hundred":
            total += total % 1000 * 99
        elif word == "thousand":
            total *= 1000
        else:
            total += 1 if word == "a" else _VALUES.get(word, 0)
    return str(total)


def _chinese(found: re.Match[str]) -> str:
    total = digit = 0
    for sign in found[0]:
        if sign in _CHINESE_PLACES:
            total, digit = total + (digit or 1) * _CHINESE_PLACES[sign], 0
        else:
            digit = _CHINESE_DIGITS[sign]
    return str(total + digit) if found[0] else ""


_REWRITES = [
    (cues.split(), pattern(source, re.IGNORECASE), replacement)
    for cues, source, replacement in [
        (" ".join([*_CHINESE_DIGITS, "十"]), _CHINESE, _chinese),
        (
            "point 点",
            r"(?<=\d) ?(?:point|点) ?(?!\d+分$)(\d(?: \d)*)",
            lambda found: "." + found[1].replace(" ", ""),
        ),
        (
            " ".join(_DENOMINATORS),
            rf"\b(\d+|an?)[- ]({'|'.join(_DENOMINATORS)})s?\b",
            lambda found: f"{found[1] if found[1].isdigit() else 1}/{_DENOMINATORS[found[2].lower()]}",
        ),
        ("half", r"^half$", "1/2"),
        (
            "minute second inch centi",
            r"(degrees?|hours?|minutes?|f..t|met..s?),?(?: and)? (?=[\d.]+ (?:minute|second|inch|centi))",
            r"\1 ",
        ),
        ("right 直角", r"^(?:a )?right angle$|^直角$", "90°"),
        ("分之", r"百分之([\d.]+)", r"\1%"),
        ("分之", r"(\d+)分之(\d+)(?![\d.]|倍?根号)", r"\2/\1"),
        ("and 又", r"(?<=\d)(?: and |又)(?=\d+/\d)", " "),
        ("between", r"\bbetween (\W?\d[^,]*?) and (?=\W?\d)", r"\1~"),
        ("之间", r"在?([-\d.]+)[和与到至]([-\d.]+)之间", r"\1~\2"),
        ("cube", r"(?:the )?(?<![a-z])cube root (?:of )?", "√[3]"),
        ("root 根号", r"(?:the )?(?<![a-z])(?:square )?root (?:of )?|倍?根号下?", "√"),
        ("negative minus 负", r"\b(?:negative|minus)\b|负", "-"),
        ("plus 正", r"\bplus or -|正-", "±"),
        ("plus", r"\bplus\b", "+"),
        ("times x", r"\btimes\b(?= ?\S)|(?<=\d) x (?=[\d√π])|(?<=\d)x(?=10\^)", "*"),
        ("over divided", r"\b(?:over|divided by)\b", "/"),
        ("比", r"(?<=\d)比", ":"),
        ("cent", r" ?per ?cent\b", "%"),
        ("squared", r"(?<=\d) squared\b", "^2"),
        ("cubed", r"(?<=\d) cubed\b", "^3"),
        ("inf", r"\binf(?:inity)?\b", "∞"),
        ("angle", r"\b(?:measure of )?angle (?=(?-i:[A-Z]{1,3})\b|\d)", "∠"),
        ("triangle", r"\btriangle (?=(?-i:[A-Z]{3})\b)", "△"),
        ("arc", r"\barc (?=(?-i:[A-Z]{2,3})\b)", "⌒"),
        ("segment side", r"\b(?:(?:line )?segment|side) (?=(?-i:[A-Z]{2})\b)", ""),
        ("parallel 平行", r" (?:is )?parallel to |(?<=[A-Z])平行于?(?=[A-Z])", "∥"),
        ("perpendicular 垂直", r" (?:is )?perpendicular to |(?<=[A-Z])垂直于?(?=[A-Z])", "⊥"),
        ("congruent", r" (?:is )?congruent to ", "≅"),
        ("similar", r" (?:is )?similar to ", "∼"),
    ]
]
_HAS_WORDS = pattern(r"[A-Za-z]{3}|\d ?x ?[\d√π]")


def to_digits(text: str) -> str:
    """With English number words as digits."""
    words = re.findall("[a-z]+", text.lower())
    return text if _NUMBER_WORDS.isdisjoint(words) else _CARDINALS.sub(_english, text)


def to_signs(text: str) -> str:
    if not (has_chinese(text) or _HAS_WORDS.search(text.replace("\\frac", ""))):
        return text
    return rewrite(to_digits(text), _REWRITES)
