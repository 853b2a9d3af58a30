"""The `taskmerge` command."""

import atexit
import gc
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import runkit
import taskmerge

if TYPE_CHECKING:
    from taskmerge.report import Report


@click.group(cls=runkit.Commands)
@click.version_option(package_name="tracemill-taskmerge")
def main() -> None:
    """Exact, streamed task arithmetic on safetensors checkpoints."""
    # A merge makes almost no cyclic garbage, and looking for it slows the imports and the exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # Nor does it use BLAS's threads or pydantic's plugins, and both take time to start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")


_output_options = runkit.options(
    click.option(
        "--dtype",
        type=click.Choice(["base", "bfloat16", "float16", "float32"]),
        help="The output's type. By default each tensor keeps its type in the base.",
    ),
    click.option(
        "--rounding",
        type=click.Choice(["nearest", "stochastic"]),
        help="Stochastic rounding keeps small updates that the default, nearest, loses.",
    ),
    click.option("--seed", type=int, help="For stochastic rounding.  [default: 0]"),
    click.option(
        "--keep-new-rows",
        is_flag=True,
        default=None,
        help="Accept a grown vocabulary: take its new rows and its tokenizer.",
    ),
    click.option(
        "--files-from",
        type=click.Choice(["auto", "base", "tuned"]),
        help="By default the config is the base's; tokenizer, processor and template are the tuned's.",
    ),
    click.option("--overwrite", is_flag=True, default=None, help="Replace a model in the output folder."),
    click.option("--dry-run", is_flag=True, help="Check from the headers alone, and write nothing."),
    runkit.json_option,
)


def _parse_patterns(_context: click.Context, _option: object, texts: tuple[str, ...]) -> dict[str, float]:
    patterns: dict[str, float] = {}
    for text in texts:
        glob, _, weight = text.rpartition("=")
        try:
            patterns.setdefault(glob.strip(), float(weight))
        except ValueError:
            raise click.BadParameter(f"write '{text}' as GLOB=WEIGHT, such as '*vision*=0'") from None
    return patterns


@main.command()
@click.argument("base")
@click.argument("tuned")
@click.option("--out", required=True, type=Path, metavar="DIR", help="The merged model's folder.")
@click.option(
    "--alpha",
    multiple=True,
    default=[0.25],
    show_default=True,
    help="The update's weight. Give it several times for a sweep into DIR/alpha-*.",
)
@click.option("--origin", help="The model that TUNED was trained from, if that is not BASE.")
@click.option(
    "--pattern",
    "patterns",
    multiple=True,
    metavar="GLOB=WEIGHT",
    callback=_parse_patterns,
    help="Another weight for some tensors, such as '*vision*=0'. The first match counts.",
)
@_output_options
def merge(base: str, tuned: str, as_json: bool, **options: Any) -> None:
    """Write BASE + alpha * (TUNED - BASE).

    Each is a folder or a hub name. TUNED may be a peft LoRA adapter.
    """
    _show(taskmerge.merge(base, tuned, **runkit.overlay({}, options)), as_json)


@main.command()
@click.argument("recipe", type=Path)
@click.option("--out", type=Path, metavar="DIR", help="In place of the recipe's own.")
@_output_options
def run(recipe: Path, dry_run: bool, as_json: bool, **options: Any) -> None:
    """Add several vectors to a base, as the TOML file RECIPE says.

    \b
    base = "org/instruct"
    out = "merged"
    [[vectors]]
    tuned = "cpt"
    origin = "org/pretrained"
    weight = 0.5
    [[vectors]]
    tuned = "sft"
    weight = 0.25
    patterns = { "*vision*" = 0 }
    """
    _show(taskmerge.run_recipe(taskmerge.read_recipe(recipe, **options), dry_run=dry_run), as_json)


def _show(report: "Report", as_json: bool) -> None:
    if as_json:
        runkit.print_json(report.to_json())
        return
    counts = {kind: len(names) for kind, names in report.to_json()["tensors"].items() if names}
    tensors = ", ".join(f"{count} {kind.replace('_', ' ')}" for kind, count in counts.items())
    click.echo(f"Tensors: {tensors}. {report.parameters:,} parameters, {report.bytes_each / 1e9:.2f} GB.")
    for output in report.outputs:
        weights = ", ".join(f"{weight:g}" for weight in output.weights)
        if output.realised is None:
            click.echo(f"Would write {output.path}: alpha {weights}")
        else:
            realised = ", ".join(f"{weight:.3g}" for weight in output.realised)
            click.echo(f"Wrote {output.path}: alpha {weights}, realised {realised}")
    for note in report.notes:
        click.echo(f"Note: {note}")
