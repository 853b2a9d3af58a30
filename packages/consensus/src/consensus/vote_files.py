"""Voting on a user's file of samples."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from consensus.voting import Sample, histogram, vote
from runkit import JSON_SUFFIXES, BadRow, Row, Table, UserError, ending_of, note, one_line

_ALIASES = dict.fromkeys(
    ["samples", "responses", "replies", "completions", "reply", "completion"], "response"
)
_ALIASES |= {"question_id": "id", "reasoning_content": "reasoning"}
_DETAILS = ("reasoning", "cut_off", "finish_reason", "stop_reason", "error")
_CONTEXT = ("id", "question", *_DETAILS)

_Cells = Iterator[tuple[int, tuple[str, ...], Iterable[Any]]]


def vote_on_file(path: Path, quorum: int) -> dict[str, Any]:
    votes = {name: vote(samples, quorum) for name, samples in _read_samples(path).items()}
    if not votes:
        raise UserError(f"{path} holds no samples")
    if (most := max(one.samples for one in votes.values())) < quorum:
        note(f"No question has more than {most} samples, so none can reach {quorum}; lower --quorum.")
    questions = [
        {
            "id": name,
            "accepted": one.accepted,
            "answer": one.answer,
            "agreement": one.agreement,
            "samples": one.samples,
        }
        | {status: one.count(status) for status in ("unreadable", "cut_off", "identical")}
        for name, one in votes.items()
    ]
    accepted = sum(one.accepted for one in votes.values())
    return {"accepted": accepted, "histogram": histogram(votes.values()), "questions": questions}


def _read_samples(path: Path) -> dict[str, list[Sample]]:
    # A blank response stays in the denominator, so only a table's `id` is required.
    required = [] if path.suffix.lower() in JSON_SUFFIXES else ["id"]
    bad_rows: list[BadRow] = []
    table = _Table(path, required, _ALIASES, on_bad_row=bad_rows.append)
    rows = [(line, row, table.layout) for line, row in table]
    columns = {name for layout in {layout for _, _, layout in rows} for name in layout}
    # Beside other columns, `text` may be the question and `answers` the golds.
    names = ["response"] if "response" in columns else ["text"]
    if all(layout <= {"answers", *_CONTEXT} for _, _, layout in rows if "answers" in layout):
        names.append("answers")
    if rows and not any(name in row for _, row, _ in rows for name in names):
        raise UserError(
            f"{path} has no replies under 'samples' or 'response'; it has {', '.join(sorted(columns))}. "
            "Rename the one that holds them: 'answer' is taken for the gold, which is never a vote"
        )

    questions: dict[str, list[Sample]] = {}
    wordings: dict[str, object] = {}
    for line, row, _ in rows:
        response = next((row[name] for name in names if name in row), None)
        key = row.get("id", row.get("question", line if isinstance(response, list) else None))
        try:
            if key is None:
                raise ValueError("needs a list of 'samples', or an 'id' and a 'response'")
            if "question" in row and wordings.setdefault(str(key), row["question"]) != row["question"]:
                raise ValueError(f"gives the id {key!s:.40} to a second question")
            samples = list(_samples(response, row))
        except ValueError as error:
            bad_rows.append(BadRow(path, line, str(error)))
        else:
            questions.setdefault(str(key), []).extend(samples)
    if bad_rows and not questions:
        raise bad_rows[0]
    for bad in bad_rows:
        note(f"Left out: {bad}.")
    if silent := [key for key, samples in questions.items() if not any(sample.text for sample in samples)]:
        note(f"{path}: these questions have no reply at all: {one_line(', '.join(silent))}.")
    if unused := sorted(columns - {*names, *_CONTEXT}):
        note(f"{path}: these columns are not used: {', '.join(unused)}.")
    return questions


class _Table(Table):
    """Also tells the columns of the row that it last gave, blank ones included."""

    layout: frozenset[str] = frozenset()

    def rows_of(self, cells: _Cells) -> Iterator[tuple[int, Row]]:
        return super().rows_of(map(self._look, cells))

    def _look(self, cells: tuple[int, tuple[str, ...], Iterable[Any]]) -> Any:
        self.layout = frozenset(map(self._column, cells[1])) - {""}
        return cells


def _samples(response: object, row: Row) -> Iterator[Sample]:
    """Beside a list of replies, each of `_DETAILS` is one value for all or a list as long."""
    if not isinstance(response, list):
        yield _sample(response, row)
        return
    details = {name: row[name] for name in _DETAILS if name in row}
    if any(isinstance(value, list) and len(value) != len(response) for value in details.values()):
        raise ValueError("has lists of different lengths")
    for place, item in enumerate(response):
        own = {name: value[place] if isinstance(value, list) else value for name, value in details.items()}
        if isinstance(item, dict):
            own |= {_ALIASES.get(name) or name: value for name, value in item.items()}
            item = own.get("response", own.get("text", own.get("content")))
        yield _sample(item, own)


def _sample(text: object, row: Row) -> Sample:
    flag, ending = _text(row.get("cut_off")).lower().removesuffix(".0"), _text(row.get("finish_reason"))
    if flag not in ("", "false", "no", "0", "true", "yes", "1"):
        raise ValueError(f"has {flag!r:.40} for 'cut_off', which must be true or false")
    # vLLM writes the token or the text that it stopped at under `stop_reason`.
    if not ending and ending_of(stop := _text(row.get("stop_reason"))) != "failed":
        ending = stop
    is_cut_off = (
        flag in ("true", "yes", "1")
        or bool(_text(row.get("error") or ""))
        or ending_of(ending or "stop") != "stop"
    )
    return Sample(_text(text), _text(row.get("reasoning")), is_cut_off)


def _text(cell: object) -> str:
    # NaN is a data frame's empty cell.
    return "" if cell is None or cell != cell else str(cell)
