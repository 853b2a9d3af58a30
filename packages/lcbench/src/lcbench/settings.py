"""What a user chooses for one evaluation."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveInt

from runkit import Settings
from vlmcall import ModelSpec

Length = Literal["32k", "128k"]


class Evaluation(Settings):
    """A setting that is left out takes the benchmark's own value."""

    model: ModelSpec = Field(default_factory=ModelSpec)
    judge: ModelSpec | None = None
    """Unset: `custom` is scored by rule, and where a judge is needed the model judges its own replies."""
    data: Path | None = None
    """The benchmark's file or folder. Unset: its published source."""
    out: Path | None = None
    """The folder for `result.json` and `predictions.jsonl`."""
    pages: Path | None = None
    """Where rendered pages are kept, to share them between runs. Unset: `out/pages`."""
    cot: bool = False
    """Put `<cot>` in the system prompt, and allow 48K new tokens."""
    system: str | None = None
    """The system prompt, in place of the benchmark's. Empty for none."""
    page_labels: bool = True
    """Put `Page N:` before each page of a document. Turn it off for a model that was trained without."""
    max_pages: int | None = Field(None, ge=1)
    parts: bool = False
    """Of a document that is over `max_pages` or the context, show the part around the questions' evidence."""
    max_side: int | None = Field(None, ge=64, le=8192)
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """Resize images, though not a document's pages, to exactly this width and height."""
    max_tokens: int | None = Field(None, ge=1)
    limit: int | None = Field(None, ge=1)
    """Questions to draw by `seed`; for each task, where the benchmark has tasks."""
    seed: int = 0
    tasks: tuple[str, ...] = ()
    """Run only these tasks or categories."""
    lengths: tuple[Length, ...] = Field(("32k", "128k"), min_length=1)
    """The context lengths of `mmlongbench` and `helmet`."""
    chat: bool = False
    """Ask in plain chat where the benchmark uses a raw completion or a prefilled reply."""
    tokenizer: str | None = None
    """A hub name or folder whose tokenizer measures the texts that `helmet` and `longbench-v2` cut."""
    max_input_tokens: int = Field(120_000, ge=16)
    """`longbench-v2` loses the middle of a longer prompt."""
    prompts: Path | None = None
    """A TOML file of prompts by name, in place of ours."""
