"""What a build would cost, from the problems alone: no model is called."""

import tempfile
from pathlib import Path

from PIL import Image

import runkit
import vlmcall
from geothought.layout import Layout
from geothought.overlap import TestSets
from geothought.pipeline import Pipeline
from geothought.problems import source_rows
from geothought.sample import write_sample

# Round figures: Qwen2.5-VL's pixels for each token, and usual lengths in tokens.
PIXELS_PER_TOKEN, CHARACTERS_PER_TOKEN = 28 * 28, 3
INSTRUCTION, NEW_QUESTION, TRACE = 100, 70, 2000

ASSUMPTIONS = (
    f"Assumes a token for {PIXELS_PER_TOKEN} pixels, {TRACE:,} tokens a trace (or traces.max_tokens), no "
    "retries and nothing stored yet. Every sample of every vote is counted; early stopping needs fewer."
)


def estimate(pipeline: Pipeline) -> dict[str, vlmcall.Spending]:
    recipe, problems, prompt_tokens = pipeline.recipe, 0, 0
    with tempfile.TemporaryDirectory() as folder:
        scratch, source = Layout(Path(folder), Path(folder)), pipeline.arguments.problems
        tests = TestSets(recipe.evaluation.tests if source else ())
        if not source:
            write_sample(scratch.home / "sample")
            source = str(scratch.home / "sample" / "train.jsonl")
        for row in source_rows(source, scratch, recipe.max_side, tests):
            if "drop" in row:
                runkit.note(f"Would drop {row['id']}: {runkit.Dropped(*row['drop'])}")
                continue
            with Image.open(scratch.image(row["image"])) as image:
                prompt_tokens += image.width * image.height // PIXELS_PER_TOKEN
            prompt_tokens += INSTRUCTION + len(row["question"]) // CHARACTERS_PER_TOKEN
            problems += 1

    new = recipe.questions.per_problem if recipe.generates else 0
    traces = 1 + new * recipe.voting.samples
    trace_tokens = min(TRACE, recipe.traces.max_tokens)
    teacher = vlmcall.Spending(problems * traces, prompt_tokens * traces, problems * traces * trace_tokens)
    writer = vlmcall.Spending(problems, prompt_tokens, problems * new * NEW_QUESTION)
    return {"teacher": teacher, **({"writer": writer} if new else {})}
