"""From a command's arguments to a recipe. A run remembers them, so later commands need only --out."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import runkit
import vlmcall
from geothought.overlap import BENCHMARKS
from geothought.recipe import Recipe

RECIPES = Path(__file__).with_name("recipes")


class Arguments(runkit.Arguments):
    problems: str | None = None
    tests: tuple[str, ...] = ()


def locate_test(test: str | Path, folder: Path) -> str:
    return str(test) if str(test) in BENCHMARKS else str(folder / Path(test).expanduser())


def choose_recipe(
    arguments: Arguments, changes: Sequence[dict[str, Any]] = (), defaults: runkit.Defaults | None = None
) -> Recipe:
    """From the bottom: a run's `defaults` or today's, the machine's layers, the recipe, the options."""
    machine = (defaults or runkit.Defaults.of(Recipe, RECIPES)).machine

    def machine_layers(recipe: Recipe) -> list[dict[str, Any]]:
        return [machine[name] for name in _layer_names(recipe)]

    recipe, folder = runkit.layered_recipe(Recipe, arguments, RECIPES, machine_layers, changes, defaults)
    tests = arguments.tests or tuple(locate_test(test, folder) for test in recipe.evaluation.tests)
    return recipe.model_copy(
        update={
            "train": recipe.train.relative_to(folder),
            "evaluation": recipe.evaluation.model_copy(update={"tests": tests}),
        }
    )


def _layer_names(recipe: Recipe) -> list[str]:
    names = ["gpu-student" if vlmcall.has_gpu() else "cpu-student"]
    for role in ("teacher", "writer"):
        spec = recipe.spec(role)
        if not spec.urls and (spec.name or vlmcall.default_model()) == vlmcall.SMALL_MODEL:
            names.append(f"small-{role}")
    return names
