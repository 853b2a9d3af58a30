"""The teacher's two filters: against a gold answer, and against its own other samples."""

import re
from dataclasses import asdict, replace

import consensus
import runkit
import tracefmt
import vlmcall
from geothought.recipe import Recipe
from geothought.rows import Problem, Question, checked
from geothought.workshop import Workshop
from runkit import Failure, Row


def solving_request(
    image: vlmcall.Image, question: str, system: str, sampling: vlmcall.Sampling
) -> vlmcall.Request:
    """The layout that the student is trained and evaluated in, too."""
    opening = [vlmcall.system(system)] if system else []
    return vlmcall.Request((*opening, vlmcall.user(image, tracefmt.escape(question))), sampling)


async def _sample(
    shop: Workshop, image: vlmcall.Image, question: str, temperature: float, index: int
) -> vlmcall.Reply:
    settings = shop.recipe.traces
    sampling = vlmcall.Sampling(temperature, max_tokens=settings.max_tokens, seed=shop.recipe.seed)
    request = replace(
        solving_request(image, question, settings.prompt, sampling), regex=settings.pattern, sample=index
    )
    reply = await (await shop.client("teacher")).reply(request)
    if reply.is_blank and reply.setback:  # neither a wrong answer nor a vote
        raise runkit.Dropped(reply.setback)
    if settings.pattern and (found := re.fullmatch(settings.pattern, reply.text.strip())):
        return replace(reply, text=f"<answer>{found[1]}</answer>", reasoning=found[0])
    parsed = tracefmt.parse_reply(reply.text, reasoning=reply.reasoning, cut_off=reply.cut_off)
    return reply if parsed.problem else replace(reply, text=parsed.answer, reasoning=parsed.thinking)


def _trace(reply: vlmcall.Reply) -> dict[str, str]:
    parsed = tracefmt.parse_reply(reply.text, reasoning=reply.reasoning, cut_off=reply.cut_off)
    return {"thinking": parsed.thinking, "answer": consensus.final_answer(parsed.answer) or ""}


async def trace(shop: Workshop, rows: list[Row]) -> list[Row | Failure]:
    """One sample for each problem. A rejected one stays in the file, with its verdict."""
    image = shop.diagram(rows[0]["image"])

    async def one(problem: Problem) -> Row:
        reply = await _sample(shop, image, problem.question, shop.recipe.traces.temperature, 0)
        solution = _trace(reply)
        comparison = consensus.compare(solution["answer"], problem.gold, rounding=True)
        has_thinking = bool(solution["thinking"])
        verdict = "cut off" if reply.cut_off else str(comparison.verdict) if has_thinking else "no thinking"
        return problem.row(accepted=comparison.matches and has_thinking, verdict=verdict, **solution)

    problems = [checked(Problem, row, "problems") for row in rows]
    return await vlmcall.gather(runkit.row_or_failure(each.id, one(each)) for each in problems)


async def vote(shop: Workshop, rows: list[Row]) -> list[Row | Failure]:
    image, settings = shop.diagram(rows[0]["image"]), shop.recipe.voting

    async def one(question: Question) -> Row:
        replies: dict[int, vlmcall.Reply] = {}

        async def sampler(index: int) -> vlmcall.Reply:
            replies[index] = await _sample(shop, image, question.question, settings.temperature, index)
            return replies[index]

        result = await consensus.sample_and_vote(
            sampler, settings.samples, settings.quorum, early_stop=settings.early_stop
        )
        solution = _kept_trace(question, result, replies, shop.recipe)
        return question.row(
            accepted=result.accepted and bool(solution),
            agreement=result.agreement,
            samples=result.samples,
            ballots=[asdict(ballot) for ballot in result.ballots],
            **solution,
        )

    questions = [checked(Question, row, "questions") for row in rows]
    return await vlmcall.gather(runkit.row_or_failure(each.id, one(each)) for each in questions)


def _kept_trace(
    question: Question, result: consensus.Vote, replies: dict[int, vlmcall.Reply], recipe: Recipe
) -> dict[str, str]:
    """One of the winners, by seed. After a lost vote, the first usable sample, for the unfiltered set."""
    counted = [index for index, ballot in enumerate(result.ballots) if ballot.status == "counted"]
    traces = [_trace(replies[index]) for index in (result.group if result.accepted else counted)]
    usable = [each for each in traces if each["thinking"]] or [{}]
    return runkit.seeded(recipe.seed, "trace", question.id).choice(usable) if result.accepted else usable[0]
