"""Tiny models with random weights, a byte-level tokenizer, a processor and a chat template. No network.

    folder = tiny_model("qwen3_vl", tmp_path / "model")

`text` and `vision` override entries of the two configs, which is how benchmarks make larger ones.
"""

import os

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

# Saving a model imports DeepSpeed, which would otherwise write a warning to standard output.
os.environ.setdefault("DS_ACCELERATOR", "cuda" if torch.cuda.is_available() else "cpu")

VISION_FAMILIES = ("idefics3", "qwen3_vl", "qwen2_5_vl", "mistral3", "internvl")
FAMILIES = (*VISION_FAMILIES, "text")

_CHATML = ("<|im_start|>", "<|im_end|>")
_QWEN_IMAGE = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")
_TOWER = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}


def tiny_model(family, folder, *, seed=0, dtype=torch.float32, text=None, vision=None):
    """Save a model of `family` with its processor in `folder`, and return the folder."""
    config, processor = tiny_parts(family, text=text, vision=vision)
    auto = hf.AutoModelForCausalLM if family == "text" else hf.AutoModelForImageTextToText
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = auto.from_config(config, dtype=dtype)
    tokenizer = getattr(processor, "tokenizer", processor)
    model.generation_config.eos_token_id = tokenizer.eos_token_id
    model.generation_config.pad_token_id = tokenizer.pad_token_id
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def tiny_parts(family, *, text=None, vision=None):
    """The config and the processor (for `text`, the tokenizer), without weights."""
    return _BUILDERS[family](text or {}, vision or {})


def _tokenizer(eos, specials, **named):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<|pad|>", eos, *specials])
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=eos, pad_token="<|pad|>", extra_special_tokens=named or None
    )


def _template(opening, closing, image, reply):
    return (
        "{% for message in messages %}" + opening + "{% if message.content is string %}{{ message.content }}"
        "{% else %}{% for part in message.content %}{% if part.type == 'text' %}{{ part.text }}"
        "{% else %}{{ '" + image + "' }}{% endif %}{% endfor %}{% endif %}" + closing + "{% endfor %}"
        "{% if add_generation_prompt %}{{ '" + reply + "' }}{% endif %}"
    )


def _chatml(image=""):
    opening = "{{ '<|im_start|>' + message.role + '\\n' }}"
    return _template(opening, "{{ '<|im_end|>\\n' }}", image, "<|im_start|>assistant\\n")


def _decoder(tokenizer, overrides):
    return {
        "vocab_size": len(tokenizer),
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 32768,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    } | overrides


def _text(text, vision):
    tokenizer = _tokenizer("<|im_end|>", _CHATML)
    tokenizer.chat_template = _chatml()
    return hf.AutoConfig.for_model(**{"model_type": "qwen3"} | _decoder(tokenizer, text)), tokenizer


def _qwen(config_class, processor_class, video_class, patch, text, tower):
    tokenizer = _tokenizer("<|im_end|>", [*_CHATML, *_QWEN_IMAGE, "<|video_pad|>"])
    decoder = _decoder(tokenizer, text)
    eighth = decoder["head_dim"] // 8
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2 * eighth, eighth, eighth]}
    start, image, end = tokenizer.convert_tokens_to_ids(list(_QWEN_IMAGE))
    config = config_class(
        text_config={"rope_parameters": rope} | decoder,
        vision_config={"depth": 2, "hidden_size": 32, "intermediate_size": 48, "num_heads": 2}
        | {"patch_size": patch, "out_hidden_size": decoder["hidden_size"]}
        | tower,
        vision_start_token_id=start,
        image_token_id=image,
        vision_end_token_id=end,
        video_token_id=tokenizer.convert_tokens_to_ids("<|video_pad|>"),
        tie_word_embeddings=decoder.get("tie_word_embeddings", False),
    )
    size = {"shortest_edge": (2 * patch) ** 2, "longest_edge": 2048**2}
    return config, processor_class(
        image_processor=hf.Qwen2VLImageProcessor(patch_size=patch, size=size),
        tokenizer=tokenizer,
        video_processor=video_class(),
        chat_template=_chatml("".join(_QWEN_IMAGE)),
    )


