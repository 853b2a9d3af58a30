"""From a command's arguments to a recipe. A run remembers them, so later commands need only --out."""

from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any, Self

import runkit
import vlmcall
from longdoc.recipe import Recipe
from pagescore import Scoring

RECIPES = Path(str(resources.files("longdoc") / "recipes"))


class Arguments(runkit.Settings):
    format_version: int = 1
    paths: tuple[Path, ...] = ()
    questions: Path | None = None
    exclude: tuple[Path, ...] = ()
    recipe: str | None = None
    model: str | None = None
    base_url: str | None = None
    student: str | None = None

    def over(self, saved: Path) -> Self:
        """These arguments, and for those not given, the ones in `saved`."""
        given = {name: _absolute(value) for name, value in self if value}
        earlier = runkit.read_json(saved) if saved.exists() else {}
        if earlier.get("format_version", 1) > self.format_version:
            raise runkit.UserError(f"{saved} was written by a later longdoc; upgrade to go on")
        if self.model or self.base_url:
            earlier |= {"model": None, "base_url": None}
        return runkit.validate(type(self), earlier | given, saved)


def _absolute(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_absolute, value))
    if isinstance(value, Path):
        return value.expanduser().absolute()
    return value


def recipe_path(name: str) -> Path:
    """A file, or one of the recipes that come with the app."""
    shipped = RECIPES / f"{name.removesuffix('.toml')}.toml"
    for path in (Path(name).expanduser(), shipped):
        if path.is_file():
            return path.absolute()
    names = ", ".join(sorted(path.stem for path in RECIPES.glob("*.toml")))
    raise runkit.UserError(f"recipe {name} does not exist; give a TOML file, or one of: {names}")


def choose_recipe(arguments: Arguments, changes: Sequence[dict[str, Any]] = ()) -> Recipe:
    """From the bottom: the paper's defaults, what suits the machine, the recipe file, the options."""
    path = recipe_path(arguments.recipe) if arguments.recipe else None
    source = path or "the options"
    own = runkit.read_toml(path) if path else {}
    runkit.validate(Recipe, own, source)
    own = runkit.overlay(_with_options(own, arguments), *changes)
    recipe = runkit.validate(Recipe, own, "the options")
    if recipe.suit_machine:
        recipe = runkit.validate(Recipe, runkit.overlay(*_machine_layers(recipe, arguments), own), source)
    folder = path.parent if path and path.parent != RECIPES else Path.cwd()
    return recipe.model_copy(
        update={
            "student": recipe.student or vlmcall.default_model(),
            "train": recipe.train.relative_to(folder),
            "exclude": (*(folder / each.expanduser() for each in recipe.exclude), *arguments.exclude),
            "scoring": recipe.scoring.model_copy(update={"seed": recipe.seed + recipe.scoring.seed}),
        }
    )


def _with_options(own: dict[str, Any], arguments: Arguments) -> dict[str, Any]:
    if isinstance(own.get("model"), str):
        own = own | {"model": {"name": own["model"]}}
    if arguments.model:
        own = own | {"roles": {}}
    model = {"name": arguments.model, "base_url": arguments.base_url}
    return runkit.overlay(own, {"model": model, "student": arguments.student})


def _machine_layers(recipe: Recipe, arguments: Arguments) -> list[dict[str, Any]]:
    layers = [_layer("gpu-student" if vlmcall.has_gpu() else "cpu-student")]
    extractor = recipe.spec("extractor")
    if not extractor.urls and (extractor.name or vlmcall.default_model()) == vlmcall.SMALL_MODEL:
        scoring = Scoring.for_model(vlmcall.SMALL_MODEL, in_process=True).model_dump(exclude_unset=True)
        layers += [{"scoring": scoring}, _layer("small-teacher")]
        if not arguments.paths:
            layers.append(_layer("sample"))
    return layers


def _layer(name: str) -> dict[str, Any]:
    return runkit.read_toml(RECIPES / "machine" / f"{name}.toml")
