"""A user's file of predictions: what each row says about its question."""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import runkit
from lcbench.judging import as_text
from lcbench.results import Outcome
from runkit import BadRow, Row, UserError, ending_of

NO_PREDICTION = "no prediction"

_CARRIED = {
    "reasoning": str,
    "cut_off": bool,
    "output_tokens": int,
    "pages_cut": int,
    "text_cut": bool,
    "lowered_to": int,
    "verdict": dict,
}
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def read_predictions(
    path: Path, keys: Iterable[str], on_bad_row: Callable[[BadRow], object]
) -> list[tuple[int, Row]]:
    """Each usable row with its line number, without blank cells and with its values in their own types."""
    predictions = []
    for number, row in _rows(path, keys, on_bad_row):
        try:
            predictions.append((number, _prediction(row)))
        except ValueError as error:
            on_bad_row(BadRow(path, number, str(error)))
    return predictions


def take(prediction: Row, row: Outcome) -> None:
    """Copy a row of `read_predictions` into its question's outcome."""
    row.response = as_text(prediction["response"]) if "response" in prediction else None
    for name in _CARRIED.keys() & prediction.keys():
        setattr(row, name, prediction[name])
    if "pred" in prediction:
        row.verdict = {"pred": as_text(prediction["pred"])}
    elif "verdict_for" in prediction and prediction["verdict_for"] != row.judged:
        row.verdict = None
    row.problem = NO_PREDICTION if row.response is None and row.verdict is None else ""


def _rows(
    path: Path, keys: Iterable[str], on_bad_row: Callable[[BadRow], object]
) -> Iterable[tuple[int, Row]]:
    if path.suffix.lower() == ".jsonl" and not runkit.is_json_list(path):
        # A table trims its cells and drops the blank ones, but here an empty reply is a reply.
        return runkit.read_jsonl(path, on_bad_row)
    # Any one of the key fields shows where the header is.
    errors = []
    for key in keys:
        bad_rows: list[BadRow] = []
        try:
            rows = list(runkit.Table(path, [key], on_bad_row=bad_rows.append))
        except UserError as error:
            errors.append(error)
            continue
        if len(rows) > len(bad_rows) or not bad_rows:
            for bad in bad_rows:
                on_bad_row(bad)
            return rows
        errors += bad_rows[:1]
    raise errors[-1]


def _prediction(cells: Row) -> Row:
    # NaN is a data frame's empty cell.
    row = {
        name: value
        for name, value in cells.items()
        if value is not None and not (type(value) is float and math.isnan(value))
    }
    if "reasoning_content" in row:
        row.setdefault("reasoning", row["reasoning_content"])
    # vLLM writes the token or the text that it stopped at under `stop_reason`.
    if not row.get("finish_reason") and ending_of(str(row.get("stop_reason"))) != "failed":
        row["finish_reason"] = row["stop_reason"]
    ending = ending_of(str(row["finish_reason"])) if row.get("finish_reason") else "stop"
    if row.get("error") or ending in ("withheld", "failed"):
        raise ValueError(f"records a failed request ({row.get('error') or row['finish_reason']!s:.60})")
    for name in _CARRIED.keys() & row.keys():
        if row[name] == "":
            del row[name]
        elif type(row[name]) is not _CARRIED[name]:
            row[name] = _typed(name, row[name])
    if ending != "stop":
        row["cut_off"] = True
    pred = row.get("pred")
    if isinstance(pred, str) and (not pred.strip() or (pred.lower() == "nan" and "response" in row)):
        del row["pred"]
    return row


def _typed(name: str, value: object) -> Any:
    """In a table every cell is text."""
    kind, text = _CARRIED[name], str(value).strip().lower().removesuffix(".0")
    with suppress(KeyError, ValueError):
        if kind in (bool, int):
            return _FLAGS[text] if kind is bool else int(text)
    raise ValueError(f"has {value!r:.40}, but '{name}' must be of type {kind.__name__}")
