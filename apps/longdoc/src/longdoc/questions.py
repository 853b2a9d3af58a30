"""Questions about a document: the user's, or written from some of its pages."""

import re
from collections.abc import Iterator

import runkit
import tracefmt
import vlmcall
from longdoc import checks, prompts
from longdoc.plans import Plan, plan_questions
from longdoc.recipe import Recipe
from longdoc.rows import MAX_QUESTION_CHARACTERS, Question, checked
from longdoc.workshop import Workshop
from pagescore import Document
from runkit import Dropped, Failure, Row


async def ask(workshop: Workshop, rows: list[Row]) -> list[Row | Failure]:
    [row] = rows
    document = await workshop.document(row["doc_id"])
    if "questions" in row:
        results = [
            _within(document, question) for question in checked(Question, row["questions"], "questions")
        ]
    else:
        results = await vlmcall.gather(
            runkit.row_or_failure(
                f"{document.doc_id}, question {plan.index + 1}", _write(workshop, document, plan)
            )
            for plan in plan_questions(document, workshop.recipe)
        )
    return list(_without_repeats(results))


def _within(document: Document, question: Question) -> Row | Failure:
    if (last := max(question.source_pages, default=0)) > len(document.pages):
        return Failure(question.id, Dropped("no such source page", f"{last}, of {len(document.pages)} pages"))
    return question.row()


def _without_repeats(results: list[Row | Failure]) -> Iterator[Row | Failure]:
    seen = set()
    for result in results:
        if not isinstance(result, Failure):
            words = " ".join(result["question"].casefold().rstrip("?. ").split())
            if words in seen:
                result = Failure(result["id"], Dropped("repeated question", result["question"]))
            seen.add(words)
        yield result


def _request(images: list[vlmcall.Image], text: str, plan: Plan, recipe: Recipe) -> vlmcall.Request:
    settings = recipe.questions
    scope = prompts.ONE_PAGE if len(images) == 1 else prompts.SEVERAL_PAGES
    usable = checks.plain_sentences(text) or [""]
    prompt = settings.prompt.format(
        sentence=tracefmt.escape(runkit.seeded(recipe.seed, text, plan.index).choice(usable)),
        instruction=settings.types[plan.type],
        scope=prompts.UNANSWERABLE if plan.is_unanswerable else scope,
    )
    messages = (vlmcall.user(*images, prompt),)
    pattern = settings.patterns.get(plan.type)
    return vlmcall.Request(messages, settings.sampling(recipe.seed), regex=pattern, sample=plan.index)


async def _write(workshop: Workshop, document: Document, plan: Plan) -> Row:
    recipe, writer = workshop.recipe, await workshop.client("writer")
    images = [vlmcall.Image(document.pages[number - 1]) for number in plan.pages]
    is_checked = recipe.grounded and not plan.is_unanswerable
    source_text = (
        "\n\n".join(document.texts[number - 1] for number in plan.pages).strip() if is_checked else ""
    )

    def read(reply: vlmcall.Reply) -> str:
        question = re.sub(r"^\**Question\**:\**\s*", "", checks.answer_text(reply))
        if question.strip(' ."*').upper() == "NONE":
            raise Dropped("nothing to ask about", f"pages {plan.pages}")
        if not 0 < len(question) <= MAX_QUESTION_CHARACTERS:
            raise ValueError(f"the question has {len(question)} characters")
        checks.check_question(question, source_text)
        return question

    text = await writer.parsed(_request(images, source_text, plan, recipe), read, recipe.questions.attempts)
    if plan.is_unanswerable:
        return Question(doc_id=document.doc_id, question=text, type="unanswerable").row()
    if recipe.questions.check_multi_page and len(images) > 1:
        verdicts = await vlmcall.gather(_suffices(writer, image, text, recipe) for image in images)
        if any(verdicts):
            raise Dropped("one page answers it", f"page {plan.pages[verdicts.index(True)]}: {text}")
    return Question(doc_id=document.doc_id, question=text, source_pages=plan.pages, type=plan.type).row()


async def _suffices(writer: vlmcall.Client, image: vlmcall.Image, question: str, recipe: Recipe) -> bool:
    def read(reply: vlmcall.Reply) -> bool:
        if not (word := re.match(r"\W*(yes|no)\b", checks.answer_text(reply), re.IGNORECASE)):
            raise ValueError("the reply is neither yes nor no")
        return word[1].lower() == "yes"

    prompt = prompts.ONE_PAGE_SUFFICES.format(question=tracefmt.escape(question))
    sampling = vlmcall.Sampling(max_tokens=recipe.questions.max_tokens)
    request = vlmcall.Request((vlmcall.user(image, prompt),), sampling, regex=" ?([Yy]es|[Nn]o)")
    return await writer.parsed(request, read, recipe.questions.attempts)
