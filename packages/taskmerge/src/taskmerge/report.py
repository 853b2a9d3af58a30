"""What a merge did, for the caller and for the record beside the weights."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Accounts:
    """What became of every tensor. Each tensor of the output is either merged or copied."""

    merged: list[str] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    tied: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class MergedModel:
    path: Path
    weights: list[float]
    realised: list[float] | None
    """Each vector's weight as it stands after rounding. A dry run does not know it."""
    files: dict[str, str]
    """The model that each file beside the weights came from."""

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path)}


@dataclass(frozen=True)
class Report:
    outputs: list[MergedModel]
    tensors: Accounts
    parameters: int
    bytes_each: int
    dry_run: bool

    @property
    def notes(self) -> list[str]:
        return self.tensors.notes

    def to_json(self) -> dict[str, Any]:
        tensors = asdict(self.tensors)
        return {
            "outputs": [output.to_json() for output in self.outputs],
            "notes": tensors.pop("notes"),
            "parameters": self.parameters,
            "bytes_each": self.bytes_each,
            "dry_run": self.dry_run,
            "tensors": tensors,
        }
