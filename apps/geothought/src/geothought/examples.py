"""The combined training set."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import runkit
import tracefmt
from geothought.layout import Layout
from geothought.overlap import TestSets
from geothought.recipe import Recipe
from geothought.rows import Solved, Traced, Voted, read, wording

# The first that fits what is asked.
_TYPES = {
    "coordinate": r"coordinate|slope|equation of",
    "similarity": r"ratio|similar|scale factor",
    "area": r"area|volume",
    "angle": r"(?<![a-z])angle|degree|∠|\b(?:sin|cos|tan)(?![a-z]{2})",
    "length": r"length|long|perimeter|circumference|radius|diameter|distance|height|width|(?-i:\b[A-Z]{2}\b)",
}
_ASKING = re.compile(r".*\b(?=find|what|how|calculate|determine|compute|then)", re.IGNORECASE | re.DOTALL)


def question_type(question: str) -> str:
    """A rough label, from keywords: those in what is asked count before those in what is given."""
    for text in (_ASKING.sub("", question, count=1), question):
        for name, keywords in _TYPES.items():
            if re.search(keywords, text, re.IGNORECASE):
                return name
    return "other"


def candidates(recipe: Recipe, layout: Layout) -> Iterator[tuple[str, Solved]]:
    yield from (("given", row) for row in read(Traced, layout.data("traces")) if row.accepted)
    if recipe.generates:
        takes_all = recipe.examples.generated == "unfiltered"
        votes = read(Voted, layout.data("votes"))
        yield from (("generated", row) for row in votes if row.accepted or (takes_all and row.thinking))


def write_examples(recipe: Recipe, layout: Layout, tests: TestSets) -> None:
    path = layout.data("examples")

    def examples() -> Iterator[tracefmt.Example]:
        seen = set()
        for origin, row in candidates(recipe, layout):
            key, image = runkit.fingerprint(row.image, wording(row.question)), layout.image(row.image)
            if key not in seen and not tests.holding(row.question, row.answer, image):
                seen.add(key)
                yield tracefmt.make_example(
                    row.id,
                    system=recipe.examples.system,
                    user=[Path(os.path.relpath(image, path.parent)), tracefmt.escape(row.question)],
                    thinking=row.thinking if recipe.examples.think else None,
                    answer=row.answer,
                    answer_tags=True,
                    meta={"origin": origin, "type": question_type(row.question)},
                )
        if not seen:
            raise runkit.UserError(_nothing_kept(layout))

    tracefmt.write_examples(path, examples())


def _nothing_kept(layout: Layout) -> str:
    verdicts = Counter(row.verdict for row in read(Traced, layout.data("traces")))
    fixes = {"cut off": "raise traces.max_tokens", "no thinking": "use a teacher that writes <think> tags"}
    fix = fixes.get(max(verdicts, key=verdicts.__getitem__, default=""), "use a stronger teacher")
    counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
    return (
        f"nothing to train on: no trace passed ({counts}; see {layout.data('traces')}), nor any vote; {fix}"
    )
