"""What a run keeps on disk: its checkpoints, and a record in each checkpoint and finished model."""

import os
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from runkit import UserError, note, read_json, remove, write_json

if TYPE_CHECKING:
    from cpsft.engine import Engine
    from cpsft.world import World

RECORD = "cpsft.json"
RECORD_FORMAT = 1


@dataclass(frozen=True)
class Sizing:
    """What a run took from its machine when it began. Free memory varies, and the steps must not."""

    identity: str
    """Of the model and the settings that it is for."""
    pack_tokens: list[int]
    """The longest pack that each stage may have."""


@dataclass
class Record:
    fingerprint: str
    sharding: str
    losses: list[float] = field(default_factory=list)
    """One for each finished step, so their count is the place in the plan."""
    gradient_norms: list[float] = field(default_factory=list)
    held_out_losses: dict[str, float] = field(default_factory=dict)
    """By the number of steps before each."""
    held_out_fingerprint: str = ""
    sizing: Sizing | None = None
    """None in a run that release 0.1.0 began."""

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format": RECORD_FORMAT, **asdict(self)})

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / RECORD).exists():
            return None
        values = read_json(folder / RECORD)
        if values.pop("format") > RECORD_FORMAT:
            raise UserError(f"{folder} was written by a later release of cpsft; upgrade to go on")
        sizing = values.pop("sizing", None)
        return cls(**values, sizing=sizing and Sizing(**sizing))


def stored_records(out: Path) -> list[Record]:
    """Those of the models and checkpoints in a run's folder."""
    folders = [out / "model", *sorted(out.glob("stage-*")), *sorted(out.glob("checkpoints/stage-*/step-*"))]
    return [record for folder in folders if (record := Record.read(folder))]


def finished(model: Path, fingerprint: str) -> Record | None:
    """The record of `model`, if it is the result of this very work. A stranger's folder is an error."""
    record = Record.read(model)
    if record is None and model.exists():
        raise UserError(f"{model} was not written by cpsft and would be replaced; move it, or change 'out'")
    return record if record and record.fingerprint == fingerprint else None


class Checkpoints:
    """The latest checkpoint of one stage. All ranks call every method, and share a file system."""

    def __init__(self, root: Path, stage: int, fingerprint: str, world: "World") -> None:
        self._folder, self._world = root / f"stage-{stage}-{fingerprint[:12]}", world
        self._siblings = f"stage-{stage}-*/step-*"

    def latest(self, sharding: str) -> tuple[Path, Record] | None:
        return self._world.on_first(lambda: self._latest(sharding))

    def _latest(self, sharding: str) -> tuple[Path, Record] | None:
        folder = max(self._folder.glob("step-*"), default=None)
        record = Record.read(folder) if folder else None
        if folder is None or record is None:
            for other in self._folder.parent.glob(self._siblings):
                note(f"{other} has another model, data or settings, so it is kept but not resumed.")
            return None
        if record.sharding != sharding:
            raise UserError(f"{folder} was saved with {record.sharding}; resume with the same, or delete it")
        return folder, record

    def free_bytes(self) -> int:
        return self._world.on_first(lambda: shutil.disk_usage(self._folder.parent).free)

    def save(self, engine: "Engine", record: Record) -> None:
        partial = self._folder / "partial"

        def begin() -> None:
            remove(partial)
            partial.mkdir(parents=True)

        def commit() -> None:
            older = list(self._folder.glob("step-*"))
            record.write(partial)
            # The older checkpoint goes next, so this one must outlast a power cut.
            for path in filter(Path.is_file, partial.rglob("*")):
                with path.open("rb") as file:
                    os.fsync(file.fileno())
            partial.rename(self._folder / f"step-{len(record.losses):09}")
            for folder in older:
                remove(folder)

        self._world.on_first(begin)
        engine.save(partial)
        self._world.sum([0])  # every rank's files are whole
        self._world.on_first(commit)

    def discard(self) -> None:
        self._world.on_first(lambda: remove(self._folder))


@dataclass(frozen=True)
class Summary:
    model: Path
    """The folder of the trained model."""
    examples: int
    losses: list[float]
    """One for each step, through all stages."""
    gradient_norms: list[float] = field(default_factory=list)
    held_out_losses: list[float] = field(default_factory=list)
    dropped: dict[str, list[str]] = field(default_factory=dict)
    """The ids of the examples that were left out, by reason."""

    @property
    def steps(self) -> int:
        return len(self.losses)
