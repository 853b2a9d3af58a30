"""Where a run keeps its files."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    folder: Path
    home: Path
    """Where documents, questions and replies are: `folder` itself, except in an ablation's cell."""

    def data(self, name: str) -> Path:
        is_shared = name in ("sources", "documents", "questions", "held_out")
        return (self.home if is_shared else self.folder) / "data" / f"{name}.jsonl"

    @property
    def replies(self) -> Path:
        return self.home / "replies.sqlite"

    @property
    def pages(self) -> Path:
        return self.home / "data" / "pages"

    @property
    def training(self) -> Path:
        return self.folder / "train"

    @property
    def tuned(self) -> Path:
        return self.training / "model"
