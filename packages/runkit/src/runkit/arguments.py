"""From a command's arguments to a recipe. A run remembers them, so later commands need only its folder."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

from runkit.defaults import ARGUMENTS_FILE, Defaults, Table
from runkit.errors import UserError
from runkit.files import read_json, write_json
from runkit.recipe import Model, Settings, overlay, read_toml, validate


class Arguments(Settings):
    """An app adds its own inputs in a subclass."""

    format_version: int = 1
    recipe: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    student: str | None = None

    def over(self, folder: Path) -> Self:
        """These arguments, and for those not given, the ones that were saved in the run's `folder`."""
        saved = folder / ARGUMENTS_FILE
        given = {name: _absolute(value) for name, value in self if value}
        for name in ("student",) if self.base_url else ("student", "model"):
            if name in given and Path(given[name]).is_dir():  # a later command may run from elsewhere
                given[name] = str(Path(given[name]).absolute())
        earlier = read_json(saved) if saved.exists() else {}
        if earlier.get("format_version", 1) > self.format_version:
            raise UserError(f"{saved} was written by a later release; upgrade to go on")
        if self.model or self.base_url:
            if _hosts(self.base_url) != _hosts(earlier.get("base_url")):
                earlier.pop("api_key_env", None)
            earlier |= {"model": None, "base_url": None}
        return validate(type(self), earlier | given, saved)

    def save(self, folder: Path) -> None:
        unused = set() if self.api_key_env else {"api_key_env"}
        write_json(folder / ARGUMENTS_FILE, self.model_dump(mode="json", exclude=unused))


def with_model_options(table: Any, name: str | None, base_url: str | None, api_key_env: str | None) -> Table:
    """A recipe's table for a model, under the options. The key of one server does not follow to another."""
    own = dict(table) if isinstance(table, dict) else {"name": table} if table else {}
    if base_url and own.get("base_url") and _hosts(base_url) != _hosts(own["base_url"]):
        own.pop("api_key_env", None)
    return overlay(own, {"name": name, "base_url": base_url, "api_key_env": api_key_env})


def _hosts(urls: object) -> set[str]:
    return set(re.findall(r"https?://[^/,\s'\"]+", str(urls).lower()))


def _absolute(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_absolute, value))
    return value.expanduser().absolute() if isinstance(value, Path) else value


def find_recipe(name: str, shipped: Path) -> Path:
    """A file, or one of the recipes in the folder `shipped`."""
    for path in (Path(name).expanduser(), shipped / f"{name.removesuffix('.toml')}.toml"):
        if path.is_file():
            return path.absolute()
    names = ", ".join(sorted(path.stem for path in shipped.glob("*.toml")))
    raise UserError(f"recipe {name} does not exist; give a TOML file, or one of: {names}")


def layered_recipe(
    model: type[Model],
    arguments: Arguments,
    shipped: Path,
    machine_layers: Callable[[Model], list[Table]],
    changes: Sequence[Table] = (),
    defaults: Defaults | None = None,
) -> tuple[Model, Path]:
    """The recipe, and the folder that its relative paths start from.

    From the bottom: a run's `defaults` or else those of `model`, the machine's layers unless the recipe sets
    `suit_machine` to false, the recipe file, the arguments, and `changes`.
    """
    path = find_recipe(arguments.recipe, shipped) if arguments.recipe else None
    own = read_toml(path) if path else {}
    validate(model, own, path)
    own["model"] = with_model_options(
        own.get("model"), arguments.model, arguments.base_url, arguments.api_key_env
    )
    if arguments.model:
        own["roles"] = {}
    own = overlay(own, {"student": arguments.student}, *changes)

    def resolved(table: Table, source: object) -> Model:
        return validate(model, defaults.under(model, table) if defaults else table, source)

    recipe = resolved(own, "the options")
    if own.get("suit_machine", True):
        recipe = resolved(overlay(*machine_layers(recipe), own), path or "the options")
    return recipe, path.parent if path and path.parent != shipped else Path.cwd()
