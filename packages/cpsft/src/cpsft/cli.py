"""The `cpsft` command."""

import contextlib
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

import cpsft
import runkit
from cpsft.failures import explained

_DROPS_SHOWN = 20
_config = click.argument("config", type=click.Path(path_type=Path))


@click.group(cls=runkit.Commands)
@click.version_option(package_name="tracemill-cpsft")
def main() -> None:
    """Packed, context-parallel fine-tuning of vision-language models."""


@main.command()
@_config
@click.option(
    "--gpu-memory",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="GB",
    help="Plan as for such a GPU, on any machine.",
)
@click.option("--ranks", type=click.IntRange(1), help="Plan for this many ranks.")
@runkit.json_option
def plan(config: Path, gpu_memory: float | None, ranks: int | None, as_json: bool) -> None:
    """Show the packs, sharing, lowered resolutions, drops and memory of CONFIG.toml. Loads no weights."""
    settings = cpsft.load_config(config)
    planned = cpsft.plan(settings, gpu_memory=gpu_memory, ranks=ranks)
    (runkit.print_json if as_json else _print_plan)(planned.report())
    planned.check_drops(settings.train.max_drop_share)


def _print_plan(report: Any) -> None:
    stages = [_describe(stage) for stage in report["stages"]]
    if stages:
        rows = [[name, *(stage[name] for stage in stages)] for name in stages[0]]
        runkit.print_table(
            f"Plan for {report['machine']}",
            ["", *(f"Stage {stage['stage']}" for stage in report["stages"])],
            rows,
        )
    if drops := report["dropped"]:
        title = f"Dropped: {len(drops)}" + (" (--json lists all)" if len(drops) > _DROPS_SHOWN else "")
        runkit.print_table(
            title, ["Where", "Id", "Reason", ""], [[*drop.values()] for drop in drops[:_DROPS_SHOWN]]
        )


def _describe(stage: dict[str, Any]) -> dict[str, str]:
    lowered, memory = stage["lowered"], stage["memory_gb"]
    return {
        "Examples": f"{stage['examples']:,}",
        "Steps": f"{stage['steps']:,}",
        "Packs": f"{stage['packs']:,} of up to {stage['pack_tokens']:,} tokens",
        "  the longest": f"{stage['longest_pack']:,} tokens",
        "Fill": f"{stage['fill']:.1%}",
        "Tokens": f"{stage['tokens']:,}",
        "  after sharing prefixes": f"{stage['tokens_after_sharing']:,}",
        "  in the loss": f"{stage['assistant_tokens']:,}",
        "Lowered resolution": f"{sum(lowered.values()):,} examples"
        + (f", down to {min(map(int, lowered))} px" if lowered else ""),
        "Ranks": f"{stage['ranks']}, in rings of {stage['context_parallel']}",
        "Activations on the host, per rank": f"{stage['offloaded_gb']:.1f} GB",
        "Estimated memory per rank": f"{memory['total']:.1f} GB",
    } | {f"  {part}": f"{size:.1f} GB" for part, size in memory.items() if part != "total"}


@main.command()
@_config
@click.option("--last-stage", type=click.IntRange(1), help="Stop after this stage.")
@runkit.json_option
def train(config: Path, last_stage: int | None, as_json: bool) -> None:
    """Train as CONFIG.toml says, or resume. For many ranks: torchrun -m cpsft train CONFIG.toml."""
    settings = cpsft.load_config(config)
    with contextlib.redirect_stdout(sys.stderr):  # DeepSpeed logs to standard output
        try:
            summary = cpsft.train(settings, last_stage=last_stage)
        except RuntimeError as error:  # under torchrun, each rank reports for itself
            if failure := explained(error):
                raise failure from error
            raise
    if os.environ.get("RANK", "0") != "0":
        return
    if as_json:
        runkit.print_json(asdict(summary) | {"model": str(summary.model), "steps": summary.steps})
    else:
        click.echo(f"Trained for {summary.steps} steps. The model is in {summary.model}")
