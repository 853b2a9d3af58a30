"""The combined training set, and its statistics."""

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


def _candidates(recipe: Recipe, layout: Layout) -> Iterator[tuple[str, Solved]]:
    yield from (("given", row) for row in read(Traced, layout.data("traces")) if row.accepted)
    if recipe.generates:
        takes_all = recipe.examples.generated == "unfiltered"
        votes = read(Voted, layout.data("votes"))
        yield from (("generated", row) for row in votes if row.accepted or (takes_all and row.thinking))


def write_examples(recipe: Recipe, layout: Layout, tests: TestSets) -> None:
    path = layout.data("examples")

    def examples() -> Iterator[tracefmt.Example]:
        seen = set()
        for origin, row in _candidates(recipe, layout):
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


def statistics(recipe: Recipe, layout: Layout) -> runkit.Row:
    counts: dict[str, Counter[str]] = {"origin": Counter(), "type": Counter()}
    words: Counter[str] = Counter()
    for example in tracefmt.read_examples(layout.data("examples")):
        reply = tracefmt.parse_reply(example.messages[-1].text)
        words.update(thinking=len(reply.thinking.split()), answer=len(reply.answer.split()))
        for name, counter in counts.items():
            counter[example.meta.get(name, "other")] += 1
    if not (total := counts["origin"].total()):
        raise runkit.UserError(f"{layout.data('examples')} is empty; delete it to have it made again")
    generated = sum(origin == "generated" for origin, _ in _candidates(recipe, layout))
    return {
        "format_version": 1,
        "examples": total,
        "origins": dict(counts["origin"]),
        "types": dict(counts["type"].most_common()),
        "mean_words": {part: round(count / total, 1) for part, count in words.items()},
        "verdicts": dict(Counter(row.verdict for row in read(Traced, layout.data("traces"))).most_common()),
        "generated_but_repeated_or_in_a_test_set": generated - counts["origin"]["generated"],
        "voting": _voting(layout) if recipe.generates else None,
    }


def _voting(layout: Layout) -> runkit.Row:
    totals: Counter[str] = Counter(
        dict.fromkeys(["questions", "accepted", "stopped_early", "calls_saved"], 0)
    )
    ballots: Counter[str | None] = Counter()
    agreement: Counter[int] = Counter()
    for row in read(Voted, layout.data("votes")):
        saved = row.samples - len(row.ballots)
        totals.update(
            questions=1, accepted=int(row.accepted), stopped_early=int(saved > 0), calls_saved=saved
        )
        ballots.update(ballot["status"] for ballot in row.ballots)
        agreement.update([] if saved else [row.agreement])
    levels = {str(level): agreement[level] for level in sorted(agreement, reverse=True)}
    return {**totals, "ballots": dict(ballots), "agreement": levels}
