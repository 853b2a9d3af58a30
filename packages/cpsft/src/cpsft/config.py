"""What a training run is told. Importing this does not import torch."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    SerializationInfo,
    field_serializer,
    model_validator,
)

from runkit import Settings, load_recipe
from runkit.fingerprints import FOR_FINGERPRINT

Share = Annotated[float, Field(ge=0, le=1)]
Beta = Annotated[float, Field(ge=0, lt=1)]


class Source(Settings):
    first_keys = "path weight"

    path: Path
    """A JSONL file of chat examples."""
    weight: PositiveFloat = 1.0
    """Its part of the mix, relative to the other sources' weights."""


class Mix(Settings):
    """Outside examples, drawn by weight and trained on together with the main data."""

    first_keys = "name examples sources"

    name: str
    examples: PositiveInt
    sources: tuple[Source, ...] = Field(min_length=1)


class Stage(Settings):
    """A run of its own, with a fresh optimizer and schedule, from the weights of the stage before."""

    first_keys = "max_pages pack_tokens context_parallel shard_ranks"

    max_pages: PositiveInt | None = None
    """An example with more images than this waits for a later stage."""
    pack_tokens: PositiveInt | None = None
    context_parallel: PositiveInt | None = None
    shard_ranks: PositiveInt | None = None
    """This and the two above replace the run's settings of the same name."""


class Lora(Settings):
    first_keys = "rank alpha"

    rank: PositiveInt = 16
    alpha: PositiveFloat = 32


class Training(Settings):
    """The `[train]` table. The optimizer, schedule and resolutions default to the long-document paper's."""

    first_keys = (
        "pack_tokens packs_per_step examples_per_step epochs max_steps stages mixes share_prefixes "
        "max_group max_drop_share seed max_side min_side image_size learning_rate schedule warmup decay "
        "betas eps weight_decay clip_norm lora train_tower feature_cache_gb precision "
        "activation_checkpointing ranks context_parallel attention zero shard_ranks workers "
        "checkpoint_minutes checkpoint_steps held_out_steps peak_tflops"
    )

    pack_tokens: PositiveInt | None = None
    """The most tokens in a pack, and so in an example. Default: what the GPUs hold, up to the
    model's context; on a CPU, at most 32,768."""
    packs_per_step: PositiveInt = 2
    """A step holds this many packs' worth of tokens, with a shared prefix counted for every example.

    Without `pack_tokens`, a pack counts as 32,768 tokens at most. A step grows to hold a whole group.
    """
    examples_per_step: PositiveInt | None = None
    """Size steps in examples instead. A step has fewer where no whole group would fill it."""
    epochs: PositiveInt = 1
    max_steps: PositiveInt | None = None
    """End each stage after this many steps; the schedule covers only those."""
    stages: tuple[Stage, ...] = Field(default=(Stage(),), min_length=1)
    mixes: tuple[Mix, ...] = ()
    share_prefixes: bool = True
    """Run the system prompt and pages once for the examples that begin with them."""
    max_group: PositiveInt = 8
    """The most examples that share one prefix in a step."""
    max_drop_share: Share = 0.1
    """Refuse to train if more than this share of the examples would be dropped."""
    seed: int = 0

    max_side: PositiveInt = 1400
    min_side: PositiveInt = 728
    """A group that does not fit has its images' longest side lowered towards this, and is then split."""
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """Resize every image to exactly this width and height instead."""

    learning_rate: PositiveFloat = 5e-6
    schedule: Literal["wsd", "linear", "cosine", "constant"] = "wsd"
    """What follows the linear warm-up."""
    warmup: Share = 0.1
    decay: Share = 0.1
    """The shares of all examples over which the rate rises and, under `wsd`, falls."""
    betas: tuple[Beta, Beta] = (0.9, 0.999)
    eps: PositiveFloat = 1e-9
    weight_decay: NonNegativeFloat = 0.1
    clip_norm: PositiveFloat = 1.0

    lora: Lora | None = None
    """Train adapters on the language model's linear layers. The output still holds full weights."""
    train_tower: bool = False
    """Also train the vision tower and its projector."""
    feature_cache_gb: NonNegativeFloat = 2.0
    """Host memory, per rank, for a frozen tower's features."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """`auto` is bf16 with fp32 master weights on a GPU, and fp32 on a CPU."""
    activation_checkpointing: bool | None = None
    """Default: on with a GPU."""

    ranks: PositiveInt | None = None
    """Processes to start on this machine. Default: one for each GPU. Under torchrun, its count is used."""
    context_parallel: PositiveInt | None = None
    """Ranks that split each pack. Default: the fewest that fit. The rest is data parallelism."""
    attention: Literal["ring", "all-gather", "ring-flash-attn"] = "ring"
    zero: Literal[0, 2, 3] = 0
    """The DeepSpeed ZeRO stage. With 0, every rank holds the whole model and optimizer."""
    shard_ranks: PositiveInt | None = None
    """Ranks that share one sharded copy of the model under ZeRO-3. Default: all of them."""
    workers: PositiveInt = 2
    """Threads that load packs ahead of each rank."""

    checkpoint_minutes: PositiveFloat = 30
    checkpoint_steps: PositiveInt | None = None
    held_out_steps: PositiveInt | None = None
    """Also measure the held-out loss this often, besides at the start and end of a stage."""
    peak_tflops: PositiveFloat | None = None
    """One rank's peak, for MFU. Known for A100, H100, H200 and B200."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.schedule == "wsd" and self.warmup + self.decay > 1:
            raise ValueError("warmup and decay add up to more than the whole run; lower one of them")
        if self.attention == "ring-flash-attn" and self.share_prefixes:
            raise ValueError("ring-flash-attn cannot share prefixes; set share_prefixes = false")
        if self.zero != 3 and (self.shard_ranks or any(stage.shard_ranks for stage in self.stages)):
            raise ValueError("shard_ranks needs zero = 3")
        limits = [stage.max_pages or float("inf") for stage in self.stages]
        if limits != sorted(limits):
            raise ValueError("stages go from short to long; order them by max_pages")
        return self

    @field_serializer("ranks")
    def _ranks_as_first_hashed(self, ranks: int | None, info: SerializationInfo) -> int | None:
        # The default was 1 in release 0.1.0, and the fingerprints of finished runs hold it.
        return (ranks or 1) if info.context == FOR_FINGERPRINT else ranks

    @property
    def mix_files(self) -> list[Path]:
        return [source.path for mix in self.mixes for source in mix.sources]

    def in_stage(self, index: int) -> Self:
        """These settings with one stage's own laid over them."""
        own = self.stages[index].model_dump(exclude={"max_pages"}, exclude_none=True)
        return self.model_copy(update=own)

    def relative_to(self, folder: Path) -> Self:
        """These settings with the mixes' paths read from `folder`, where the recipe lies."""
        values = self.model_dump(exclude_unset=True)
        for mix in values.get("mixes", ()):
            for source in mix["sources"]:
                source["path"] = folder / source["path"].expanduser()
        return self.model_validate(values)


