"""The training set and the vote in figures."""

from collections import Counter

import runkit
import tracefmt
from geothought.examples import candidates
from geothought.layout import Layout
from geothought.recipe import Recipe
from geothought.rows import Traced, Voted, read


def count(recipe: Recipe, layout: Layout) -> runkit.Row:
    counts: dict[str, Counter[str]] = {"origin": Counter(), "type": Counter()}
    words: Counter[str] = Counter()
    for example in tracefmt.read_examples(layout.data("examples")):
        reply = tracefmt.parse_reply(example.messages[-1].text)
        words.update(thinking=len(reply.thinking.split()), answer=len(reply.answer.split()))
        for name, counter in counts.items():
            counter[example.meta.get(name, "other")] += 1
    if not (total := counts["origin"].total()):
        raise runkit.UserError(f"{layout.data('examples')} is empty; delete it to have it made again")
    generated = sum(origin == "generated" for origin, _ in candidates(recipe, layout))
    return {
        "format_version": 1,
        "examples": total,
        "origins": dict(counts["origin"]),
        "types": dict(counts["type"].most_common()),
        "mean_words": {part: round(n / total, 1) for part, n in words.items()},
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


def warn_of_weak_vote(statistics: runkit.Row, recipe: Recipe) -> None:
    if voting := statistics["voting"]:
        if identical := voting["ballots"].get("identical"):
            cause = (
                "traces.pattern leaves few ways to write one"
                if recipe.traces.pattern
                else "if that is many, the teacher ignores sampling or voting.temperature is too low"
            )
            runkit.note(f"{identical} samples repeated another word for word and cast no vote; {cause}.")
        if not voting["accepted"] and recipe.examples.generated == "filtered":
            runkit.note("The vote kept no question, so the examples are the rejection-sampled set alone.")
