"""An app's commands: one for each stage, all over one run folder and with the same options."""

import functools
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from runkit.cli import Decorator, json_option, model_options, options

_ESTIMATED = ("run", "build")


def run_options(recipe_help: str, *own: Decorator) -> Decorator:
    """The options behind `Arguments`, around the app's `own`."""
    return options(
        click.option(
            "--out",
            required=True,
            type=click.Path(path_type=Path, readable=False),
            metavar="RUN",
            help="The run's folder.",
        ),
        click.option("--recipe", help=recipe_help),
        model_options,
        click.option("--student", help="The model to train: a hub name or folder."),
        *own,
        click.option("--ray", metavar="ADDRESS", help="Spread the build over this Ray cluster."),
        json_option,
    )


def stage_commands(group: click.Group, stages: Mapping[str, tuple[str, str]]) -> Decorator:
    """Make a function into many commands. `stages` gives each one's name, last stage and purpose.

    The function is called with that stage first, and its docstring follows the purpose in the help.
    `run` and `build` also take `--dry-run`.
    """
    dry_run = click.Option(
        ["--dry-run"], is_flag=True, help="Only show what the run would take. No model is called."
    )

    def add(work: Callable[..., Any]) -> Callable[..., Any]:
        shared = click.command()(work)
        for name, (until, purpose) in stages.items():
            command = click.Command(
                name,
                callback=functools.partial(work, until),
                params=[*shared.params, dry_run] if name in _ESTIMATED else shared.params,
                help=f"{purpose}\n\n{inspect.getdoc(work)}",
                short_help=purpose,
            )
            group.add_command(command)
        return work

    return add
