"""Setting diagrams aside for evaluation, and keeping them out of training."""

from collections import Counter
from pathlib import Path

import runkit
import tracefmt
from geothought.layout import Layout
from geothought.overlap import TestSets
from geothought.recipe import Recipe
from geothought.rows import Problem, read


def hold_out(run: runkit.Run, recipe: Recipe, layout: Layout) -> None:
    """Set whole diagrams aside, since the questions about one give each other away."""
    settings = recipe.evaluation

    def work() -> None:
        sizes = Counter(problem.image for problem in read(Problem, layout.data("problems")))
        if len(sizes) < 2:
            raise runkit.UserError(
                "one diagram is too few to both train and test on; add more, or give --test"
            )
        wanted, chosen = min(settings.held_out_share * sizes.total(), settings.max_questions), set()
        for image in sorted(sizes, key=lambda image: runkit.fingerprint(recipe.seed, image))[:-1]:
            if wanted > 0:
                chosen.add(image)
                wanted -= sizes[image]
        held_out = (problem for problem in read(Problem, layout.data("problems")) if problem.image in chosen)
        rows = (
            {"format_version": 1, "image_path": p.image, "question": p.question, "ground_truth": p.gold}
            for p in held_out
        )
        runkit.write_jsonl(layout.data("held_out"), rows)

    depends_on = [recipe.seed, settings.held_out_share, settings.max_questions]
    run.make(
        "held_out",
        work,
        output=layout.data("held_out"),
        inputs=[layout.data("problems")],
        settings=depends_on,
    )


def held_out_diagrams(recipe: Recipe, layout: Layout) -> set[str]:
    """Also those of problems that are resized or recompressed copies of a held-out one."""
    if recipe.evaluation.tests:
        return set()
    held_out = TestSets([str(layout.data("held_out"))])
    images = [row["image_path"] for _, row in runkit.read_jsonl(layout.data("held_out"))]
    for problem in read(Problem, layout.data("problems")):
        if held_out.holding(problem.question, problem.gold, layout.image(problem.image)):
            images.append(problem.image)
    return {Path(image).name for image in images}


def split(run: runkit.Run, recipe: Recipe, layout: Layout) -> Path:
    """The file of the examples to train on."""
    held_out, path = held_out_diagrams(recipe, layout), layout.data("train")

    def work() -> None:
        examples = tracefmt.read_examples(layout.data("examples"))
        tracefmt.write_examples(
            path, (e for e in examples if not held_out & {Path(i).name for i in e.images})
        )

    run.make("split", work, output=path, inputs=[layout.data("examples")], settings=sorted(held_out))
    if not path.stat().st_size:
        raise runkit.UserError("every example is about a held-out diagram; add problems, or give --test")
    return path
