"""A run's settings. The defaults are the paper's, where it states them, but no diagram is stretched."""

import re
from typing import Annotated, Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from cpsft import Grpo, Training
from geothought import prompts
from runkit import Earlier, Settings, Turns, template
from vlmcall import ModelSpec

Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=64, le=8192)]
Role = Literal["teacher", "writer"]

PAPER_TRAINING = Training(
    epochs=3,
    examples_per_step=256,
    learning_rate=1e-5,
    schedule="linear",
    warmup=0.05,
    betas=(0.9, 0.95),
    eps=1e-8,
    weight_decay=0.1,
    clip_norm=1.0,
    context_parallel=1,
    seed=42,
)


class Traces(Settings):
    """How the teacher solves a problem, both for rejection sampling and for the vote."""

    first_keys = "prompt temperature max_tokens pattern"

    prompt: str = prompts.SOLVE
    temperature: NonNegativeFloat = 0.7
    max_tokens: PositiveInt = 16_384
    pattern: str | None = None
    """For a teacher too weak for tags: a regular expression for its reasoning, with the answer as group 1."""

    @field_validator("pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern and not re.compile(pattern).groups:
                raise ValueError("it needs a group, in brackets, for the answer")
        except re.error as error:
            raise ValueError(f"it is not a regular expression: {error}") from error
        return pattern


class Questions(Settings):
    first_keys = "per_problem prompt temperature max_tokens attempts pattern"

    per_problem: Annotated[int, Field(ge=0, le=100)] = 5
    """0 leaves only the rejection-sampled set."""
    prompt: Annotated[str, template("question", "count", required=("question",))] = prompts.NEW_QUESTIONS
    temperature: NonNegativeFloat = 0.7
    max_tokens: PositiveInt = 16_384
    attempts: PositiveInt = 3
    pattern: str | None = None
    """A regular expression that holds each question of a weak writer to a form."""


class Voting(Settings):
    first_keys = "samples quorum temperature early_stop"

    samples: Annotated[int, Field(ge=1, le=256)] = 8
    quorum: PositiveInt | None = None
    """How many samples must agree. Default: all."""
    temperature: PositiveFloat = 0.7
    early_stop: bool = True
    """The same questions are kept at fewer calls, but the agreement of the others stays unknown."""

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if (self.quorum or 0) > self.samples:
            raise ValueError(f"a quorum of {self.quorum} is more than the {self.samples} samples")
        return self


class Examples(Settings):
    first_keys = "think generated"

    think: bool = True
    """False keeps the same answers without their reasoning."""
    generated: Literal["filtered", "unfiltered", "none"] = "filtered"
    """Which generated questions join the rejection-sampled set."""

    @property
    def system(self) -> str:
        return prompts.SOLVE if self.think else prompts.SOLVE_DIRECTLY


class Evaluation(Settings):
    tests: tuple[str, ...] = ()
    """`geoqa`, `geometry3k`, or files in their layout. With none, some of the problems are held out."""
    held_out_share: Annotated[float, Field(gt=0, lt=1)] = 0.1
    max_questions: PositiveInt = 1000
    """For each test set, drawn by seed."""
    as_trained: Annotated[bool, Earlier(False)] = True
    """Show diagrams at the size of training. False shows them at their own."""
    max_side: Side | None = None
    """Shrink diagrams to this side instead."""
    max_tokens: PositiveInt = 2048


class Recipe(Settings):
    suit_machine: bool = True
    """Start from settings that suit this machine and the default model, instead of the paper's."""
    seed: int = 0
    method: Literal["sft", "grpo", "sft+grpo"] = "sft"
    """GRPO alone takes the problems that the teacher solved; after SFT, those that it failed."""
    max_side: Side = 1400
    """Larger diagrams are shrunk to this as they are read."""
    max_drop_share: Share = 0.5
    """The run stops when a stage drops more than this share. Rejected traces and lost votes do not count."""
    diagrams_at_once: PositiveInt = 256

    model: ModelSpec = ModelSpec()
    """Fills every role that has no table of its own."""
    roles: dict[Role, ModelSpec] = Field(default_factory=dict)
    student: str | None = None

    traces: Traces = Traces()
    questions: Questions = Questions()
    voting: Voting = Voting()
    examples: Examples = Examples()
    train: Training = PAPER_TRAINING
    grpo: Grpo = Grpo()
    evaluation: Evaluation = Evaluation()

    @field_validator("train", mode="before")
    @classmethod
    def _over_the_papers(cls, given: object) -> object:
        """A table that sets one key keeps the paper's values, not the trainer's, for the others."""
        paper = PAPER_TRAINING.model_dump(exclude_unset=True)
        return paper | given if isinstance(given, dict) else given

    @property
    def generates(self) -> bool:
        return self.questions.per_problem > 0 and self.examples.generated != "none"

    @property
    def grpo_settings(self) -> Grpo:
        """`grpo`, with the diagrams of `train` unless it sizes them itself."""
        sizing = {"max_side", "image_size"}
        if sizing & self.grpo.model_fields_set:
            return self.grpo
        return self.grpo.model_copy(update={name: getattr(self.train, name) for name in sizing})

    @property
    def diagram_size(self) -> tuple[int | None, tuple[int, int] | None]:
        """The longest side, or the exact width and height, at which the student is shown a problem."""
        if self.evaluation.max_side or not self.evaluation.as_trained:
            return self.evaluation.max_side, None
        last = self.train if self.method == "sft" else self.grpo_settings
        return (None, last.image_size) if last.image_size else (last.max_side, None)

    @property
    def turns(self) -> Turns:
        """Between the student and those of the roles' servers that run on this machine."""
        return Turns(url for role in get_args(Role) for url in self.spec(role).urls)

    def spec(self, role: Role) -> ModelSpec:
        return self.model.with_role(self.roles.get(role))
