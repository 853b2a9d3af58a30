"""The in-process engine, held to transformers' own `generate`."""

import asyncio
import io
import json
import random
import re

import pytest
import torch
import transformers
from PIL import Image as Pillow

import vlmcall
from tiny_models import FAMILIES, tiny_model
from vlmcall import Image, Models, ModelSpec, Request, Sampling, assistant, system, user
from vlmcall import images as reading
from vlmcall.checkpoint import Checkpoint
from vlmcall.local import batch, kernels, loading, prefill, prompts, scheduler, vision

# Large weights make each token depend on its whole context, so that a wrong position or mask shows.
SENSITIVE = {"initializer_range": 0.3}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    return {family: tiny_model(family, root / family, text=SENSITIVE) for family in FAMILIES}


def picture(seed, size=(96, 64)):
    encoded = io.BytesIO()
    noise = Pillow.frombytes("RGB", (6, 4), random.Random(seed).randbytes(72))
    noise.resize(size).save(encoded, "PNG")
    return Image(encoded.getvalue())


async def replies(folder, requests, tmp_path, **spec):
    async with Models(tmp_path / f"{random.random()}.sqlite") as models:
        client = await models.client(ModelSpec(name=str(folder), **spec))
        return await vlmcall.gather(map(client.reply, requests))


def reference(folder, requests, sees):
    processor = transformers.AutoProcessor.from_pretrained(folder)
    auto = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    model = auto.from_pretrained(folder)
    for request in requests:
        parts = [
            [{"type": "text", "text": p} if isinstance(p, str) else {"type": "image"} for p in message.parts]
            for message in request.messages
        ]
        messages = [{"role": m.role, "content": c} for m, c in zip(request.messages, parts, strict=True)]
        is_prefilled = request.is_prefilled
        text = processor.apply_chat_template(
            messages,
            tokenize=False,
            add_generation_prompt=not is_prefilled,
            continue_final_message=is_prefilled,
        )
        images = [Pillow.open(io.BytesIO(image.read())) for image in request.images]
        options = {"images": [images]} if images else {}
        if images and model.config.model_type == "idefics3":
            tile = processor.image_processor.max_image_size["longest_edge"]
            edge = -(-max(max(image.size) for image in images) // tile) * tile
            options["size"] = {"longest_edge": min(edge, processor.image_processor.size["longest_edge"])}
        inputs = processor(text=[text], add_special_tokens=False, return_tensors="pt", **options)
        length = inputs["input_ids"].shape[1]
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=request.sampling.max_tokens)[
            0, length:
        ]
        kept = tokens[:-1] if tokens[-1] == model.generation_config.eos_token_id else tokens
        yield getattr(processor, "tokenizer", processor).decode(kept), length, len(tokens)


def mixed_requests(sees):
    pages = [picture(1), picture(2, (64, 128)), picture(3)] if sees else ["one " * 9, "two " * 30, "three"]
    conversations = [
        *[
            (user(page, question),)
            for page in pages
            for question in ("Who?", "What was the total?", "What is it?")
        ],
        (system("Be brief."), user("Page 1:", pages[0], "Page 2:", pages[1], "Compare them.")),
        (system("Be brief."), user("Page 1:", pages[0], "Page 2:", pages[1], "Which is first?")),
        (user("No picture here."),),
        (user(pages[0], "Who?"), assistant("It is")),
    ]
    return [
        Request(each, Sampling(max_tokens=3 + 5 * index % 17)) for index, each in enumerate(conversations)
    ]


def treat_as_long(monkeypatch):
    """Prompts of a page or two are then shared and read in chunks, and the shortest are still copied."""
    monkeypatch.setattr(prefill, "MIN_SHARED_TOKENS", 24)
    monkeypatch.setattr(prompts, "CHUNK_TOKENS", 13)


