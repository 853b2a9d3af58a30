"""New questions about each problem's diagram."""

import json
import re
from functools import partial

import runkit
import tracefmt
import vlmcall
from geothought.recipe import Recipe
from geothought.rows import Problem, Question, checked, wording
from geothought.workshop import Workshop
from runkit import Dropped, Failure, Row, Unfinished

_STRING = re.compile(r'"((?:[^"\\]|\\.)*)"(\s*:)?', re.DOTALL)
# Models leave LaTeX's backslashes single, and JSON would read \frac, \triangle and \neq as control codes.
_JSON_ESCAPE = re.compile(
    r'(?:\\u[0-9a-fA-F]{4})+|\\["\\/]|\\[bfrt](?![a-z])'
    r"|\\n(?!(?:eq?|u|ot|otin|abla|parallel|cong|sim|mid|leq|geq|less|gtr)(?![A-Za-z]))"
)
_NOT_SHORT_ANSWER = re.compile(
    r"(?i:\b(?:prove|show that)\b)|(?:\(A\)|[?:)\n]\s*A[.):]) ?\S.*\bB[.):] ?\S.*\bC[.):]", re.DOTALL
)


async def write(shop: Workshop, rows: list[Row]) -> list[Row | Failure]:
    image, settings, client = (
        shop.diagram(rows[0]["image"]),
        shop.recipe.questions,
        await shop.client("writer"),
    )
    problems = [checked(Problem, row, "problems") for row in rows]

    async def ask(problem: Problem) -> list[str] | Failure:
        request = writing_request(image, problem.question, shop.recipe)
        try:
            return await client.parsed(request, partial(_parse, problem.question), settings.attempts)
        except (Dropped, Unfinished) as error:
            return Failure(problem.id, error)

    seen = {wording(problem.question) for problem in problems}
    results: list[Row | Failure] = []
    for problem, written in zip(problems, await vlmcall.gather(map(ask, problems)), strict=True):
        if isinstance(written, Failure):
            results.append(written)
            continue
        for number, text in enumerate(written[: settings.per_problem], 1):
            name, key = f"{problem.id}-{number}", wording(text)
            if key in seen or _NOT_SHORT_ANSWER.search(text):
                reason = "duplicate" if key in seen else "a proof or a choice"
                results.append(Failure(name, Dropped(reason, runkit.one_line(text, 200))))
            else:
                results.append(Question(id=name, image=problem.image, question=text).row())
            seen.add(key)
    return results


def writing_request(image: vlmcall.Image, question: str, recipe: Recipe) -> vlmcall.Request:
    settings = recipe.questions
    prompt = settings.prompt.format(question=tracefmt.escape(question), count=settings.per_problem)
    items = ", ".join([f'"(?:{settings.pattern})"'] * settings.per_problem)
    sampling = vlmcall.Sampling(settings.temperature, max_tokens=settings.max_tokens, seed=recipe.seed)
    # No JSON schema: it forbids \angle, and so makes a model mangle its LaTeX.
    return vlmcall.Request(
        (vlmcall.user(image, prompt),), sampling, regex=settings.pattern and rf"\[{items}\]"
    )


def _parse(original: str, reply: vlmcall.Reply) -> list[str]:
    """The strings under the key "question", or all strings of a plain list."""
    text = tracefmt.parse_reply(reply.text, reasoning=reply.reasoning).answer
    opening = re.search(r'[\[{][\s\[{]*"', text)
    keyed: list[str] = []
    plain: list[str] = []
    key = "questions"
    for string in _STRING.finditer(text, opening.start() if opening else len(text)):
        if string[2]:
            key = string[1].lower()
        elif key in ("question", "questions"):
            (keyed if key == "question" else plain).append(_unescape(string[1]))
            key = "" if key == "question" else key
    questions = [question for question in keyed or plain if len(question.split()) > 1]
    if not {wording(question) for question in questions} - {wording(original)}:
        raise ValueError("it holds no JSON list of new questions")
    return questions


def _unescape(string: str) -> str:
    text = _JSON_ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), string)
    return text.encode(errors="replace").decode().strip()  # half a surrogate pair cannot be stored
