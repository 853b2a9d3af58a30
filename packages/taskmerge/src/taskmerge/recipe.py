"""What to merge: a base model and the vectors to add to it."""

import itertools
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, field_validator

import runkit

MAX_SWEEP = 64

# A string may be a hub name; a Path is always a folder.
ModelName = Annotated[
    str,
    BeforeValidator(lambda name: str(name.expanduser().absolute()) if isinstance(name, Path) else name),
    Field(min_length=1),
]
Weight = Annotated[float, Field(strict=True, ge=-1_000_000, le=1_000_000)]


class Vector(runkit.Settings):
    """`weight * (tuned - origin)`."""

    tuned: ModelName
    """A full model or a peft LoRA adapter."""
    origin: ModelName | None = None
    """The model that `tuned` was trained from, if that is not the base."""
    weight: tuple[Weight, ...] = Field(default=(0.25,), min_length=1)
    """One number, or several for a sweep."""
    patterns: dict[str, Weight] = Field(default_factory=dict)
    """Other weights for the tensors whose names match a glob. The first match counts."""

    @field_validator("weight", mode="before")
    @classmethod
    def _as_sweep(cls, weight: Any) -> Any:
        return tuple(weight) if isinstance(weight, Iterable) and not isinstance(weight, str) else (weight,)

    def pattern_weight(self, name: str) -> float | None:
        return next((weight for glob, weight in self.patterns.items() if fnmatchcase(name, glob)), None)


class Recipe(runkit.Settings):
    base: ModelName
    vectors: tuple[Vector, ...] = Field(min_length=1)
    out: Path
    """The merged model's folder. A sweep makes one folder inside it for each set of weights."""
    dtype: Literal["base", "bfloat16", "float16", "float32"] = "base"
    rounding: Literal["nearest", "stochastic"] = "nearest"
    seed: int = 0
    keep_new_rows: bool = False
    """Accept a grown vocabulary: take its new rows whole, and its tokenizer."""
    files_from: Literal["auto", "base", "tuned"] = "auto"
    """Whose config, tokenizer, processor and chat template the output gets."""
    overwrite: bool = False

    def outputs(self) -> dict[Path, tuple[float, ...]]:
        """Each folder to write, with the weight that each vector has in it."""
        choices = [tuple(dict.fromkeys(vector.weight)) for vector in self.vectors]
        sweep = list(itertools.islice(itertools.product(*choices), MAX_SWEEP + 1))
        if len(sweep) > MAX_SWEEP:
            raise runkit.UserError(f"the sweep has more than {MAX_SWEEP} sets of weights; split it")
        out = self.out.expanduser()
        swept = [index for index, vector in enumerate(self.vectors) if len(vector.weight) > 1]
        if not swept:
            return {out: sweep[0]}
        return {
            out / ("alpha-" + "_".join(str(weights[index]).removesuffix(".0") for index in swept)): weights
            for weights in sweep
        }


def read_recipe(file: str | Path, **overrides: Any) -> Recipe:
    """Read a TOML recipe. Relative folders in it start from the file's own folder."""
    path = Path(file).expanduser()

    def located(name: str) -> str:
        folder = path.parent / Path(name).expanduser()
        return str(folder.absolute()) if folder.exists() or name.startswith(".") else name

    recipe = runkit.load_recipe(Recipe, path, overrides)
    vectors = tuple(
        vector.model_copy(
            update={"tuned": located(vector.tuned), "origin": vector.origin and located(vector.origin)}
        )
        for vector in recipe.vectors
    )
    out = overrides.get("out") or path.parent / recipe.out.expanduser()
    return recipe.model_copy(update={"base": located(recipe.base), "vectors": vectors, "out": Path(out)})
