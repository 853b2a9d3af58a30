import pytest
import torch
import transformers
from safetensors.torch import load_file

import runkit
from cpsft import Grpo, Lora, Prompt, grpo, reinforcement
from tiny_models import FAMILIES
from training_checks import noise_image

SETTINGS = {"generations": 4, "max_tokens": 6, "learning_rate": 1e-2, "image_size": (56, 56)}


def variety(completions, solution, **_):
    assert set(solution) <= {"4", "9"}
    return [float(sum(map(ord, completion[0]["content"]))) for completion in completions]


@pytest.mark.parametrize(("family", "lora"), [*((family, None) for family in FAMILIES), ("qwen3_vl", Lora())])
def test_grpo_changes_the_language_model_and_nothing_else(models, tmp_path, family, lora):
    images = [] if family == "text" else [tmp_path / noise_image(tmp_path / "diagram.png", (90, 70))]
    prompts = [Prompt(f"{n} squared?", images, "Think.", {"solution": str(n * n)}) for n in (2, 3)]
    settings = Grpo(**SETTINGS, lora=lora)
    summary = grpo(models(family), prompts, [variety], settings, tmp_path / "run")

    before, after = (load_file(folder / "model.safetensors") for folder in (models(family), summary.model))
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert after.keys() == before.keys()
    assert any("q_proj" in name for name in changed)
    assert not any("vis" in name for name in changed)
    assert summary.steps == 1
    assert summary.gradient_norms[0] > 0

    written = (summary.model / "model.safetensors").stat().st_mtime_ns
    assert grpo(models(family), prompts, [variety], settings, tmp_path / "run") == summary
    assert (summary.model / "model.safetensors").stat().st_mtime_ns == written


def test_replies_are_generated_in_batches_that_fit_the_gpu():
    config = transformers.Qwen3Config(
        num_hidden_layers=36, num_key_value_heads=8, intermediate_size=12288
    )  # 8B
    with torch.device("meta"):
        policy = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)

    def at_once(free, total, lora):
        gpu = runkit.Gpu("test", (9, 0), total * 10**9, free * 10**9)
        return reinforcement.prompts_at_once(policy, Grpo(lora=lora), 8, gpu)

    assert [at_once(size, size, Lora()) for size in (24, 40, 80, 141)] == [1, 2, 4, 8]
    with pytest.raises(runkit.GpuInUse, match="8 free; stop the server"):
        at_once(8, 80, Lora())
    with pytest.raises(runkit.UserError, match="set lora"):
        at_once(40, 40, None)


def test_on_a_gpu_frozen_weights_are_bf16_and_decoding_is_in_batches_without_cudnn(
    models, tmp_path, monkeypatch
):
    """The GPU is too small for more than one prompt's replies. The work itself is done on the CPU."""
    import trl

    calls, generate = [], transformers.Qwen3ForCausalLM.generate

    def recording(model, **inputs):
        adapters = {weight.dtype for weight in model.parameters() if weight.requires_grad}
        calls.append(
            (model.dtype, *adapters, len(inputs["input_ids"]), torch.backends.cuda.cudnn_sdp_enabled())
        )
        return generate(model, **inputs)

    monkeypatch.setattr(transformers.Qwen3ForCausalLM, "generate", recording)
    monkeypatch.setattr(reinforcement, "find_gpus", lambda: [runkit.Gpu("test", (9, 0), 10**6, 10**6)])
    monkeypatch.setattr(
        trl, "GRPOConfig", lambda make=trl.GRPOConfig, **given: make(**given | {"use_cpu": True})
    )
    prompts = [Prompt(f"{n} squared?", columns={"solution": str(n * n)}) for n in (2, 3)]
    summary = grpo(models("text"), prompts, [variety], Grpo(**SETTINGS, lora=Lora()), tmp_path / "run")
    assert calls == [(torch.bfloat16, torch.float32, 4, False)] * 2
    assert summary.steps == 1
    assert summary.gradient_norms[0] > 0
