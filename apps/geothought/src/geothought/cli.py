"""The `geothought` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import runkit

# Each command, the last stage that it runs, and its help.
STAGE_COMMANDS = {
    "run": ("evaluate", "Build examples, train, and score the model before and after."),
    "build": ("examples", "Stop after RUN/data/examples.jsonl."),
    "problems": ("problems", "Stop after RUN/data/problems.jsonl. No model is called."),
    "trace": ("traces", "Stop after RUN/data/traces.jsonl."),
    "questions": ("questions", "Stop after RUN/data/questions.jsonl."),
    "vote": ("votes", "Stop after RUN/data/votes.jsonl."),
    "train": ("train", "Stop after the trained model."),
    "evaluate": ("evaluate", "The same as run."),
}
RECIPE_HELP = (
    "A TOML file, or paper-qwen2.5-vl, paper-internvl3, no-cot, unfiltered, given-only, grpo or sft-grpo."
)


@click.group(cls=runkit.Commands)
@click.version_option(package_name="tracemill-geothought")
def main() -> None:
    """Teach a vision-language model to reason about geometry."""


run_options = runkit.run_options(
    RECIPE_HELP,
    click.argument("problems", required=False),
    click.option(
        "--test",
        "tests",
        multiple=True,
        help="geoqa, geometry3k or a file in their layout. Can be repeated. Default: held-out problems.",
    ),
)


@runkit.stage_commands(main, STAGE_COMMANDS)
@run_options
def run_until(stage: str, as_json: bool, dry_run: bool = False, **arguments: Any) -> None:
    """PROBLEMS is a JSONL, CSV or Parquet file, or a hub data set, of image, question and answer.

    With none, a few are drawn. Run the same command again to resume. RUN remembers the arguments that it was
    last given.
    """
    from geothought.pipeline import Pipeline

    pipeline = Pipeline(**arguments)
    if dry_run:
        import vlmcall
        from geothought.estimate import ASSUMPTIONS, estimate

        vlmcall.print_estimate(estimate(pipeline), ASSUMPTIONS, as_json)
    else:
        pipeline.run(stage).print(as_json)


@main.command()
@run_options
@click.option(
    "--cell",
    "cells",
    multiple=True,
    help="filtered, no-cot, unfiltered, given-only, grpo or sft-grpo. Can be repeated. Default: all.",
)
def ablate(as_json: bool, cells: tuple[str, ...], **arguments: Any) -> None:
    """Train and compare the paper's ablations, sharing finished work."""
    from geothought import ablation
    from geothought.pipeline import Pipeline

    ablation.ablate(Pipeline(**arguments), cells).print(as_json)


@main.command()
@click.argument("image", type=click.Path(path_type=Path))
@click.argument("question")
@runkit.model_options
@click.option("--recipe", help=RECIPE_HELP)
@click.option("--continue-from", metavar="THINKING", help="Corrected thinking for the model to go on from.")
@click.option("--max-tokens", type=click.IntRange(min=1), default=2048, show_default=True)
@runkit.json_option
def solve(as_json: bool, **arguments: Any) -> None:
    """Print a problem's reasoning and answer. For a trained model, give --model RUN/train/model."""
    import tracefmt
    from geothought import solving

    solution = solving.solve(**arguments)
    if as_json:
        runkit.print_json(asdict(solution))
    else:
        parts = [solution.thinking, solution.answer and f"Answer: {solution.answer}"]
        click.echo(tracefmt.printable("\n\n".join(filter(None, parts))))
    if solution.problem:
        raise runkit.UserError(solution.problem)
