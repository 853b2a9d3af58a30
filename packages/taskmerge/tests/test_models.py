"""Merged folders against transformers and peft themselves."""

import json

import peft
import pytest
import torch
import transformers as hf
from PIL import Image

from taskmerge import adapter
from tiny_models import VISION_FAMILIES, tiny_model

TOKENS = torch.tensor([[5, 9, 2, 77, 31]])


def load(folder, auto=hf.AutoModelForCausalLM):
    model, problems = auto.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values())
    return model


def disturb(model):
    torch.manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter += 0.02 * torch.randn_like(parameter)
    return model


def prompt(folder):
    parts = [
        {"type": "image", "image": Image.new("RGB", (64, 64), "red")},
        {"type": "text", "text": "Colour?"},
    ]
    processor = hf.AutoProcessor.from_pretrained(folder)
    options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
    return processor, processor.apply_chat_template([{"role": "user", "content": parts}], **options)


def assert_same_weights(model, expected, tolerance=0.0):
    torch.testing.assert_close(model.state_dict(), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("family", VISION_FAMILIES)
def test_each_family_merges_across_name_formats_then_generates(bench, family):
    base = tiny_model(family, bench.folder / "base", dtype=torch.bfloat16)
    model = load(base, hf.AutoModelForImageTextToText)
    before = {name: values.clone() for name, values in model.state_dict().items()}
    disturb(model.float()).save_pretrained(
        bench.folder / "tuned", save_original_format=False, max_shard_size="200KB"
    )
    report = bench.merge(base, bench.folder / "tuned")
    assert bool(report.tensors.renamed) == (family not in ("idefics3", "qwen3_vl"))

    merged = load(bench.out, hf.AutoModelForImageTextToText)
    assert_same_weights(merged, bench.formula(before, model.state_dict()))
    inputs = prompt(bench.out)[1].to(torch.bfloat16)
    output = merged.generate(**inputs, max_new_tokens=3, min_new_tokens=3)
    assert output.shape[1] == inputs["input_ids"].shape[1] + 3


def test_a_resized_model_loads_with_its_new_token(bench):
    base, tuned = tiny_model("text", bench.folder / "base"), bench.folder / "tuned"
    model, tokenizer = load(base), hf.AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<cot>"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    disturb(model).save_pretrained(tuned)
    tokenizer.save_pretrained(tuned)
    bench.merge(base, tuned, keep_new_rows=True)
    (token,) = hf.AutoTokenizer.from_pretrained(bench.out).encode("<cot>")
    assert torch.equal(load(bench.out).lm_head.weight[token], model.lm_head.weight[token])


def train_lora(bench, base, auto=hf.AutoModelForCausalLM, **settings):
    config = peft.LoraConfig(**{"r": 4, "lora_alpha": 12, "target_modules": "all-linear"} | settings)
    model = disturb(peft.get_peft_model(load(base, auto), config)).eval()
    model.save_pretrained(bench.folder / "adapter")
    return model, bench.folder / "adapter"


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_rslora": True, "rank_pattern": {"q_proj": 2}, "alpha_pattern": {r"layers\.1\..*v_proj": 5}},
        {"use_dora": True},
        {"target_modules": ["embed_tokens", "lm_head"]},
        {"modules_to_save": ["lm_head", "norm"], "target_modules": ["q_proj"], "bias": "all"},
    ],
)
def test_an_adapter_matches_pefts_own_merge(bench, monkeypatch, settings):
    for module in ("adapter", "tensors", "stream"):  # blocks that end inside a row
        monkeypatch.setattr(f"taskmerge.{module}.BLOCK", 1000)
    base = tiny_model("text", bench.folder / "base", text={"attention_bias": True})
    model, folder = train_lora(bench, base, **settings)
    bench.merge(base, folder, alpha=[1, 0.25])
    expected = model.merge_and_unload().state_dict()
    assert_same_weights(load(bench.out / "alpha-1"), expected, 1e-7)
    assert_same_weights(
        load(bench.out / "alpha-0.25"), bench.formula(load(base).state_dict(), expected), 1e-7
    )


