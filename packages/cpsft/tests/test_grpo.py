import pytest
import torch
from safetensors.torch import load_file

from cpsft import Grpo, Lora, Prompt, grpo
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
