"""Voting on a user's file of samples."""

from pathlib import Path
from typing import Any

from consensus.voting import Sample, histogram, vote
from runkit import UserError, note, read_rows

_ALIASES = dict.fromkeys(["responses", "replies", "answers", "completions", "samples"], "response")
_ALIASES |= dict.fromkeys(["reply", "completion", "text"], "response") | {"question_id": "id"}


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
    questions: dict[str, list[Sample]] = {}
    # A blank response stays in the denominator, so only a table's `id` is required.
    required = ["id"] if path.suffix.lower() in (".csv", ".tsv") else []
    has_responses = False
    for line, row in read_rows(path, required, _ALIASES):
        response = row.get("response", row.get("answer"))
        has_responses |= response is not None
        name = row.get("id", row.get("question"))
        if isinstance(response, list):
            samples = [_sample(item if isinstance(item, dict) else {"response": item}) for item in response]
            questions.setdefault(str(line if name is None else name), []).extend(samples)
        elif name is None:
            raise UserError(f"{path}, line {line} needs a list of 'samples', or an 'id' and a 'response'")
        else:
            questions.setdefault(str(name), []).append(_sample(row | {"response": response}))
    if questions and not has_responses:
        raise UserError(f"{path} has no 'samples' or 'response' column")
    return questions


def _sample(row: dict[str, Any]) -> Sample:
    text = row.get("response", row.get("text"))
    is_cut_off = (
        str(row.get("cut_off")).lower() in ("true", "1", "yes") or row.get("finish_reason") == "length"
    )
    return Sample("" if text is None else str(text), str(row.get("reasoning") or ""), is_cut_off)
