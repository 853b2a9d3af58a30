"""The `geothought` command."""

from collections.abc import Callable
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
STAGE_HELP = """

PROBLEMS is a JSONL, CSV or Parquet file, or a hub data set, of image, question and answer; with none, a few
are drawn. Run the same command again to resume. RUN remembers the arguments that it was last given.
"""
RECIPE_HELP = (
    "A TOML file, or paper-qwen2.5-vl, paper-internvl3, no-cot, unfiltered, given-only, grpo or sft-grpo."
)


@click.group(cls=runkit.Commands)
@click.version_option(package_name="tracemill-geothought")
def main() -> None:
    """Teach a vision-language model to reason about geometry."""


def run_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.argument("problems", required=False),
        click.option("--out", required=True, type=click.Path(), metavar="RUN", help="The run's folder."),
        click.option("--recipe", help=RECIPE_HELP),
        runkit.model_options,
        click.option("--student", help="The model to train: a hub name or folder."),
        click.option(
            "--test",
            "tests",
            multiple=True,
            help="geoqa, geometry3k or a file in their layout. Can be repeated. Default: held-out problems.",
        ),
        click.option("--ray", metavar="ADDRESS", help="Spread the problems over this Ray cluster."),
        runkit.json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _report(summary: Any, as_json: bool) -> None:
    if as_json:
        runkit.print_json(summary.to_json())
    else:
        summary.print()


def _add_stage_command(name: str, until: str, purpose: str) -> None:
    def command(as_json: bool, dry_run: bool = False, **arguments: Any) -> None:
        import vlmcall
        from geothought.estimate import ASSUMPTIONS, estimate
        from geothought.pipeline import Pipeline

        pipeline = Pipeline(**arguments)
        if not dry_run:
            _report(pipeline.run(until), as_json)
        elif as_json:
            runkit.print_json({role: asdict(each) for role, each in estimate(pipeline).items()})
        else:
            vlmcall.print_spending("Estimate", estimate(pipeline))
            click.echo(ASSUMPTIONS)

    if name in ("run", "build"):
        click.option("--dry-run", is_flag=True, help="Only estimate the build's calls and tokens.")(command)
    main.command(name, help=purpose + STAGE_HELP, short_help=purpose)(run_options(command))


for _name, (_until, _purpose) in STAGE_COMMANDS.items():
    _add_stage_command(_name, _until, _purpose)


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

    _report(ablation.ablate(Pipeline(**arguments), cells), as_json)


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