class TrainConfig(Settings):
    """What CONFIG.toml holds."""

    model: str
    """A hub name or a folder."""
    data: Path
    """A JSONL file of chat examples."""
    out: Path
    """The run's folder. The finished model appears in `out / "model"`."""
    held_out: Path | None = None
    """Examples to report the loss of, without training on them."""
    train: Training = Training()


def load_config(path: Path) -> TrainConfig:
    """Read CONFIG.toml. Its relative paths start at its own folder."""
    config, folder = load_recipe(TrainConfig, path), path.parent
    model = folder / Path(config.model).expanduser()
    return TrainConfig(
        model=str(model) if model.is_dir() else config.model,
        data=folder / config.data.expanduser(),
        out=folder / config.out.expanduser(),
        held_out=config.held_out and folder / config.held_out.expanduser(),
        train=config.train.relative_to(folder),
    )


class Grpo(Settings):
    """Settings for `grpo`."""

    first_keys = (
        "epochs max_steps generations prompts_per_step replies_per_pass max_tokens temperature "
        "learning_rate kl_weight max_side image_size lora train_tower checkpoint_steps seed"
    )

    epochs: PositiveInt = 1
    max_steps: PositiveInt | None = None
    generations: int = Field(default=8, ge=2)
    """Replies sampled for each prompt, and ranked against each other."""
    prompts_per_step: PositiveInt = 8
    replies_per_pass: PositiveInt = 1
    """The most replies in one forward and backward pass. It changes memory and speed only."""
    max_tokens: PositiveInt = 2048
    temperature: PositiveFloat = 1.0
    learning_rate: PositiveFloat = 1e-6
    kl_weight: NonNegativeFloat = 0.0
    max_side: PositiveInt = 1400
    image_size: tuple[PositiveInt, PositiveInt] | None = None
    """Resize every image to exactly this width and height."""
    lora: Lora | None = None
    train_tower: bool = False
    checkpoint_steps: PositiveInt = 50
    seed: int = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.lora and self.train_tower:
            raise ValueError("GRPO with lora keeps the tower frozen; leave out one of lora and train_tower")
        return self
