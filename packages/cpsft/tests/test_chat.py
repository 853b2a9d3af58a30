"""Tokens and labels, held to transformers' own processors and to published chat templates."""

import importlib.resources

import pytest
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import tracefmt
from cpsft.chat import Chat
from cpsft.families import load_family
from runkit import Dropped, UserError
from tiny_models import VISION_FAMILIES, tiny_parts

TRACE = "<think>Page 2: a table</think>\n42"
REFORMATTED = "\n<think>\nPage 2: a table\n</think>\n\n42"


def published(name):
    """TRL ships the templates as their models publish them."""
    return (importlib.resources.files("trl") / "chat_templates" / f"{name}.jinja").read_text()


def chat_for(folder, template=None):
    family = load_family(folder)
    family.processor.chat_template = template or family.processor.chat_template
    return family, Chat(family)


def example(*turns, pages=0, system="Read <cot>"):
    parts = [
        part
        for page in range(pages)
        for part in ({"type": "text", "text": f"Page {page}:"}, {"type": "image"})
    ]
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    messages[0]["content"] = [*parts, {"type": "text", "text": turns[0]}]
    return tracefmt.Example(
        id="1", messages=[{"role": "system", "content": system}, *messages], images=["p"] * pages
    )


def learned(family, tokenized):
    return [family.tokenizer.decode(tokenized.tokens[start:end]) for start, end in tokenized.spans]


def assert_as_published(family, chat, reply, pages):
    chosen = example("What is it?", TRACE, pages=pages)
    messages = chosen.to_row()["messages"]
    if not pages:
        messages = [{"role": message.role, "content": message.text} for message in chosen.messages]
    text = family.processor.apply_chat_template(messages, tokenize=False)
    tokenized = chat.tokenize(chosen)
    assert tokenized.tokens == family.tokenizer.encode(text, add_special_tokens=False)
    assert learned(family, tokenized) == [reply]


@pytest.mark.parametrize(
    ("name", "template", "reply"),
    [
        ("qwen3_vl", "qwen3_vl", f"{TRACE}<|im_end|>"),
        ("qwen2_5_vl", "qwen2_5_vl", f"{TRACE}<|im_end|>"),
        ("idefics3", "idefics3", f" {TRACE}<end_of_utterance>"),
        ("idefics3", "smolvlm", f" {TRACE}<end_of_utterance>"),
        ("mistral3", "mistral_medium_3_5", f"{TRACE}</s>"),
        ("text", "qwen2_5", f"{TRACE}<|im_end|>"),
        ("text", "smollm2", f"{TRACE}<|im_end|>"),
        ("text", "qwen3", f"{REFORMATTED[1:]}<|im_end|>"),
        ("text", "qwen3_thinking_2507", f"{REFORMATTED[9:]}<|im_end|>"),
    ],
)
def test_published_templates_teach_the_reply_and_its_stop_token(models, name, template, reply):
    for pages in (0,) if name == "text" else (1, 30):
        assert_as_published(*chat_for(models(name), published(template)), reply, pages)


def test_vllms_template_for_mistral_small_without_its_tool_calls(models, shared_data):
    path = shared_data / "chat-templates" / "mistral-small-3.1.jinja"
    if not path.exists():
        pytest.skip(f"{path.name} is not under TRACEMILL_DATA")
    assert_as_published(*chat_for(models("mistral3"), path.read_text()), f"{TRACE}</s>", 30)


@pytest.mark.parametrize("written", ["{{ part.text | trim }}", "{{ loop.index }}{{ part.text }}"])
def test_a_template_that_treats_parts_one_by_one_gets_them_one_by_one(models, written):
    template = load_family(models("qwen3_vl")).processor.chat_template.replace("{{ part.text }}", written)
    family, chat = chat_for(models("qwen3_vl"), template)
    chosen = example("Why?", "So.", pages=9)
    chosen.messages[1].content[6] = tracefmt.Part(type="text", text=" padded ")
    text = family.processor.apply_chat_template(chosen.to_row()["messages"], tokenize=False)
    assert family.tokenizer.decode(chat.tokenize(chosen).tokens) == text


def test_a_template_that_strips_the_trace_is_refused(models):
    stripping = "{{ message.content.split('</think>')[-1] }}"
    template = load_family(models("text")).processor.chat_template.replace("{{ message.content }}", stripping)
    family, chat = chat_for(models("text"), template)
    assert learned(family, chat.tokenize(example("Why?", "So."))) == ["So.<|im_end|>"]
    with pytest.raises(UserError, match="strips the trace"):
        chat.tokenize(example("Why?", TRACE))


@pytest.mark.parametrize("template", ["qwen3", "qwen3_thinking_2507"])
def test_earlier_turns_are_learned_unless_the_template_strips_their_trace(models, template):
    family, chat = chat_for(models("text"), published(template))
    assert learned(family, chat.tokenize(example("A?", "One.", "B?", TRACE)))[0] == "One.<|im_end|>"
    with pytest.raises(Dropped, match="earlier trace"):
        chat.tokenize(example("A?", TRACE, "B?", TRACE))


def test_an_empty_reply_is_dropped(models):
    with pytest.raises(Dropped, match="empty reply"):
        chat_for(models("text"))[1].tokenize(example("Why?", " "))


@pytest.fixture(scope="module")
def qwen(models):
    return chat_for(models("qwen3_vl"))


PIECES = ["<|im_end|>", "<|image_pad|>", "<|im_start|>", "<", "|", "é", "√", "漢", "🙂", " ", "\n", "a"]
texts = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join).filter(str.strip)


@given(question=texts, answer=texts, pages=st.integers(0, 4))
def test_control_tokens_in_a_message_stay_text(qwen, question, answer, pages):
    family, chat = qwen
    tokenized = chat.tokenize(example(question, answer, pages=pages))
    assert learned(family, tokenized) == [f"{answer}<|im_end|>"]
    assert tokenized.tokens.count(family.tokenizer.eos_token_id) == 3
    assert tokenized.tokens.count(family.image_id) == pages


@pytest.fixture(scope="module", params=VISION_FAMILIES)
def family(request, models):
    return load_family(models(request.param))


@settings(max_examples=60)
@given(size=st.tuples(st.integers(8, 400), st.integers(8, 400)), other_side=st.integers(1, 400))
def test_an_images_tokens_follow_from_its_size(family, size, other_side):
    canvas = family.canvas(max(*size, other_side))
    options = family.image_options(canvas)
    real = family.processor(images=[Image.new("RGB", size)], text=family.image_token, **options)
    assert family.image_tokens(family.grid(size, canvas)).tolist() == list(real["input_ids"][0])


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (transformers.MistralConfig(sliding_window=4096), "sliding-window attention"),
        (transformers.Gemma3Config(), "sliding-window attention"),
        (transformers.Qwen3NextConfig(), "linear attention"),
        (transformers.GraniteConfig(), "not supported"),
        (tiny_parts("text", text={"attention_dropout": 0.1})[0], "attention dropout"),
    ],
)
def test_a_model_that_cannot_be_exact_is_refused_by_name(tmp_path, config, message):
    config.save_pretrained(tmp_path)
    with pytest.raises(UserError, match=rf"\({config.model_type}\) cannot be trained exactly: .*{message}"):
        load_family(tmp_path)
