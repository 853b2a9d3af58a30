"""A teacher's answer to each question, from its best pages or from their evidence."""

import itertools
from dataclasses import replace

import pagescore
import runkit
import tracefmt
import vlmcall
from longdoc import checks, prompts
from longdoc.plans import falls_to
from longdoc.recipe import Recipe, Role
from longdoc.rows import Question, Scored, checked
from longdoc.showing import Compose, PageImages
from longdoc.workshop import Workshop
from runkit import Dropped, Failure, Row
from tracefmt import Evidence


async def answer(workshop: Workshop, rows: list[Row], postpone_text: bool = False) -> list[Row | Failure]:
    questions = checked(Scored, rows, "scores.jsonl")
    recipe, pages = workshop.recipe, await workshop.pages(questions[0].doc_id)
    phase = runkit.seeded(recipe.seed, "branch", pages.document.digest).random()

    async def one(index: int, question: Scored) -> Row:
        if not recipe.scores_pages:
            return await _from_whole_document(workshop, pages, question)
        if not question.pages:
            raise Dropped("no scored page", question.question)
        if question.is_unanswerable:
            return _unanswered(question, recipe)
        is_text = falls_to(index, recipe.answers.text_share, phase)
        if is_text and postpone_text:
            return question.model_dump(exclude_none=True)
        return await _from_ranking(workshop, pages, question, is_text)

    # Only the questions that a teacher answers take a turn at the branches.
    turns = itertools.accumulate((not question.is_unanswerable for question in questions), initial=0)
    return await vlmcall.gather(
        runkit.row_or_failure(question.id, one(turn, question))
        for turn, question in zip(turns, questions, strict=False)
    )


async def answer_first_pass(workshop: Workshop, rows: list[Row]) -> list[Row | Failure]:
    """For teachers that must take turns: all but the text teacher's answers. Drops wait as rows."""
    doc_id = rows[0]["doc_id"]
    try:
        results = await answer(workshop, rows, postpone_text=True)
    except Dropped as error:
        results = [Failure(doc_id, error)]
    return [
        {"id": each.item, "doc_id": doc_id, "drop": [each.error.reason, each.error.detail]}
        if isinstance(each, Failure) and isinstance(each.error, Dropped)
        else each
        for each in results
    ]


async def answer_second_pass(workshop: Workshop, rows: list[Row]) -> list[Row | Failure]:
    pages = await workshop.pages(rows[0]["doc_id"])

    async def one(row: Row) -> Row:
        if "drop" in row:
            raise Dropped(*row["drop"])
        if "teacher_answer" in row:
            return row
        return await _from_ranking(workshop, pages, Scored(**row), is_text=True)

    return await vlmcall.gather(runkit.row_or_failure(row["id"], one(row)) for row in rows)


def check_pages(ranked: list[Evidence], page_count: int) -> None:
    """A user's own file may name any page."""
    if (last := max((item.page for item in ranked), default=0)) > page_count:
        raise Dropped("no such page", f"{last}, of {page_count} pages")


def trace_of(ranked: list[Evidence], page_count: int, recipe: Recipe) -> str:
    return tracefmt.trace_v1(ranked, page_count) if recipe.method == "v1" else tracefmt.trace_v2(ranked)


def visual_request(question: str, recipe: Recipe) -> Compose:
    """The visual teacher sees pages and no evidence."""
    prompt, labels = recipe.answers.visual_prompt.format(question=question), recipe.method != "v1"
    return lambda images, numbers: _request(
        tracefmt.document_parts(images, prompt, numbers=numbers, labels=labels), recipe
    )


def _text_request(question: str, ranked: list[Evidence], page_count: int, recipe: Recipe) -> vlmcall.Request:
    """The text teacher sees the trace and no page."""
    trace = trace_of(ranked, page_count, recipe)
    return _request(
        [recipe.answers.text_prompt.format(trace=trace, question=tracefmt.escape(question))], recipe
    )


def _request(parts: list[vlmcall.Part], recipe: Recipe) -> vlmcall.Request:
    settings = recipe.answers
    return vlmcall.Request((vlmcall.user(*parts),), settings.sampling(recipe.seed), regex=settings.pattern)


