"""A run's arguments, and the recipe that they and the machine lead to."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import runkit
import vlmcall
from longdoc.recipe import Recipe
from pagescore import Scoring

RECIPES = Path(__file__).with_name("recipes")


class Arguments(runkit.Arguments):
    paths: tuple[Path, ...] = ()
    questions: Path | None = None
    exclude: tuple[Path, ...] = ()


def choose_recipe(
    arguments: Arguments, changes: Sequence[dict[str, Any]] = (), defaults: runkit.Defaults | None = None
) -> Recipe:
    """From the bottom: a run's `defaults` or today's, the machine's layers, the recipe, the options."""
    machine = (defaults or runkit.Defaults.of(Recipe, RECIPES)).machine

    def machine_layers(recipe: Recipe) -> list[dict[str, Any]]:
        layers = [machine["gpu-student" if vlmcall.has_gpu() else "cpu-student"]]
        extractor = recipe.spec("extractor")
        if not extractor.urls and (extractor.name or vlmcall.default_model()) == vlmcall.SMALL_MODEL:
            scoring = Scoring.for_model(vlmcall.SMALL_MODEL, in_process=True).model_dump(exclude_unset=True)
            layers += [{"scoring": scoring}, machine["small-teacher"]]
        return layers

    recipe, folder = runkit.layered_recipe(Recipe, arguments, RECIPES, machine_layers, changes, defaults)
    return recipe.model_copy(
        update={
            "train": recipe.train.relative_to(folder),
            "exclude": (*(folder / each.expanduser() for each in recipe.exclude), *arguments.exclude),
            "scoring": recipe.scoring.model_copy(update={"seed": recipe.seed + recipe.scoring.seed}),
        }
    )
