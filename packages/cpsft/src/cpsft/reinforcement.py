"""GRPO through TRL, in one process."""

import contextlib
import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel

from cpsft.config import Grpo
from cpsft.export import check_names, export, stored_parameters
from cpsft.families import load_family
from cpsft.families.base import Family
from cpsft.images import Size, load_image, read_size, shrunk
from cpsft.model import adapter_config, load_weights
from cpsft.preprocessing import save_preprocessing
from cpsft.records import Record, Summary, finished
from runkit import (
    Gpu,
    GpuInUse,
    Run,
    UserError,
    atomic_path,
    file_digest,
    find_gpus,
    fingerprint,
    note,
    remove,
    weights_identity,
)

Reward = Callable[..., Sequence[float | None]]

# Not cuDNN's, which builds a plan for each new shape, and so for each token that is decoded.
_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_PROMPT_TOKENS = 2048
"""Room for a prompt and its images, in the estimate of a reply's memory."""


@dataclass(frozen=True)
class Prompt:
    text: str
    images: Sequence[Path] = ()
    """They come before the text."""
    system: str | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the reward functions, which get a list of each under its name, such as `solution`."""


def grpo(
    model: str | Path, prompts: Sequence[Prompt], rewards: Sequence[Reward], settings: Grpo, out: Path
) -> Summary:
    """Train on the model's own replies, ranked by `rewards`, and write the model to `out / "model"`.

    Rewards are called as TRL's `GRPOTrainer` calls them. The same call again resumes.
    """
    if importlib.util.find_spec("trl") is None:
        raise UserError("GRPO needs TRL; install cpsft's grpo extra")
    if not prompts:
        raise UserError("GRPO was given no prompts")
    family, result = load_family(model), out / "model"
    if family.folder.resolve() == result.resolve():
        raise UserError(f"training would replace its own base model {model}; change 'out'")
    content = [
        (each.text, each.system, [*map(file_digest, each.images)], {**each.columns}) for each in prompts
    ]
    names = [getattr(reward, "__name__", type(reward).__name__) for reward in rewards]
    identity = fingerprint(weights_identity(family.folder), content, names, settings)
    with Run(out / "checkpoints"):
        if not (record := finished(result, identity)):
            work = out / "checkpoints" / f"grpo-{identity[:12]}"
            gpu = next(iter(find_gpus()), None)
            # Adapters are trained in fp32 whatever the frozen weights are.
            dtype = torch.bfloat16 if gpu and settings.lora else torch.float32
            policy = load_weights(family, family.folder, dtype)
            stored = stored_parameters(policy)
            check_names(stored, family.folder)
            with contextlib.redirect_stdout(sys.stderr), sdpa_kernel(_ATTENTION):  # TRL prints its figures
                steps = _train(family, policy, prompts, rewards, settings, work, gpu)
            record = Record(
                identity, "none", [step["loss"] for step in steps], [s["grad_norm"] for s in steps]
            )
            with atomic_path(result) as partial:
                export(stored, policy, family.folder, partial)
                sizes = {read_size(str(path)) for prompt in prompts for path in prompt.images}
                save_preprocessing(family, partial, settings, sizes)
                record.write(partial)
            remove(work)
    if not any(record.gradient_norms):
        note("GRPO learned nothing: for every prompt, all replies got the same reward.")
    return Summary(result, len(prompts), record.losses, record.gradient_norms)


def prompts_at_once(policy: Any, settings: Grpo, step_prompts: int, gpu: Gpu) -> int:
    """The most prompts, of those that divide a step, whose replies can be generated together on `gpu`."""
    text, width = policy.config.get_text_config(), policy.dtype.itemsize
    head = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    token_bytes = 2 * text.num_hidden_layers * text.num_key_value_heads * head * width
    # Twice the keys and values, for the prefill's activations and the allocator.
    prompt_bytes = 2 * settings.generations * (_PROMPT_TOKENS + settings.max_tokens) * token_bytes
    # Trained in full, each weight also has a gradient and Adam's two moments.
    model_bytes = policy.num_parameters() * width * (1 if settings.lora else 4)
    if gpu.free < model_bytes:
        sizes = f"GRPO needs over {model_bytes / 1e9:.0f} GB, and the GPU has"
        if gpu.total < model_bytes:
            raise UserError(f"{sizes} {gpu.total / 1e9:.0f}; set lora, or use a smaller model")
        raise GpuInUse(f"{sizes} {gpu.free / 1e9:.0f} free; stop the server or job that holds the rest")
    fitting = min(step_prompts, (gpu.free - model_bytes) // prompt_bytes)
    return max((count for count in range(1, fitting + 1) if step_prompts % count == 0), default=1)


def _train(
    family: Family,
    policy: Any,
    prompts: Sequence[Prompt],
    rewards: Sequence[Reward],
    settings: Grpo,
    work: Path,
    gpu: Gpu | None,
) -> list[dict[str, float]]:
    import trl

    step_prompts = min(settings.prompts_per_step, len(prompts))
    at_once = prompts_at_once(policy, settings, step_prompts, gpu) if gpu else step_prompts
    replies, generated = step_prompts * settings.generations, at_once * settings.generations
    per_pass = max(size for size in range(1, settings.replies_per_pass + 1) if generated % size == 0)
    arguments = trl.GRPOConfig(
        output_dir=str(work),
        num_train_epochs=settings.epochs,
        max_steps=settings.max_steps or -1,
        num_generations=settings.generations,
        per_device_train_batch_size=per_pass,
        gradient_accumulation_steps=replies // per_pass,
        steps_per_generation=generated // per_pass,
        max_completion_length=settings.max_tokens,
        temperature=settings.temperature,
        learning_rate=settings.learning_rate,
        beta=settings.kl_weight,
        seed=settings.seed,
        bf16=bool(gpu),
        use_cpu=not gpu,
        gradient_checkpointing=bool(gpu),
        logging_steps=1,
        save_steps=settings.checkpoint_steps,
        save_total_limit=2,
        report_to="none",
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)  # TRL refuses the DataParallel that several GPUs would get
    transformers.set_seed(settings.seed)
    lora = settings.lora and adapter_config(policy, family.decoder_of(policy), settings.lora)
    for part in family.tower_of(policy):
        part.requires_grad_(settings.train_tower)
    trainer = trl.GRPOTrainer(
        policy,
        list(rewards),
        arguments,
        _dataset(family, prompts, settings),
        processing_class=family.processor,
        peft_config=lora,
    )
    # The state file is written last, so a checkpoint that has one is whole.
    saved = [path.parent for path in work.glob("checkpoint-*/trainer_state.json")]
    latest = max(saved, key=lambda path: int(path.name.partition("-")[2]), default=None)
    trainer.train(resume_from_checkpoint=latest and str(latest))
    return [entry for entry in trainer.state.log_history if "loss" in entry]


def _dataset(family: Family, prompts: Sequence[Prompt], settings: Grpo) -> Any:
    import datasets

    paths = {str(path) for prompt in prompts for path in prompt.images}
    sizes: dict[str, Size] = {
        path: settings.image_size or shrunk(read_size(path), settings.max_side) for path in paths
    }
    if sizes and not family.tower:
        raise UserError(f"the prompts have images, but the model in {family.folder} reads only text")
    if sizes:
        # TRL calls the processor without options, so they become its settings.
        options = family.image_options(family.canvas(max(map(max, sizes.values()))))
        images = family.processor.image_processor
        family.processor.image_processor = type(images).from_dict(images.to_dict() | options)

    def row(prompt: Prompt) -> dict[str, Any]:
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        shown = {"images": list(map(str, prompt.images))} if sizes else {}
        return {**prompt.columns, **shown, "prompt": [*system, {"role": "user", "content": prompt.text}]}

    def loaded(batch: dict[str, Any]) -> dict[str, Any]:
        return batch | {
            "images": [[load_image(path, sizes[path]) for path in row] for row in batch["images"]]
        }

    rows = datasets.Dataset.from_list([row(prompt) for prompt in prompts])
    return rows.with_transform(loaded) if sizes else rows