def test_an_adapter_finds_a_vision_model_under_its_stored_names(bench):
    base = tiny_model("mistral3", bench.folder / "base")
    targets = ["q_proj", "linear_1", "patch_conv"]
    model, folder = train_lora(bench, base, hf.AutoModelForImageTextToText, target_modules=targets)
    bench.merge(base, folder, alpha=1)
    merged = load(bench.out, hf.AutoModelForImageTextToText)
    assert_same_weights(merged, model.merge_and_unload().state_dict(), 1e-7)


def test_an_adapter_on_transposed_layers(bench):
    base = bench.folder / "base"
    hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=8, n_layer=1, n_head=2, vocab_size=99)).save_pretrained(base)
    model, folder = train_lora(bench, base, target_modules=["c_attn", "c_proj"], fan_in_fan_out=True)
    bench.merge(base, folder, alpha=1)
    assert_same_weights(load(bench.out), model.merge_and_unload().state_dict(), 1e-7)


@pytest.mark.parametrize(
    "settings",
    [
        {"target_modules": ["lm_head"]},
        {"target_modules": ["embed_tokens"]},
        {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
        {"modules_to_save": ["embed_tokens"]},
        {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    ],
)
def test_an_adapter_on_a_tied_matrix_gives_the_logits_that_were_trained(bench, settings):
    base = tiny_model("text", bench.folder / "base", text={"tie_word_embeddings": True})
    model, folder = train_lora(bench, base, **settings)
    bench.merge(base, folder, alpha=1)
    torch.testing.assert_close(load(bench.out)(TOKENS).logits, model(TOKENS).logits)


def test_adapters_that_cannot_be_merged_are_refused(bench):
    base = tiny_model("text", bench.folder / "base")
    _, folder = train_lora(bench, base)
    bench.refuses(folder, base, "is an adapter, not a full model")
    narrow = tiny_model("text", bench.folder / "narrow", text={"hidden_size": 32})
    bench.refuses(narrow, folder, "the LoRA of .* has shape")
    shallow = tiny_model("text", bench.folder / "shallow", text={"num_hidden_layers": 1})
    bench.refuses(shallow, folder, "changes 'model.layers.1.*does not have")
    path = folder / adapter.ADAPTER_CONFIG
    config = json.loads(path.read_text())
    for key, value in {
        "init_lora_weights": "pissa",
        "peft_type": "IA3",
        "lora_bias": True,
        "alora_invocation_tokens": [1],
    }.items():
        path.write_text(json.dumps(config | {key: value}))
        bench.refuses(base, folder, f"{key} = .* is not plain LoRA")


@pytest.mark.slow
def test_smollm2_merges_with_its_instruct_model(bench):
    base, tuned = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
    bench.merge(base, tuned, alpha=0.75)
    merged, tokenizer = load(bench.out), hf.AutoTokenizer.from_pretrained(bench.out)
    assert_same_weights(merged, bench.formula(load(base).state_dict(), load(tuned).state_dict(), 0.75))
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    assert "Paris" in tokenizer.decode(merged.float().generate(**inputs, max_new_tokens=12)[0])


@pytest.mark.slow
def test_a_trained_smolvlm_merges_with_its_base(bench):
    base, tuned = "HuggingFaceTB/SmolVLM-256M-Instruct", bench.folder / "tuned"
    model = load(base, hf.AutoModelForImageTextToText)
    before = {name: values.clone() for name, values in model.state_dict().items()}
    optimizer = torch.optim.AdamW(model.float().parameters(), lr=1e-4)
    model(input_ids=TOKENS, labels=TOKENS).loss.backward()
    optimizer.step()
    model.save_pretrained(tuned)
    hf.AutoProcessor.from_pretrained(base, size={"longest_edge": 512}).save_pretrained(tuned)
    bench.merge(base, tuned)

    merged = load(bench.out, hf.AutoModelForImageTextToText)
    assert_same_weights(merged, bench.formula(before, model.state_dict()))
    processor, inputs = prompt(bench.out)
    assert processor.image_processor.size["longest_edge"] == 512
    reply = merged.float().generate(**inputs, max_new_tokens=12)[0, inputs["input_ids"].shape[1] :]
    assert "red" in processor.decode(reply).lower()
