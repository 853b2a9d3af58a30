"""A problem's answer as the user gave it, unless a spreadsheet may have changed its meaning."""

import re

import consensus
import runkit
from runkit import Dropped

_DECIMAL_COMMA = re.compile(r"[-−]?(?:\d+(?:[.\s]\d{3})*,(?:\d{1,2}|\d{4,})|0,\d{3})\D*")
_THREE_DECIMALS = re.compile(r"[-−]?\d+(?:[.\s]\d{3})*,\d{3}\D*")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# What spreadsheets make of the ratio 1:3 and of the fraction 1/2.
_DATE_OR_TIME = re.compile(
    r"(?:\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d)(?:[ T][\d:]+)?"
    rf"|\d\d?[-. ]+{_MONTH}(?:-\d+)?|{_MONTH}[-. ]\d\d?"
    r"|(?:\d+ days?, )?(?:\d+:\d\d:0\d|\d+:0\d:\d\d|\d\d?:0\d|0\d:\d\d)(?: [AP]M)?",
    re.IGNORECASE,
)
_ASKS_WHEN = re.compile(r"\b(?:dates?|days?|time|when|clocks?|watch|hours?|minutes?)\b", re.IGNORECASE)


def final_form(cell: object) -> str:
    """The answer without the tags or the box around it."""
    text = "" if cell is None else str(cell).strip()
    return (consensus.final_answer(text) or text) if re.search(r"<answer>|\\boxed", text) else text


def check_cell(gold: str, question: str, *, from_spreadsheet: bool, has_semicolons: bool) -> None:
    """Raises `Dropped`. Spreadsheets save with semicolons where the comma is the decimal mark."""
    runkit.check_answer(gold)
    if _DECIMAL_COMMA.fullmatch(gold) or (has_semicolons and _THREE_DECIMALS.fullmatch(gold)):
        raise Dropped("unclear answer", f"'{gold:.40}' is ambiguous; write a decimal point, or 'a or b'")
    if from_spreadsheet and _DATE_OR_TIME.fullmatch(gold) and not _ASKS_WHEN.search(question):
        fix = "format the column as text, and type it again"
        raise Dropped("unclear answer", f"'{gold:.40}' may be a ratio or fraction made a date or time; {fix}")
