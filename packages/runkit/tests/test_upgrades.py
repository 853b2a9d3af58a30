"""A later release adds settings and changes defaults. Runs that have begun must not notice."""

from typing import Annotated

import pytest

import runkit


class Sampling(runkit.Settings):
    first_keys = "temperature kinds"

    temperature: float = 0.7
    kinds: dict[str, str] = {"a": "A"}  # noqa: RUF012


class LaterSampling(Sampling):
    temperature: float = 1.0
    kinds: dict[str, str] = {"b": "B"}  # noqa: RUF012
    language: str | None = None
    checked: Annotated[bool, runkit.Earlier(False)] = True


class Recipe(runkit.Settings):
    model: dict[str, str] = {}  # noqa: RUF012
    sampling: Sampling = Sampling()


class LaterRecipe(Recipe):
    sampling: LaterSampling = LaterSampling()


def begin(model, folder, recipe=""):
    """The sampling settings of the run in `folder`, which is begun if it is new."""
    folder.mkdir(exist_ok=True)
    (folder / "recipe.toml").write_text(recipe)
    arguments = runkit.Arguments(recipe=str(folder / "recipe.toml"))
    defaults = runkit.Defaults.of(model, folder.parent, folder)
    chosen, _ = runkit.layered_recipe(model, arguments, folder.parent, lambda _: [], defaults=defaults)
    defaults.save(folder)
    arguments.save(folder)
    return chosen.sampling


@pytest.mark.parametrize("recipe", ["", "[sampling]\ntemperature = 0", "[sampling.kinds]\nc = 'C'"])
def test_a_run_keeps_its_settings_and_its_fingerprint(recipe, tmp_path):
    first, later = (begin(model, tmp_path / "run", recipe) for model in (Recipe, LaterRecipe))
    assert later.model_dump() == first.model_dump() | {"language": None, "checked": False}
    assert runkit.fingerprint(later) == runkit.fingerprint(first) == runkit.fingerprint(first.model_dump())


def test_a_new_run_gets_the_new_defaults(tmp_path):
    assert begin(LaterRecipe, tmp_path / "run") == begin(LaterRecipe, tmp_path / "run") == LaterSampling()


@pytest.mark.parametrize("setting", ["language = 'de'", "checked = true"])
def test_using_a_later_setting_changes_the_fingerprint(setting, tmp_path):
    first, later = (
        begin(Recipe, tmp_path / "run"),
        begin(LaterRecipe, tmp_path / "run", f"[sampling]\n{setting}"),
    )
    assert runkit.fingerprint(later) != runkit.fingerprint(first)
