"""The `longdoc` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import runkit

# Each command, the last stage that it runs, and its help.
STAGE_COMMANDS = {
    "run": ("evaluate", "Build examples, train, merge, and score the model before and after."),
    "build": ("examples", "Stop after RUN/data/examples.jsonl."),
    "render": ("documents", "Stop after the pages and RUN/data/documents.jsonl."),
    "questions": ("questions", "Stop after RUN/data/questions.jsonl."),
    "score": ("scores", "Stop after RUN/data/scores.jsonl."),
    "answer": ("answers", "Stop after RUN/data/answers.jsonl."),
    "train": ("train", "Stop after RUN/train/model."),
    "merge": ("merge", "Stop after RUN/merged."),
    "evaluate": ("evaluate", "The same as run."),
}
RECIPE_HELP = "A TOML file, or paper-qwen3-vl, paper-mistral or v1."


@click.group(cls=runkit.Commands)
@click.version_option(package_name="tracemill-longdoc")
def main() -> None:
    """Teach a vision-language model to reason over long PDFs."""


PATH = click.Path(path_type=Path, readable=False)
run_options = runkit.run_options(
    RECIPE_HELP,
    click.argument("paths", nargs=-1, type=PATH),
    click.option("--questions", type=PATH, help="JSONL or CSV of doc_id, question[, answer, source_pages]."),
    click.option(
        "--exclude", multiple=True, type=PATH, help="Leave out copies of these PDFs. Can be repeated."
    ),
)


@runkit.stage_commands(main, STAGE_COMMANDS)
@run_options
def run_until(stage: str, as_json: bool, dry_run: bool = False, **arguments: Any) -> None:
    """PATHS are PDFs, folders of PDFs or folders of page images; with none, a sample document is used.

    Finished work is never redone, so run the same command again to resume. RUN remembers the arguments that
    it was last given.
    """
    from longdoc.pipeline import Pipeline

    pipeline = Pipeline(**arguments)
    if dry_run:
        from longdoc.dry_run import print_dry_run

        print_dry_run(pipeline, trains=stage == "evaluate", as_json=as_json)
    else:
        pipeline.run(stage).print(as_json)


@main.command()
@run_options
@click.option(
    "--grid",
    "grids",
    multiple=True,
    type=click.Choice(["think", "alpha", "trace", "branch", "baselines"]),
    help="Can be repeated.  [default: all]",
)
def ablate(as_json: bool, grids: tuple[str, ...], **arguments: Any) -> None:
    """Train and compare the paper's ablations, sharing finished work. Reports go to RUN/ablation."""
    import lcbench
    from longdoc import ablation
    from longdoc.pipeline import Pipeline

    comparisons = ablation.ablate(Pipeline(**arguments), grids)
    if as_json:
        runkit.print_json({grid: comparison.to_json() for grid, comparison in comparisons.items()})
        return
    for grid, comparison in comparisons.items():
        click.secho(f"Grid: {grid}\n", bold=True)
        lcbench.print_report(comparison)


@main.command()
@click.argument("document", type=click.Path(path_type=Path))
@click.argument("question")
@runkit.model_options
@click.option("--recipe", help=RECIPE_HELP)
@click.option(
    "--retrieve", is_flag=True, help="Score the pages first and answer from the best. Any model will do."
)
@click.option("--cot/--no-cot", default=True, help="Whether a trained model gets its control token.")
@runkit.json_option
def ask(as_json: bool, **arguments: Any) -> None:
    """Answer a question about a PDF. For a trained model, give --model RUN/merged."""
    import tracefmt
    from longdoc import asking

    answer = asking.ask(**arguments)
    if as_json:
        runkit.print_json(asdict(answer) | {"evidence": [item.model_dump() for item in answer.evidence]})
        return
    click.echo(tracefmt.printable(answer.answer))
    if answer.pages:
        click.echo(f"\nPages: {', '.join(map(str, answer.pages))}")
    for item in answer.evidence:
        evidence = tracefmt.printable(runkit.one_line(item.evidence, 200))
        click.echo(f"  Page {item.page} ({item.score:g}): {evidence}")
