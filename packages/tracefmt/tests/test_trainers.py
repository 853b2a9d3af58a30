"""Examples through real chat templates and TRL."""

from importlib.resources import files

import datasets
import pytest
import transformers
import trl

import tracefmt
from tiny_models import VISION_FAMILIES, tiny_model, tiny_parts


def test_trl_trains_on_the_export_with_its_loss_on_the_reply_alone(example_file, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    tracefmt.export(example_file, tmp_path / "out", "trl")
    rows = datasets.load_dataset(str(tmp_path / "out"), split="train", cache_dir=str(tmp_path / "cache"))
    model = tiny_model("qwen3_vl", tmp_path / "model")
    settings = trl.SFTConfig(
        str(tmp_path / "run"), max_length=None, max_steps=1, use_cpu=True, bf16=False, save_strategy="no"
    )
    trainer = trl.SFTTrainer(str(model), settings, train_dataset=rows)

    for row, example in zip(rows, tracefmt.read_examples(example_file), strict=True):
        batch = trainer.data_collator([row])
        supervised = trainer.processing_class.decode(batch["labels"][batch["labels"] >= 0])
        assert supervised == example.messages[-1].text + "<|im_end|>\n"
        assert len(batch.get("image_grid_thw", ())) == len(example.images)
    assert 0 < trainer.train().training_loss < 10


@pytest.mark.parametrize("family", VISION_FAMILIES)
def test_no_familys_control_token_survives_escaping(family):
    tokenizer = tiny_parts(family)[1].tokenizer
    escaped = tracefmt.escape(" ".join(tokenizer.get_added_vocab()))
    assert not set(tokenizer.encode(escaped, add_special_tokens=False)) & set(tokenizer.added_tokens_decoder)


@pytest.mark.parametrize("name", ["qwen3_vl", "qwen2_5_vl", "smolvlm"])
def test_published_templates_keep_the_trace_and_add_no_empty_one(example_file, name):
    """TRL ships these models' templates."""
    template = (files("trl") / "chat_templates" / f"{name}.jinja").read_text(encoding="utf-8")
    _, traced, plain, _ = tracefmt.read_examples(example_file)
    conversations = [example.to_row()["messages"] for example in (traced, plain)]
    (with_trace, without), _ = transformers.utils.chat_template_utils.render_jinja_template(
        conversations, chat_template=template
    )
    assert traced.messages[-1].text in with_trace
    assert (with_trace.count("<think>"), with_trace.count("<cot>")) == (1, 1)
    assert (without.count("think>"), without.count("<cot>")) == (0, 0)
