"""The defaults that a run began with. It keeps them, so an upgrade changes only new runs."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel

from runkit.errors import UserError
from runkit.files import read_json, write_json
from runkit.recipe import Settings, earlier_value, read_toml, validate

Table = dict[str, Any]

ARGUMENTS_FILE = "arguments.json"
_FILE = Path(".stages", "defaults.json")
# Release 0.1.0 stored no defaults, so each app ships the file that it would have written.
_FIRST_RELEASE = "defaults-0.1.0.json"


class Defaults(Settings):
    """An app's default settings, and the tables that adapt them to a machine."""

    format_version: int = 1
    settings: Table
    machine: dict[str, Table]
    """The files of the app's `recipes/machine` folder, by name."""

    @classmethod
    def of(cls, model: type[BaseModel], shipped: Path, folder: Path | None = None) -> Self:
        """Those of the run in `folder` if it has begun, else today's. `shipped` holds the app's recipes."""
        if folder is None or not (folder / ARGUMENTS_FILE).exists():
            machine = {path.stem: read_toml(path) for path in sorted(shipped.glob("machine/*.toml"))}
            return cls(settings=model().model_dump(mode="json"), machine=machine)
        path = folder / _FILE if (folder / _FILE).exists() else shipped / _FIRST_RELEASE
        if (saved := read_json(path)).get("format_version", 1) > 1:
            raise UserError(f"{path} was written by a later release; upgrade to go on")
        return validate(cls, saved, path)

    def save(self, folder: Path) -> None:
        """Call it before the run's arguments are saved, which marks the run as begun."""
        write_json(folder / _FILE, self.model_dump(mode="json"))

    def under(self, model: type[BaseModel], given: Table) -> Table:
        """`given`, with these defaults for the keys that it leaves out, where today's are different."""
        return _filled(model(), self.settings, given)


def _filled(today: BaseModel, kept: Table, given: Table) -> Table:
    filled, dumped = dict(given), today.model_dump(mode="json")
    for name, field in type(today).model_fields.items():
        section, own = getattr(today, name), given.get(name, {})
        if isinstance(section, BaseModel) and isinstance(own, dict):
            if table := _filled(section, kept.get(name) or {}, own):
                filled[name] = table
        elif name in kept and kept[name] != dumped[name]:
            filled.setdefault(name, kept[name])
        elif name not in kept and (earlier := earlier_value(field)):
            filled.setdefault(name, earlier.value)
    return filled
