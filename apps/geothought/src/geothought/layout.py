"""Where a run keeps its files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    folder: Path
    home: Path
    """Where all that comes before the examples is: `folder` itself, except in an ablation's cell."""

    def data(self, name: str) -> Path:
        return (self.folder if name in ("examples", "train") else self.home) / "data" / f"{name}.jsonl"

    def image(self, name: str) -> Path:
        """From the `image` of a row."""
        return self.home / "data" / name

    @property
    def statistics(self) -> Path:
        return self.folder / "data" / "statistics.json"

    @property
    def replies(self) -> Path:
        return self.home / "replies.sqlite"