def _qwen3_vl(text, vision):
    tower = {"num_position_embeddings": 64, "deepstack_visual_indexes": [0, 1]} | vision
    return _qwen(hf.Qwen3VLConfig, hf.Qwen3VLProcessor, hf.Qwen3VLVideoProcessor, 16, text, tower)


def _qwen2_5_vl(text, vision):
    tower = {"window_size": 56, "fullatt_block_indexes": [1]} | vision
    return _qwen(hf.Qwen2_5_VLConfig, hf.Qwen2_5_VLProcessor, hf.Qwen2VLVideoProcessor, 14, text, tower)


def _idefics3(text, vision):
    grid = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
    specials = ["<|im_start|>", "<fake_token_around_image>", "<image>", "<global-img>", *grid]
    tokenizer = _tokenizer("<end_of_utterance>", specials)
    config = hf.Idefics3Config(
        text_config={"model_type": "llama"} | _decoder(tokenizer, text),
        vision_config=_TOWER | {"image_size": 64, "patch_size": 16} | vision,
        scale_factor=2,
        image_token_id=tokenizer.convert_tokens_to_ids("<image>"),
        pad_token_id=tokenizer.pad_token_id,
    )
    turns = _template(
        "{{ message.role | capitalize + ': ' }}", "{{ '<end_of_utterance>\\n' }}", "<image>", "Assistant:"
    )
    images = hf.Idefics3ImageProcessor(size={"longest_edge": 256}, max_image_size={"longest_edge": 64})
    return config, hf.Idefics3Processor(
        images, tokenizer, image_seq_len=4, chat_template="<|im_start|>" + turns
    )


def _mistral3(text, vision):
    specials = ["<s>", "[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
    tokenizer = _tokenizer("</s>", [*specials, "[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    config = hf.Mistral3Config(
        text_config={"model_type": "mistral", "sliding_window": None} | _decoder(tokenizer, text),
        vision_config={"model_type": "pixtral", "image_size": 1540, "patch_size": 14} | _TOWER | vision,
        image_token_index=tokenizer.convert_tokens_to_ids("[IMG]"),
    )
    turns = _template(
        "{{ {'system': '[SYSTEM_PROMPT]', 'user': '[INST]', 'assistant': ''}[message.role] }}",
        "{{ {'system': '[/SYSTEM_PROMPT]', 'user': '[/INST]', 'assistant': '</s>'}[message.role] }}",
        "[IMG]",
        "",
    )
    images = hf.PixtralImageProcessor(size={"longest_edge": 1540}, patch_size=14)
    return config, hf.PixtralProcessor(
        images, tokenizer, patch_size=14, spatial_merge_size=2, chat_template="<s>" + turns
    )


def _internvl(text, vision):
    named = {
        "start_image_token": "<img>",
        "end_image_token": "</img>",
        "context_image_token": "<IMG_CONTEXT>",
        "video_token": "<video>",
    }
    tokenizer = _tokenizer("<|im_end|>", [*_CHATML, *named.values()], **named)
    config = hf.InternVLConfig(
        text_config={"model_type": "qwen2"} | _decoder(tokenizer, text),
        vision_config=_TOWER | {"image_size": 56, "patch_size": 14} | vision,
        image_token_id=tokenizer.context_image_token_id,
        image_seq_length=4,
    )
    return config, hf.InternVLProcessor(
        hf.GotOcr2ImageProcessor(size={"height": 56, "width": 56}, max_patches=4),
        tokenizer,
        hf.InternVLVideoProcessor(),
        image_seq_length=4,
        chat_template=_chatml("<IMG_CONTEXT>\\n"),
    )


_BUILDERS = {
    "idefics3": _idefics3,
    "qwen3_vl": _qwen3_vl,
    "qwen2_5_vl": _qwen2_5_vl,
    "mistral3": _mistral3,
    "internvl": _internvl,
    "text": _text,
}
