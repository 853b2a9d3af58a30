"""From replies to marks: remove the thinking, ask the judge, apply both rules."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING

import runkit
from lcbench.benchmark import Benchmark, Question
from lcbench.judging import Judge
from lcbench.results import Outcome
from runkit import Dropped, Row, Unfinished, UserError
from tracefmt import parse_reply
from tracefmt.thinking import split_thinking, starts_in_thinking

if TYPE_CHECKING:
    from vlmcall import Client

JUDGE_ATTEMPTS = 3
MISFILED = "the server filed the whole reply as reasoning: mend its parser"
# Marks that say what kind of row it is, and give no credit.
_COUNTS = ("answerable", "answered")
Pairs = Sequence[tuple[Question, Outcome]]


def pending(question: Question) -> Outcome:
    return Outcome(
        question.key, question.text, question.answer, question.task, question.group, question.slices
    )


def settle_thinking(benchmark: Benchmark, pairs: Pairs, opens_thinking: bool = False) -> None:
    """Find what only the run as a whole shows: where its thinking opens, and whether it was filed wrongly."""
    replied = [row for _, row in pairs if row.response is not None and not row.problem]
    # Where the chat template opens the thinking, a reply that is cut off inside it holds no tag at all,
    # and a server's parser may leave it in the text.
    if (untagged := cut_off_untagged(pairs)) and (
        opens_thinking or any(row.reasoning or starts_in_thinking(row.response or "") for row in replied)
    ):
        for row in untagged:
            row.reasoning, row.response = row.response or "", ""
    misfiled = [
        row for row in replied if row.reasoning and not row.cut_off and not (row.response or "").strip()
    ]
    if len(misfiled) > len(replied) / 2:
        for row in misfiled:
            row.problem = MISFILED
    elif misfiled:
        benchmark.note(f"{len(misfiled)} replies end after their thinking with no answer, and score 0.")


def cut_off_untagged(pairs: Pairs) -> list[Outcome]:
    """Rows whose reply is either the start of an answer, or of thinking that the chat template opened."""
    cut = (row for _, row in pairs if row.cut_off and row.response and not row.reasoning)
    return [row for row in cut if split_thinking(row.response or "").answer == row.response]


def read_answer(row: Outcome) -> str:
    """The reply without its thinking. One that is cut off while it thinks has no answer."""
    response = row.response or ""
    parsed = parse_reply(response, reasoning=row.reasoning)
    row.thinks = bool(parsed.thinking)
    # Some official rules depend on the white space around a reply.
    return response if parsed.answer == response.strip() else parsed.answer


def awaiting_judge(benchmark: Benchmark, pairs: Pairs) -> Pairs:
    return [
        (question, row)
        for question, row in pairs
        if not row.problem
        and row.verdict is None
        and benchmark.takes_judge(question)
        and read_answer(row).strip()
    ]


async def judge_all(benchmark: Benchmark, pairs: Pairs, client: Client) -> None:
    from vlmcall import UnusableReply, gather

    # Unusable replies are stored too, so each run must reach further than the one before it.
    out = benchmark.settings.out
    counter = out / ".stages" / "judge-rounds-1.json" if out else None
    rounds = runkit.read_json(counter) if counter and counter.exists() else 1
    judge = Judge(client, benchmark.prompts, JUDGE_ATTEMPTS * rounds)
    if judge.is_weak:
        benchmark.note(
            f"The judge, {client.name}, is too small to read answers reliably: "
            "this score shows the machinery, not the model."
        )

    async def judge_one(question: Question, row: Outcome) -> None:
        try:
            row.verdict = await benchmark.judge(question, read_answer(row), judge)
        except (Dropped, Unfinished) as error:
            row.problem = f"the judge failed: {error}"
            if counter and isinstance(error, UnusableReply):
                runkit.write_json(counter, rounds + 1)
        bar.update()

    waiting = awaiting_judge(benchmark, pairs)
    with runkit.progress("judge", len(waiting), "reply") as bar:
        await gather(judge_one(question, row) for question, row in waiting)
    await client.release()


def grade_all(benchmark: Benchmark, pairs: Pairs, is_judged: bool = False) -> None:
    """In a run that `is_judged`, no rule stands in for a missing verdict."""
    needs_verdict = benchmark.takes_judge if is_judged else benchmark.needs_judge
    for question, row in pairs:
        answer = read_answer(row)
        if not row.problem and row.verdict is None and answer.strip() and needs_verdict(question):
            row.problem = "no judge: give --judge, or a 'pred' in each row"
        if row.problem:
            continue
        try:
            grade = benchmark.grade(question, answer, row.verdict)
        except Dropped as error:
            row.problem = str(error)
            continue
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(
                f"the row {row.key} has a gold or a verdict that cannot be used: {error!r}"
            ) from error
        row.official, row.strict, row.read_as = grade.official, grade.strict, grade.read_as
        if row.cut_off and not benchmark.cuts_replies:
            row.strict = {name: mark if name in _COUNTS else 0.0 for name, mark in row.strict.items()}


def data_protocol(benchmark: Benchmark, questions: Sequence[Question]) -> Row:
    settings = benchmark.settings
    limit = settings.limit or benchmark.limit
    digest = hashlib.sha256()
    for each in questions:  # one at a time, as their contexts can add up to gigabytes
        digest.update(json.dumps([each.key, each.text, each.answer, each.details]).encode())
    return {
        "data": digest.hexdigest()[:16],
        "limit": limit,
        "seed": settings.seed if limit else None,
        **({"tasks": sorted(settings.tasks)} if settings.tasks else {}),
        **({"lengths": settings.lengths[0]} if len(set(settings.lengths)) == 1 else {}),
        "prompts": benchmark.prompts.describe(),
    }