def ranking(question: str, pages: list[Evidence], recipe: Recipe) -> list[Evidence]:
    if recipe.grounded:
        pages = [page for page in pages if checks.sentences_about(question, page.evidence)]
    return pagescore.rank(pages, recipe.page_scoring)


async def _from_ranking(workshop: Workshop, pages: PageImages, question: Scored, is_text: bool) -> Row:
    recipe, document = workshop.recipe, pages.document
    if not (ranked := ranking(question.question, question.pages, recipe)):
        raise Dropped("no relevant page", question.question)
    check_pages(ranked, len(document.pages))
    has_text = recipe.grounded and any(document.texts[item.page - 1] for item in ranked)
    evidence = "\n\n".join(item.evidence for item in ranked) if has_text else ""

    def read(reply: vlmcall.Reply) -> str:
        text = checks.answer_text(reply)
        checks.check_answer(text, question.question, evidence)
        return text

    teacher = await workshop.client("text_teacher" if is_text else "visual_teacher")
    if is_text:
        request, saw = _text_request(question.question, ranked, len(document.pages), recipe), {}
    else:
        best = [item.page for item in ranked[: min(recipe.scoring.top_k, recipe.pages.max_pages)]]
        compose = visual_request(question.question, recipe)
        request, view = await pages.fitted_request(teacher, compose, lambda count: best[:count], len(best))
        saw = _if_reduced(workshop, view, len(best))
    try:
        text = await teacher.parsed(request, read, recipe.answers.attempts)
    except vlmcall.UnusableReply:
        if not (quotable := checks.sentences_about(question.question, evidence, checks.QUOTE_SUPPORT)):
            raise
        # Its own words strayed from the text, so it chooses among the text's.
        text = await teacher.parsed(replace(request, regex=checks.one_of(quotable)), read, attempts=1)
    return _answered(question, ranked, "text" if is_text else "visual", text) | saw


def _if_reduced(workshop: Workshop, view: pagescore.View, page_count: int) -> Row:
    if view == (workshop.recipe.pages.max_side, page_count):
        return {}
    workshop.reduced += 1
    return {"teacher_saw": view._asdict()}


def _unanswered(question: Scored, recipe: Recipe) -> Row:
    """The extractor had no hint, so a high score means that the document answers it after all."""
    best = min(question.pages, key=lambda item: (-item.score, item.page))
    if best.score >= recipe.scoring.source_floor:
        raise Dropped("answerable after all", f"page {best.page}: {question.question}")
    closest = best.model_copy(update={"evidence": best.evidence or prompts.NO_EVIDENCE})
    ranked = ranking(question.question, question.pages, recipe) or [closest]
    return _answered(question, ranked, "none", prompts.NOT_ANSWERABLE)


def _answered(question: Question, ranked: list[Evidence], branch: str, text: str) -> Row:
    return question.row(ranked=[item.model_dump() for item in ranked], branch=branch, teacher_answer=text)


def whole_document_role(recipe: Recipe) -> Role:
    return "thinking_teacher" if recipe.method == "thinking-teacher" else "visual_teacher"


async def _from_whole_document(workshop: Workshop, pages: PageImages, question: Question) -> Row:
    recipe, every_page = workshop.recipe, dict.fromkeys(range(1, len(pages.images) + 1), 1)
    count, may_cut = min(len(every_page), recipe.pages.max_pages), bool(question.source_pages)
    if count < len(every_page) and not may_cut:
        raise Dropped(
            "no source pages", "this method needs them to choose a part of a document over max_pages"
        )

    def part(count: int) -> list[int]:
        return pagescore.choose_parts([question.source_pages], every_page, count)[0]

    def read(reply: vlmcall.Reply) -> Row:
        thinking = tracefmt.parse_reply(reply.text, reasoning=reply.reasoning).thinking
        if recipe.method == "thinking-teacher" and not thinking:
            raise ValueError("the reply has no thinking; name a thinking model in [roles.thinking_teacher]")
        return _answered(question, [], "document", checks.answer_text(reply)) | {"teacher_thinking": thinking}

    teacher = await workshop.client(whole_document_role(recipe))
    compose = visual_request(question.question, recipe)
    request, view = await pages.fitted_request(teacher, compose, part, count, may_cut)
    row = await teacher.parsed(request, read, recipe.answers.attempts)
    return row | _if_reduced(workshop, view, len(every_page))
