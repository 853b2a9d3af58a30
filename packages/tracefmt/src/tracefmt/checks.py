"""What would make an example file teach the wrong thing, or stop a trainer."""

import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

import runkit
from tracefmt.examples import Example, Message, example_from_row, numbered_rows
from tracefmt.markers import ANSWER_CLOSE, ANSWER_OPEN, COT, RESERVED, THINK_CLOSE, THINK_OPEN
from tracefmt.prompts import system_prompt
from tracefmt.replies import parse_reply
from tracefmt.traces import parse_trace

MAX_PROBLEMS_LISTED = 100
_REPLY_TAGS = (THINK_OPEN, THINK_CLOSE, ANSWER_OPEN, ANSWER_CLOSE)


@dataclass
class Validation:
    examples: int = 0
    problem_count: int = 0
    problems: list[str] = field(default_factory=list)
    """The first hundred, each with its line."""

    def add(self, problem: str) -> None:
        self.problem_count += 1
        if len(self.problems) < MAX_PROBLEMS_LISTED:
            self.problems.append(problem)


def validate_file(path: Path) -> Validation:
    """Check every example. A file that is missing or is not JSONL raises `runkit.UserError`."""
    result = Validation()
    lines: dict[str, int] = {}
    image_problem = functools.lru_cache(maxsize=4096)(lambda name: _image_problem(path.parent, name))
    for number, row in numbered_rows(path):
        result.examples += 1
        try:
            example = example_from_row(row, path, number)
        except runkit.UserError as error:
            result.add(str(error))
            continue
        if (first := lines.setdefault(example.id, number)) != number:
            result.add(f"{path}, line {number}: the id {example.id!r} is also on line {first}")
        for problem in _problems(example, image_problem):
            result.add(f"{path}, line {number}: {problem}")
    if not result.examples:
        result.add(f"{path} holds no examples")
    return result


def _problems(example: Example, image_problem: Callable[[str], str]) -> Iterator[str]:
    yield from itertools.islice(filter(None, map(image_problem, example.images)), 1)
    if not any(message.role == "user" for message in example.messages):
        yield "there is no user message"
    for message in example.messages:
        # A prompt may name the tags that it asks for.
        allowed = _REPLY_TAGS if message.role == "assistant" else (*_REPLY_TAGS, COT)
        if tokens := [token for token in RESERVED.findall(message.text) if token not in allowed]:
            yield f"the {message.role}'s text holds the control token {tokens[0]}; use tracefmt.escape"
        if message.role == "assistant":
            yield from _reply_problems(example, message)


def _reply_problems(example: Example, message: Message) -> Iterator[str]:
    text, reply = message.text, parse_reply(message.text)
    if reply.problem:
        yield reply.problem
        return
    for opening, closing in ((THINK_OPEN, THINK_CLOSE), (ANSWER_OPEN, ANSWER_CLOSE)):
        if (text.count(opening), text.count(closing)) not in ((0, 0), (1, 1)):
            yield f"the reply has {text.count(opening)} {opening} and {text.count(closing)} {closing}"
    if example.cot and not reply.thinking:
        yield f"the system prompt has {COT}, but the reply has no trace"
    if THINK_CLOSE in text and example.messages[0].text == system_prompt(cot=False):
        yield f"the reply has a trace, but the system prompt has no {COT}"

    if example.images:
        cited = [page for page, _ in parse_trace(reply.thinking)]
        if unseen := set(cited) - example.pages.keys():
            yield f"the trace cites page {min(unseen)}, which the example does not show"
        if len(set(cited)) < len(cited):
            yield "the trace cites a page twice"


def _image_problem(folder: Path, name: str) -> str:
    try:
        with Image.open(folder / name):
            return ""
    except FileNotFoundError:
        return f"the image {name!r} does not exist; paths are relative to the example file"
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        return f"the image {name!r} cannot be read ({runkit.one_line(error, 80)})"
