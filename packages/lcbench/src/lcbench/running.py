"""Put a model through a benchmark."""

from pathlib import Path

import runkit
from lcbench.asking import ask_all
from lcbench.benchmark import Benchmark, Question, find_benchmark
from lcbench.grading import awaiting_judge, data_protocol, grade_all, judge_all, pending
from lcbench.pages import files_digest
from lcbench.results import Incomplete, Result, check_folder
from lcbench.settings import Evaluation
from runkit import UserError
from vlmcall import Client, Models


async def evaluate(name: str, models: Models, settings: Evaluation) -> Result:
    """Run, judge and score, and write the result to `settings.out`.

    Raises `Incomplete`, which holds the result, if any row could not be scored.
    """
    benchmark, out = _open(name, settings)
    questions = benchmark.questions()
    protocol = data_protocol(benchmark, questions) | {"documents": files_digest(questions)}
    pairs = [(question, pending(question)) for question in questions]

    with runkit.Run(out):
        client = await models.client(settings.model, role="evaluated")
        judge = await _judge(benchmark, questions, models)
        if judge and judge.identity == client.identity:
            benchmark.note("The model judged its own replies; use one --judge for runs that you compare.")
        protocol |= await ask_all(name, benchmark, client, pairs, out)
        if not judge or judge.identity != client.identity:
            await client.release()
        if judge and awaiting_judge(benchmark, pairs):
            await judge_all(benchmark, pairs, judge)
        await client.release()
        grade_all(benchmark, pairs)

        protocol["judge"] = judge and judge.name
        protocol["judge_revision"] = judge and (settings.judge or settings.model).revision
        result = Result(name, client.name, protocol, [row for _, row in pairs], benchmark.notes)
        result.save(out)
    if not result.complete:
        raise Incomplete(result)
    return result


async def collect_replies(name: str, models: Models, settings: Evaluation) -> None:
    """Only get the model's replies into the store, so that `evaluate` can judge them later without it."""
    benchmark, out = _open(name, settings)
    pairs = [(question, pending(question)) for question in benchmark.questions()]
    with runkit.Run(out):
        client = await models.client(settings.model, role="evaluated")
        await ask_all(name, benchmark, client, pairs, out)
        await client.release()


def _open(name: str, settings: Evaluation) -> tuple[Benchmark, Path]:
    if (out := settings.out) is None:
        raise UserError("an evaluation needs 'out', the folder for its result")
    benchmark = find_benchmark(name)(settings, settings.pages or out / "pages")
    check_folder(out, name)
    return benchmark, out


async def _judge(benchmark: Benchmark, questions: list[Question], models: Models) -> Client | None:
    settings = benchmark.settings
    uses = benchmark.takes_judge if settings.judge else benchmark.needs_judge
    if not any(map(uses, questions)):
        return None
    return await models.client(settings.judge or settings.model, role="judge")
