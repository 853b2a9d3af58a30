"""A run's settings. The defaults are the paper's."""

from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Field, NonNegativeFloat, PositiveInt

from cpsft import Training
from longdoc import prompts
from pagescore import Scoring
from runkit import Settings, Turns, template
from vlmcall import ModelSpec, Sampling

Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=64, le=8192)]
Role = Literal["writer", "extractor", "text_teacher", "visual_teacher", "thinking_teacher", "judge"]
PageChoice = Literal["single", "contiguous", "random"]


class Pages(Settings):
    max_side: Side = 1400
    max_pages: PositiveInt = 336
    """The most pages in one example or prompt. A longer document is shown in parts."""
    timeout_seconds: Annotated[float, Field(gt=0, le=86_400)] = 60
    """For drawing one page."""

    @property
    def letter_size(self) -> tuple[int, int]:
        """A letter page in pixels, which stands for the documents' pages before any is drawn."""
        return round(self.max_side * 8.5 / 11), self.max_side


class Writing(Settings):
    temperature: NonNegativeFloat = 0.7
    max_tokens: PositiveInt = 16_384
    attempts: PositiveInt = 3

    def sampling(self, seed: int) -> Sampling:
        return Sampling(temperature=self.temperature, max_tokens=self.max_tokens, seed=seed)


class Questions(Writing):
    first_keys = (
        "temperature max_tokens attempts per_document page_choices max_source_pages types patterns prompt "
        "unanswerable_share check_multi_page"
    )

    per_document: Annotated[int, Field(ge=1, le=1000)] = 8
    page_choices: tuple[PageChoice, ...] = Field(("single", "contiguous", "random"), min_length=1)
    """Taken in turn."""
    max_source_pages: Annotated[int, Field(ge=2)] = 3
    types: dict[str, str] = Field(prompts.QUESTION_TYPES, min_length=1)
    """Each type's instruction. They are taken in turn."""
    patterns: dict[str, str] = Field(default_factory=dict)
    """Regular expressions that hold a weak writer to a form, by type."""
    prompt: Annotated[str, template("instruction", "scope", "sentence")] = prompts.QUESTION
    """With `grounded`, {sentence} is one that is drawn from the pages' text layer."""
    unanswerable_share: Share = 0
    check_multi_page: bool = False
    """Drop a question from several pages if the writer finds that one of them answers it."""


class Answers(Writing):
    first_keys = "temperature max_tokens attempts text_share text_prompt visual_prompt pattern"

    text_share: Share = 0.5
    text_prompt: Annotated[str, template("trace", "question", required=("trace", "question"))] = (
        prompts.TEXT_ANSWER
    )
    visual_prompt: Annotated[str, template("question", required=("question",))] = prompts.VISUAL_ANSWER
    pattern: str | None = None
    """A regular expression that holds a weak teacher to a form."""


class Examples(Settings):
    first_keys = "think cot_share page_labels"

    think: bool = True
    """False is the no-think variant: the same answers, with no control token and no trace."""
    cot_share: Share = 0.95
    page_labels: bool = True


class Merge(Settings):
    first_keys = "alpha dtype cpt cpt_origin cpt_weight"

    alpha: float = 0.25
    dtype: Literal["base", "bfloat16", "float16", "float32"] = "base"
    cpt: str | None = None
    """A checkpoint from continued pretraining, whose vector is added too."""
    cpt_origin: str | None = None
    """The model that it was trained from, if that is not the student."""
    cpt_weight: float = 0.25


class Evaluation(Settings):
    held_out_share: Annotated[float, Field(gt=0, lt=1)] = 0.2
    max_questions: PositiveInt = 500
    """Documents are held out until they reach the share, or this many questions."""
    max_side: Side = 1024
    max_tokens: PositiveInt = 1024
    cot_max_tokens: PositiveInt = 48 * 1024
    use_judge: bool = True
    """False compares answers by rule."""


class Recipe(Settings):
    suit_machine: bool = True
    """Start from settings that suit this machine and the default model, instead of the paper's."""
    seed: int = 0
    method: Literal["v2", "v1", "distillation", "thinking-teacher"] = "v2"
    """The last two are baselines: a teacher sees the whole document, and no page is scored."""
    grounded: bool = False
    """Keep only questions, evidence and answers whose words stand in the PDF's text layer."""
    max_drop_share: Share = 0.5
    """The run stops when a stage drops more than this share of its questions."""
    documents_at_once: PositiveInt = 32

    model: ModelSpec = ModelSpec()
    """Fills every role that has no table of its own."""
    roles: dict[Role, ModelSpec] = Field(default_factory=dict)
    student: str | None = None

    pages: Pages = Pages()
    questions: Questions = Questions()
    scoring: Scoring = Scoring()
    answers: Answers = Answers()
    examples: Examples = Examples()
    train: Training = Training()
    merge: Merge = Merge()
    evaluation: Evaluation = Evaluation()
    exclude: tuple[Path, ...] = ()
    """PDFs, or folders of them, to leave out by content: those that a benchmark uses."""

    @property
    def scores_pages(self) -> bool:
        return self.method in ("v2", "v1")

    @property
    def page_scoring(self) -> Scoring:
        """The v1 trace keeps every page that passes the threshold."""
        return self.scoring.model_copy(update={"top_k": self.pages.max_pages} if self.method == "v1" else {})

    @property
    def turns(self) -> Turns:
        """Between the student and those of the roles' servers that run on this machine."""
        return Turns(url for role in get_args(Role) for url in self.spec(role).urls)

    def spec(self, role: Role) -> ModelSpec:
        return self.model.with_role(self.roles.get(role))
