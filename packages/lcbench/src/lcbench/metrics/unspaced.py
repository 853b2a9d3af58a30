"""Scripts that put no space between a word and its neighbours, so that `\\b` finds no boundary in them."""

import re

# Thai and Lao, Burmese, Khmer, kana, ideographs, and Hangul, whose endings join the word before them.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
SPACED_LETTER = rf"[^\W{UNSPACED}]"
"""A letter or digit that makes one word with the one beside it."""

NEGATING_SIGNS = "不没沒未非无無"
# Verbs and words of degree that pass a negation on. Numerals are digits by then, so 一定 is 1定.
_LINKS = (
    "是 在 有 会 會 能 曾 为 為 算 上 法 再 太 很 大 够 夠 甚 属于 明显 显著 完全 怎么 怎麼 那么 那麼"
    " 特别 非常 任何 1定 见得 可能 ใช่ ได้ ค่อย"
)
# Both are for text with a space between its signs, as `text.words` gives them.
NEGATION_BEFORE = (
    rf"(?:(?:[{NEGATING_SIGNS}]|ไ ม ่) (?:(?:{'|'.join(map(' '.join, _LINKS.split()))}) ){{0,3}}"
    r"|[负負零] |マ イ ナ ス )"
)
NEGATION_AFTER = (
    r"(?:で は |じ ゃ |し て い |[しはがで] |[이가] )?(?:な い|な か っ た|(?:あ り )?ま せ ん|아 [니닙])"
)

_DIGITS = {sign: value for value, sign in enumerate("零一二三四五六七八九")} | {"两": 2, "〇": 0}
_PLACES = {"十": 10, "百": 100, "千": 1000}
MYRIADS = {"万": 10**4, "萬": 10**4, "만": 10**4, "亿": 10**8, "億": 10**8, "억": 10**8}
_DIGIT = "[一二两三四五六七八九]"
_GROUP = rf"(?=十|{_DIGIT})(?:{_DIGIT}千(?![米克瓦])零?)?(?:{_DIGIT}百零?)?(?:{_DIGIT}?十)?{_DIGIT}?"
_COUNT = rf"(?:{_GROUP}|\d{{1,4}}千?)"
# 四十八, or a number in several parts such as 1亿2000万. One number and its scale, 1250万, stay as they are.
_NUMERAL = re.compile(rf"(?<![\d.,])(?:{_COUNT}[亿億万萬]零?){{1,2}}{_COUNT}(?![\d.,]\d|\d)|{_GROUP}")


def has_unspaced(text: str) -> bool:
    """Whether any of `text` is in such a script."""
    return not text.isascii() and bool(re.search(f"[{UNSPACED}]", text))


def numerals_to_digits(text: str, *, everywhere: bool = True) -> str:
    """四十八 becomes 48. Unless `everywhere`, only numerals that hold a digit already are changed."""
    if text.isascii():
        return text
    is_japanese = bool(re.search("[\u3040-\u30ff]", text))
    return _NUMERAL.sub(lambda found: _digits(found, everywhere, is_japanese), text)


def _digits(found: re.Match[str], everywhere: bool, is_japanese: bool) -> str:
    numeral, after = found[0], found.string[found.end() : found.end() + 1]
    if not (everywhere or any(map(str.isdigit, numeral))):
        return numeral
    # 1亿2000万 ends in a scale, which then applies to the whole.
    scale = MYRIADS.get(after, 1) if any(sign in MYRIADS for sign in numeral) else 1
    total = group = digit = 0
    for sign in numeral:
        if sign in MYRIADS:
            total, group, digit = total + (group + digit) * MYRIADS[sign], 0, 0
        elif sign in _PLACES:
            group, digit = group + (digit or 1) * _PLACES[sign], 0
        else:
            digit = digit * 10 + int(sign) if sign.isdecimal() else _DIGITS[sign]
    # Chinese leaves out the last place: 一百五 is 150, and 105 is 一百零五. Japanese does not.
    place = (_PLACES | MYRIADS).get(numeral[-2:-1])
    if place and not is_japanese and numeral[-2] not in "만억" and not (place > 1000 and after in MYRIADS):
        digit *= place // 10
    # Two numerals side by side are two numbers.
    gap = " " if after.isdigit() or after in _DIGITS else ""
    return f"{total // scale + group + digit}{gap}"