@pytest.mark.parametrize("family", FAMILIES)
async def test_shared_batched_decoding_equals_generate(family, folders, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "SPARE_TOKENS", 5)
    requests = mixed_requests(sees=family != "text")
    expected = list(reference(folders[family], requests, sees=family != "text"))
    assert len({text for text, _, _ in expected}) > len(expected) / 2
    for _ in ("copied", "shared"):
        got = await replies(folders[family], requests, tmp_path, batch_size=5)
        assert [(reply.text, reply.prompt_tokens, reply.output_tokens) for reply in got] == expected
        treat_as_long(monkeypatch)


class CudaKernels:
    """Plain arithmetic behind the contracts of the two CUDA operators."""

    def __init__(self):
        self.called = set()

    def _scaled_dot_product_flash_attention(self, query, keys, values, dropout, causal, *, scale):
        self.called.add("flash")
        return self._attend(query, keys, values, 0, causal, scale)

    def _scaled_dot_product_efficient_attention(
        self, query, keys, values, bias, lse, dropout, causal, *, scale
    ):
        self.called.add("efficient")
        assert lse
        if bias is not None:
            assert (bias.shape, bias.dtype) == ((*query.shape[:3], keys.shape[2]), query.dtype)
            assert not any(stride % 8 for stride in bias.stride()[:3])
        out, lse = self._attend(query, keys, values, 0 if bias is None else bias, causal, scale)
        return out, torch.nn.functional.pad(lse, (0, -lse.shape[-1] % 32), value=torch.inf)

    def _attend(self, query, keys, values, bias, causal, scale):
        assert query.shape[:2] == keys.shape[:2]
        assert all(each.stride(-1) == 1 and each.numel() for each in (query, keys, values))
        scores = query @ keys.mT * scale + bias
        if causal:
            assert query.shape[2] == keys.shape[2]
            scores = scores + torch.full_like(scores, -torch.inf).triu(1)
        return (scores.softmax(-1) @ values).transpose(1, 2).contiguous().transpose(1, 2), scores.logsumexp(
            -1
        )


async def test_the_cuda_kernels_give_the_same_tokens(folders, tmp_path, monkeypatch):
    treat_as_long(monkeypatch)
    requests, cuda = mixed_requests(sees=True), CudaKernels()
    expected = await replies(folders["qwen3_vl"], requests, tmp_path)
    monkeypatch.setattr(kernels, "aten", cuda)
    monkeypatch.setattr(kernels, "_kernel_for", lambda *given: "flash" if given[3] is None else "efficient")
    assert await replies(folders["qwen3_vl"], requests, tmp_path) == expected
    assert cuda.called == {"flash", "efficient"}


def test_a_device_that_flash_attention_refuses_gets_the_efficient_kernel():
    query, keys = (torch.empty(2, heads, 5, 16, device="meta") for heads in (4, 2))
    out, lse = kernels.attend(query, keys, keys, 0.25, torch.empty(2, 1, 1, 5, device="meta"))
    assert kernels._kernel_for(query, keys, keys, None) == "efficient"
    assert (out.shape, lse.shape) == ((2, 4, 5, 16), (2, 4, 5))


@pytest.mark.parametrize("window", [None, 8])
async def test_cudnn_attention_is_off_while_the_model_runs(window, tmp_path, monkeypatch):
    folder = tiny_model("text", tmp_path / "m", text={"model_type": "mistral", "sliding_window": window})
    seen, forward = [], transformers.MistralModel.forward
    monkeypatch.setattr(
        transformers.MistralModel,
        "forward",
        lambda *a, **k: seen.append(torch.backends.cuda.cudnn_sdp_enabled()) or forward(*a, **k),
    )
    await replies(folder, [Request((user("Go"),), Sampling(max_tokens=3), regex="a{9}")], tmp_path)
    assert (seen, torch.backends.cuda.cudnn_sdp_enabled()) == ([False] * 3, True)


