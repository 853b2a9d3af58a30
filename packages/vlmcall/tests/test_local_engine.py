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
from vlmcall.local import batch, loading, scheduler, vision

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
        prefill = request.is_prefilled
        text = processor.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=not prefill, continue_final_message=prefill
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


@pytest.mark.parametrize("family", FAMILIES)
async def test_shared_batched_decoding_equals_generate(family, folders, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "SPARE_TOKENS", 5)
    requests = mixed_requests(sees=family != "text")
    got = await replies(folders[family], requests, tmp_path, batch_size=5)
    expected = list(reference(folders[family], requests, sees=family != "text"))
    assert [(reply.text, reply.prompt_tokens, reply.output_tokens) for reply in got] == expected
    assert len({text for text, _, _ in expected}) > len(expected) / 2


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


async def test_batches_are_held_to_a_gpus_free_memory(folders, tmp_path, monkeypatch):
    free, held = 500_000, []

    class Measured(batch.Batch):
        def __init__(self, model, rows):
            super().__init__(model, rows)
            held.append(sum(layer.keys.nbytes + layer.values.nbytes for layer in self._cache.layers))

    monkeypatch.setattr(loading.LoadedModel, "free_gpu_bytes", lambda _: free)
    monkeypatch.setattr(scheduler, "Batch", Measured)
    requests = [Request((user(f"Go {n}"),), Sampling(max_tokens=2)) for n in range(32)]
    await replies(folders["qwen3_vl"], requests, tmp_path)
    assert 0.7 < max(held) / (free / scheduler.BATCHES_IN_MEMORY) <= 1


def test_a_16_bit_scan_keeps_its_greys():
    encoded = io.BytesIO()
    Pillow.new("I;16", (4, 4), 100 * 257).save(encoded, "PNG")
    assert loading.pixels_of(Image(encoded.getvalue())).getpixel((0, 0)) == (100, 100, 100)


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
