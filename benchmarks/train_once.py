"""One timed training run, in the tool's own environment: `python train_once.py TOOL JOB.json`.

Every tool is timed over its training loop: from asking for the first batch to the end of the last step, with
image loading and any caching inside. Imports, loading the model, indexing the data and saving are outside.
"""

import json
import resource
import sys
import time
from pathlib import Path
from unittest import mock

import torch

GPU = torch.cuda.is_available()
RATE = 5e-6


def rows(job: dict) -> list[dict]:
    data = Path(job["data"])
    examples = [json.loads(line) for line in data.read_text().splitlines()]
    return [row | {"images": [str(data.parent / name) for name in row["images"]]} for row in examples]


def flat(message: dict) -> dict:
    return message | {"content": "".join(part.get("text", "<image>") for part in message["content"])}


def run_cpsft(job: dict) -> tuple[float, int]:
    import cpsft
    from cpsft.loop import StageRun
    from cpsft.records import Checkpoints

    training = cpsft.Training(
        examples_per_step=job["step"],
        pack_tokens=65_536 if GPU else 12_288,  # a CPU gains nothing from packs above the longest group
        train_tower=job["tower"],
        activation_checkpointing=GPU,
        ranks=1,
    )
    config = cpsft.TrainConfig(model=job["model"], data=job["data"], out=job["out"], train=training)
    loop, seconds = StageRun.train, []

    def timed_loop(*arguments: object) -> None:
        started = time.perf_counter()
        loop(*arguments)
        seconds.append(time.perf_counter() - started)

    # As the peers' `save_strategy` does, this leaves out the checkpoint and the model.
    with (
        mock.patch.multiple(StageRun, train=timed_loop, write_model=mock.DEFAULT),
        mock.patch.object(Checkpoints, "save"),
    ):
        cpsft.train(config)
    return seconds[0], cpsft.plan(config).report()["stages"][0]["tokens"]


def run_cpsft_without_onednn(job: dict) -> tuple[float, int]:
    """As on every CPU but AMD's with AVX-512."""
    with mock.patch("cpsft.linear._amd_avx512", return_value=False):
        return run_cpsft(job)


def trainer_settings(job: dict) -> dict:
    """Batches of one waste nothing on padding; neither peer packs images without flash-attn."""
    return {
        "output_dir": job["out"],
        "per_device_train_batch_size": 1,
        "gradient_accumulation_steps": job["step"],
        "num_train_epochs": 1,
        "learning_rate": RATE,
        "optim": "adamw_torch_fused",
        "gradient_checkpointing": GPU,
        "bf16": GPU,
        "use_cpu": not GPU,
        # A CPU trains far slower than one worker loads, so a second would only take a core from training.
        "dataloader_num_workers": 4 if GPU else 1,
        "save_strategy": "no",
        "report_to": "none",
        "include_num_input_tokens_seen": True,
    }


def run_trl(job: dict) -> tuple[float, int]:
    import datasets
    import transformers
    import trl

    dtype = torch.bfloat16 if GPU else torch.float32
    model = transformers.AutoModelForImageTextToText.from_pretrained(job["model"], dtype=dtype)
    model.model.visual.requires_grad_(job["tower"])
    data = datasets.Dataset.from_list(
        [
            {"prompt": r["messages"][:-1], "completion": r["messages"][-1:], "images": r["images"]}
            for r in rows(job)
        ]
    ).cast_column("images", datasets.List(datasets.Image()))
    trainer = trl.SFTTrainer(
        model, trl.SFTConfig(max_length=None, **trainer_settings(job)), train_dataset=data
    )
    # On a GPU, TRL computes logits for the labels only. This makes it do so on a CPU too.
    with mock.patch("trl.trainer.utils._use_triton", return_value=True):
        seconds = trainer.train().metrics["train_runtime"]
    return seconds, trainer.state.num_input_tokens_seen


def run_swift(job: dict) -> tuple[float, int]:
    import swift
    from swift.template.templates.qwen import Qwen3VLTemplate

    # ms-swift assumes the published tokenizer's id.
    Qwen3VLTemplate.image_token_id = json.loads(Path(job["model"], "config.json").read_text())[
        "image_token_id"
    ]
    data = Path(job["out"]).with_suffix(".jsonl")
    lines = ({"messages": list(map(flat, row["messages"])), "images": row["images"]} for row in rows(job))
    data.write_text("".join(json.dumps(line) + "\n" for line in lines))
    arguments = swift.SftArguments(
        model=job["model"],
        model_type="qwen3_vl",
        template="qwen3_vl",
        use_hf=True,
        check_model=False,
        dataset=[str(data)],
        tuner_type="full",
        torch_dtype="bfloat16" if GPU else "float32",
        fp16=False,
        attn_impl="sdpa",
        freeze_vit=not job["tower"],
        freeze_aligner=not job["tower"],
        vit_gradient_checkpointing=GPU and job["tower"],
        use_logits_to_keep=True,
        max_length=262_144,
        **trainer_settings(job),
    )
    last = swift.sft_main(arguments)["log_history"][-1]
    return last["train_runtime"], last["num_input_tokens_seen"]


if __name__ == "__main__":
    job_file = Path(sys.argv[2])
    ours = {"cpsft": run_cpsft, "cpsft without oneDNN": run_cpsft_without_onednn}
    run = (ours | {"trl": run_trl, "ms-swift": run_swift})[sys.argv[1]]
    seconds, tokens = run(json.loads(job_file.read_text()))
    peak = (
        torch.cuda.max_memory_allocated()
        if GPU
        else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    )
    result = {"seconds": round(seconds, 2), "tokens": tokens, "peak_gb": round(peak / 1e9, 2)}
    job_file.with_name("result.json").write_text(json.dumps(result))
