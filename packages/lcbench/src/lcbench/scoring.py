"""Score replies that are already in a file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import runkit
from lcbench.benchmark import Question, find_benchmark
from lcbench.grading import awaiting_judge, data_protocol, grade_all, judge_all, pending, settle_thinking
from lcbench.predictions import NO_PREDICTION, read_predictions, take
from lcbench.results import RESULT_FILE, ROWS_FILE, Incomplete, Outcome, Result, check_folder
from lcbench.settings import Evaluation
from runkit import BadRow, Row, UserError

if TYPE_CHECKING:
    from vlmcall import Models

MAX_BAD_ROWS_NAMED = 10
THE_FILES_OWN = "the file's own"


async def score(name: str, predictions: Path, settings: Evaluation, models: Models | None = None) -> Result:
    """Rows with a `pred` or a stored verdict need no judge, and so no `models`.

    Questions without a prediction leave the result marked incomplete. Predictions that could not be
    judged raise `Incomplete`.
    """
    benchmark = find_benchmark(name)(settings)
    if settings.out:
        check_folder(settings.out, name)
    questions = benchmark.questions()
    rows = [pending(question) for question in questions]
    if strangers := _fill(predictions, questions, rows, benchmark.note):
        benchmark.note(f"Left out: {strangers} predictions for questions that are not in the data.")
    pairs = list(zip(questions, rows, strict=True))

    settle_thinking(benchmark, pairs)

    model, protocol, notes = _origin(name, predictions, rows)
    was_judged = protocol.get("judge") not in (None, THE_FILES_OWN)
    if models and settings.judge and (was_judged or awaiting_judge(benchmark, pairs)):
        judge = await models.client(settings.judge, role="judge")
        named = {"judge": judge.name, "judge_revision": settings.judge.revision}
        if was_judged and (protocol | named != protocol or settings.prompts):
            notes = [note for note in notes if "judge" not in note]
            for row in rows:
                row.verdict = None
        await judge_all(benchmark, pairs, judge)
        protocol |= named
    grade_all(benchmark, pairs, is_judged=was_judged)
    for note in notes:
        benchmark.note(note)

    protocol |= data_protocol(benchmark, questions) | {"prompts": protocol.get("prompts")}
    result = Result(name, model, protocol, rows, benchmark.notes)
    if settings.out:
        result.save(settings.out)
    if failed := next((row for row in rows if row.problem not in ("", NO_PREDICTION)), None):
        raise Incomplete(result, failed.problem)
    return result


def _origin(name: str, predictions: Path, rows: Sequence[Outcome]) -> tuple[str, Row, list[str]]:
    """How the replies were made is known only for a run of ours."""
    beside = predictions.with_name(RESULT_FILE)
    stored = runkit.read_json(beside) if predictions.name == ROWS_FILE and beside.exists() else {}
    if isinstance(stored, dict) and stored.get("benchmark") == name:
        return stored["model"], stored["protocol"], stored["notes"]
    return predictions.stem, {"judge": THE_FILES_OWN if any(row.verdict for row in rows) else None}, []


def _fill(
    path: Path, questions: Sequence[Question], rows: Sequence[Outcome], note: Callable[[str], None]
) -> int:
    """Give each row its prediction, and count the predictions that match no question."""
    bad_rows: list[BadRow] = []
    predictions = read_predictions(path, questions[0].key, bad_rows.append)
    if not predictions:
        raise bad_rows[0] if bad_rows else UserError(f"{path} holds no predictions")
    # The fields that most rows give, so that one bad row decides nothing.
    given = Counter(name for _, prediction in predictions for name in prediction)
    fields = [name for name in questions[0].key if given[name] > len(predictions) / 2]
    wanted = ", ".join(questions[0].key)
    if given["truncated"]:
        note("The column 'truncated' is not used. If it marks replies that were cut off, name it 'cut_off'.")
    places: dict[tuple[str, ...], list[int]] = {}
    for place, question in enumerate(questions):
        twins = places.setdefault(_key(question.key, fields), [])
        if not fields or (twins and _subject(questions[twins[0]]) != _subject(question)):
            raise UserError(f"{path} does not say which question each row answers; give the fields {wanted}")
        twins.append(place)
        rows[place].problem = NO_PREDICTION

    seen: Counter[tuple[str, ...]] = Counter()
    strangers = 0
    for number, prediction in predictions:
        if missing := [name for name in fields if name not in prediction]:
            bad_rows.append(BadRow(path, number, f"has no '{missing[0]}'"))
            continue
        key = _key(prediction, fields)
        if twins := places.get(key, []):
            if seen[key] == len(twins):
                raise UserError(f"{path}, line {number} repeats the prediction for {' | '.join(key):.200}")
            # A question that the data holds twice needs only one prediction.
            first = twins[seen[key]]
            for place in twins[seen[key] :]:
                if questions[place].key == questions[first].key:
                    take(prediction, rows[place])
            seen[key] += 1
            if rows[first].problem:
                bad_rows.append(BadRow(path, number, "has no 'response' and no 'pred'"))
        else:
            strangers += 1
    if not seen:
        raise UserError(f"no row of {path} matches a question by {', '.join(fields)}; check --data")
    if all(row.problem for row in rows):
        raise UserError(f"no row of {path} has a 'response' or a 'pred'")
    for bad in sorted(bad_rows, key=lambda bad: bad.line)[:MAX_BAD_ROWS_NAMED]:
        note(f"Left out: {bad}.")
    if more := len(bad_rows[MAX_BAD_ROWS_NAMED:]):
        note(f"Left out: {more} more rows that cannot be read.")
    return strangers


def _subject(question: Question) -> tuple[str | None, ...]:
    """Many diagrams share a wording such as "Find x."."""
    return question.text, question.key.get("doc_id"), question.key.get("image_path")


def _key(row: Row, fields: Sequence[str]) -> tuple[str, ...]:
    cells = ((name, " ".join(str(row.get(name, "")).split())) for name in fields)
    return tuple([runkit.loose_name(cell) if name == "doc_id" else cell for name, cell in cells])
