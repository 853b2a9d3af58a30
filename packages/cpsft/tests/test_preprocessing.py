"""A trained model's folder, loaded by plain transformers, prepares inputs as training did."""

import json

import pytest
import transformers
from PIL import Image
from tokenizers import Regex, pre_tokenizers

import cpsft
import tracefmt
from cpsft.families import load_family
from tiny_models import VISION_FAMILIES, tiny_model
from training_checks import noise_image


def train(model, folder, user, **settings):
    """The trained model, and the tokens that its one example had in training."""
    tracefmt.write_examples(
        folder / "e.jsonl", [tracefmt.make_example("e", system=None, user=user, answer="So.")]
    )
    config = cpsft.TrainConfig(
        model=str(model), data=folder / "e.jsonl", out=folder / "run", train=cpsft.Training(**settings)
    )
    return cpsft.train(config).model, cpsft.plan(config).report()["stages"][0]["tokens"]


@pytest.mark.parametrize("family", VISION_FAMILIES)
@pytest.mark.parametrize("size", [(48, 62), (425, 550)], ids=["small", "shrunk"])
def test_the_saved_processor_makes_the_tokens_of_training(family, size, models, tmp_path):
    page = noise_image(tmp_path / "page.png", size)
    model, tokens = train(models(family), tmp_path, [page, "Why?"], max_side=128)
    processor = transformers.AutoProcessor.from_pretrained(model)
    messages = [
        {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": "Why?"}]},
        {"role": "assistant", "content": "So."},
    ]
    text = processor.apply_chat_template(messages, tokenize=False)
    made = processor(text=[text], images=[[Image.open(tmp_path / page)]], add_special_tokens=False)
    assert len(made["input_ids"][0]) == tokens
    assert processor.image_processor.as_trained


def test_the_saved_context_holds_the_longest_example(tmp_path):
    base = tiny_model("mistral3", tmp_path / "base", text={"max_position_embeddings": 64})
    model, tokens = train(base, tmp_path, ["Why? " * 20], pack_tokens=256)
    assert transformers.AutoConfig.from_pretrained(model).text_config.max_position_embeddings == tokens > 64


def test_mistrals_tokenizer_is_mended_in_training_and_in_the_saved_model(tmp_path):
    base = tiny_model("mistral3", tmp_path / "base")
    # transformers takes a large vocabulary under an old config for one of Mistral's published ones.
    tokenizer, config = (json.loads((base / name).read_text()) for name in ("tokenizer.json", "config.json"))
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary |= {f"unused{number}": number for number in range(len(vocabulary), 100_001)}
    steps = [
        pre_tokenizers.Split(Regex(r"\S+"), "isolated"),
        pre_tokenizers.ByteLevel(False, use_regex=False),
    ]
    tokenizer["pre_tokenizer"] = json.loads(pre_tokenizers.Sequence(steps).__getstate__())
    (base / "tokenizer.json").write_text(json.dumps(tokenizer))
    (base / "config.json").write_text(json.dumps(config | {"transformers_version": "4.50.0"}))

    def words(tokenizer):
        return [word for word, _ in tokenizer.backend_tokenizer.pre_tokenizer.pre_tokenize_str("iPhone15")]

    assert words(transformers.AutoTokenizer.from_pretrained(base)) == ["iPhone15"]
    model, _ = train(base, tmp_path, ["Why?"])
    for tokenizer in (load_family(base).tokenizer, transformers.AutoTokenizer.from_pretrained(model)):
        assert words(tokenizer) == ["i", "Phone", "1", "5"]