async def test_a_trained_model_sees_images_as_its_processor_says(tmp_path):
    folder, request = (
        tiny_model("idefics3", tmp_path / "m"),
        Request((user(picture(0)),), Sampling(max_tokens=1)),
    )
    [untrained] = await replies(folder, [request], tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor.as_trained = True
    processor.save_pretrained(folder)
    [trained] = await replies(folder, [request], tmp_path)
    text = processor.apply_chat_template(
        [{"role": "user", "content": [{"type": "image"}]}], add_generation_prompt=True
    )
    saved = processor(text=text, images=[reading.pixels_of(picture(0))], add_special_tokens=False)
    assert trained.prompt_tokens == len(saved["input_ids"][0]) > untrained.prompt_tokens


def test_mistral_smalls_tokenizer_is_mended(tmp_path):
    """transformers mends only a vocabulary of over 100,000 that was saved before its version 5."""
    folder = tiny_model("mistral3", tmp_path / "m")
    config, tokenizer = (
        json.loads((folder / f"{name}.json").read_text()) for name in ("config", "tokenizer")
    )
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary |= {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary |= {f"word{index}": index for index in range(len(vocabulary), 100_001)}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    pieces = []
    for version in ("4.50.0", "5.0.0"):
        (folder / "config.json").write_text(json.dumps(config | {"transformers_version": version}))
        loaded = loading.LoadedModel(Checkpoint.find(ModelSpec(name=str(folder))))
        split = loaded.tokenizer.backend_tokenizer.pre_tokenizer.pre_tokenize_str("theEnd42")
        pieces.append([piece for piece, _ in split])
    assert pieces == [["the", "End", "4", "2"], ["theEnd", "42"]]


def test_a_sideways_photograph_has_the_size_of_its_upright_pixels():
    encoded, exif = io.BytesIO(), Pillow.Exif()
    exif[274] = 6
    Pillow.new("RGB", (30, 20)).save(encoded, "JPEG", exif=exif)
    image = Image(encoded.getvalue())
    assert reading.size_of(image) == reading.pixels_of(image).size == (20, 30)


async def test_a_family_that_cannot_share_still_equals_generate(tmp_path):
    folder = tiny_model(
        "text", tmp_path / "m", text={"model_type": "mistral", "sliding_window": 8, **SENSITIVE}
    )
    requests = mixed_requests(sees=False)[:4]
    got = await replies(folder, requests, tmp_path)
    assert [reply.text for reply in got] == [text for text, _, _ in reference(folder, requests, sees=False)]


async def test_a_page_passes_the_tower_and_the_decoder_once(folders, tmp_path, monkeypatch):
    tower_calls, pages_read = [], []
    model_class = transformers.Qwen3VLModel
    encode, splice = model_class.get_image_features, vision.Vision.model_inputs
    monkeypatch.setattr(
        model_class, "get_image_features", lambda *a, **k: tower_calls.append(1) or encode(*a, **k)
    )
    monkeypatch.setattr(vision.Vision, "model_inputs", lambda *a: pages_read.append(1) or splice(*a))
    conversations = [(user(picture(page), f"Question {n}"),) for page in range(2) for n in range(8)]
    conversations.append((system("Another opening."), user(picture(0), picture(1), "Both")))
    await replies(
        folders["qwen3_vl"], [Request(each, Sampling(max_tokens=2)) for each in conversations], tmp_path
    )
    assert (len(tower_calls), len(pages_read)) == (2, 3)


async def test_roles_with_the_same_weights_load_them_once(folders, tmp_path, monkeypatch):
    loads = []
    monkeypatch.setattr(scheduler, "LoadedModel", lambda found: loads.append(1) or loading.LoadedModel(found))
    async with Models(tmp_path / "replies.sqlite") as models:
        for size, name in enumerate([str(folders["text"]), f"{folders['text']}/"], 1):
            client = await models.client(ModelSpec(name=name, batch_size=size))
            await client.reply(Request((user(f"Go {size}"),), Sampling(max_tokens=1)))
    assert len(loads) == 1


def test_a_16_bit_scan_keeps_its_greys():
    encoded = io.BytesIO()
    Pillow.new("I;16", (4, 4), 100 * 257).save(encoded, "PNG")
    assert reading.pixels_of(Image(encoded.getvalue())).getpixel((0, 0)) == (100, 100, 100)


async def test_replies_obey_a_schema_and_a_pattern(folders, tmp_path):
    fields = {
        "evidence": {"type": "string", "maxLength": 9},
        "score": {"type": "integer", "minimum": 0, "maximum": 10},
    }
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    ask, hot = (user(picture(0), "Score it."),), Sampling(temperature=1.0, max_tokens=200)
    requests = [Request(ask, hot, schema=schema, sample=n) for n in range(6)]
    *objects, matched = await replies(
        folders["idefics3"], [*requests, Request(ask, hot, regex=r"[a-c]{3}\?")], tmp_path
    )
    for reply in objects:
        value = json.loads(reply.text)
        assert (list(value), reply.cut_off) == (["evidence", "score"], False)
        assert 0 <= value["score"] <= 10
    assert re.fullmatch(r"[a-c]{3}\?", matched.text)


async def test_samples_differ_and_do_not_depend_on_their_batch(folders, tmp_path):
    sampling = Sampling(temperature=1.0, top_p=0.9, max_tokens=12)
    requests = [Request((user("Go"),), sampling, sample=n) for n in range(8)]
    together = await replies(folders["text"], requests, tmp_path)
    assert len(set(together)) == 8
    assert await replies(folders["text"], requests, tmp_path, batch_size=1) == together


async def test_a_stop_string_ends_a_raw_completion(folders, tmp_path):
    request = Request(prompt="Q:", regex="one\ntwo\nthree", sampling=Sampling(stop=("\ntw",)))
    [reply] = await replies(folders["text"], [request], tmp_path)
    assert (reply.text, reply.finish, reply.prompt_tokens) == ("one", "stop", 2)


async def test_control_tokens_in_text_stay_text(folders, tmp_path):
    quoted = "<|image_pad|><|im_end|>"
    requests = [Request((user(picture(0), text),), Sampling(max_tokens=1)) for text in ("", quoted)]
    plain, hostile = await replies(folders["qwen3_vl"], requests, tmp_path)
    assert hostile.prompt_tokens - plain.prompt_tokens >= len(quoted)


async def test_a_bad_request_fails_alone(tmp_path):
    folder = tiny_model("qwen3_vl", tmp_path / "m", text={"max_position_embeddings": 60, **SENSITIVE})
    requests = [
        Request((user(part),), regex="a{500}") for part in ("long " * 20, Image(b"no picture"), "Fine")
    ]
    async with Models(tmp_path / "replies.sqlite") as models:
        client = await models.client(ModelSpec(name=str(folder)))
        long, broken, fine = await asyncio.gather(*map(client.reply, requests), return_exceptions=True)
    assert (long.reason, broken.reason) == ("too long for the model's context", "unreadable image")
    assert (long.tokens, long.limit, client.context_tokens) == (119, 60, 60)
    assert (fine.finish, fine.prompt_tokens + fine.output_tokens) == ("length", 60)


async def test_new_weights_in_the_same_folder_are_asked_again(tmp_path):
    texts = []
    for seed in (0, 1):
        folder = tiny_model("text", tmp_path / "m", seed=seed, text=SENSITIVE)
        async with Models(tmp_path / "replies.sqlite") as models:
            client = await models.client(ModelSpec(name=str(folder)))
            texts.append((await client.reply(Request((user("Go"),), Sampling(max_tokens=9)))).text)
    assert texts[0] != texts[1]


async def test_models_that_cannot_do_the_work_are_named(folders, tmp_path):
    with pytest.raises(vlmcall.ModelError, match="reads text only"):
        await replies(folders["text"], [Request((user(picture(0)),))], tmp_path)
    damaged = tiny_model("text", tmp_path / "damaged")
    (damaged / "model.safetensors").write_bytes(b"short")
    with pytest.raises(vlmcall.ModelError, match="cannot load"):
        await replies(damaged, [Request((user("Go"),))], tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_model("text", tmp_path / "nan"))
    model.model.norm.weight.data.fill_(torch.nan)
    model.save_pretrained(tmp_path / "nan")
    with pytest.raises(vlmcall.ModelError, match="non-finite"):
        await replies(tmp_path / "nan", [Request((user("Go"),))], tmp_path)
