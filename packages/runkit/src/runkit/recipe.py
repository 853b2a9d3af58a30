"""Settings: TOML files checked against pydantic models before any work starts."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from runkit.causes import known_cause
from runkit.errors import UserError
from runkit.files import open_text
from runkit.fingerprints import FOR_FINGERPRINT


@dataclass(frozen=True)
class Earlier:
    """For `Annotated`: the value that a key has in runs from before it, where that is not its default."""

    value: object


def earlier_value(field: FieldInfo) -> Earlier | None:
    return next((mark for mark in field.metadata if isinstance(mark, Earlier)), None)


class Settings(BaseModel):
    """The base of every recipe section: frozen, and an unknown key is an error."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, use_attribute_docstrings=True
    )

    first_keys: ClassVar[str | None] = None
    """The keys that the class was first released with, between spaces; never change them.

    A later key enters a fingerprint only once it leaves its default, or its `Earlier` value if it has one.
    So adding a key redoes no finished work. With None, every key always enters.
    """

    def fingerprinted(self, exclude: set[str] | None = None) -> dict[str, Any]:
        """The values that `fingerprint` takes of these settings, without the keys in `exclude`."""
        return self.model_dump(mode="json", exclude=exclude, context=FOR_FINGERPRINT)

    @model_serializer(mode="wrap")
    def _without_idle_keys(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        values = dump(self)
        if info.context == FOR_FINGERPRINT and self.first_keys is not None:
            fields = type(self).model_fields
            for name in values.keys() - set(self.first_keys.split()):
                earlier = earlier_value(fields[name])
                idle = earlier.value if earlier else fields[name].get_default(call_default_factory=True)
                if getattr(self, name) == idle:
                    del values[name]
        return values


Model = TypeVar("Model", bound=BaseModel)


def template(*fields: str, required: tuple[str, ...] = ()) -> AfterValidator:
    """For `Annotated[str, ...]`: a prompt that `str.format` can fill with these fields."""

    def check(text: str) -> str:
        try:
            text.format(**dict.fromkeys(fields, ""))
        except (LookupError, ValueError, AttributeError) as error:
            known = ", ".join(f"{{{field}}}" for field in fields)
            raise ValueError(f"its only fields are {known}; write any other brace twice") from error
        if missing := [field for field in required if f"{{{field}}}" not in text]:
            raise ValueError(f"it must hold {{{missing[0]}}}")
        return text

    return AfterValidator(check)


def read_toml(path: Path) -> dict[str, Any]:
    with open_text(path) as file:
        text = file.read()
    try:
        values = tomllib.loads(text)
        repr(values)  # dotted keys and hexadecimal numbers get past the parser's own limits
    except tomllib.TOMLDecodeError as error:
        # The line shows what an editor hides, such as a no-break space or a curly quote.
        found = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(found[1]) - 1] if found else ""
        fix = "; write a path with / or between single quotes" if "\\" in line else ""
        shown = f": {line!a:.80}{fix}" if line else ""
        raise UserError(f"{path} is not valid TOML: {error}{shown}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid TOML: {known_cause(error) or error}") from error
    return values


def overlay(base: Mapping[str, Any], *layers: Mapping[str, Any]) -> dict[str, Any]:
    """Lay tables over each other key by key. `None` stands for an option that was not given."""
    merged = dict(base)
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping):
                below = merged.get(key)
                merged[key] = overlay(below if isinstance(below, Mapping) else {}, value)
            elif value is not None:
                merged[key] = value
    return merged


def validate(model: type[Model], values: object, source: object) -> Model:
    """Check `values`, naming `source` (a file, or a line of one) and the key in any error."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A mistyped key also shows as a missing one; the typing error is the cause.
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        more = f" (and {len(problems) - 1} more)" if len(problems) > 1 else ""
        raise UserError(f"{source}: {_explain(model, problems[0])}{more}") from error


def load_recipe(model: type[Model], path: Path, overrides: Mapping[str, Any] | None = None) -> Model:
    return validate(model, overlay(read_toml(path), overrides or {}), path)


def _explain(model: type[BaseModel], problem: ErrorDetails) -> str:
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        named = ".".join(part for part in problem["loc"] if isinstance(part, str))
        close = difflib.get_close_matches(named.lower(), list(_keys(model)), n=1)
        return f"unknown key '{key}'" + (f"; did you mean '{close[0]}'?" if close else "")
    if problem["type"] == "missing":
        return f"'{key}' is missing"
    message = problem["msg"].removeprefix("Value error, ")
    if isinstance(problem["input"], str | int | float) and problem["type"] != "value_error":
        message = f"{message}, not {problem['input']!r:.60}"
    return f"'{key}': {message}" if key else message


def _keys(annotation: Any, prefix: str = "") -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for name, field in annotation.model_fields.items():
            yield prefix + name
            yield from _keys(field.annotation, f"{prefix}{name}.")
    for argument in get_args(annotation):
        yield from _keys(argument, prefix)
