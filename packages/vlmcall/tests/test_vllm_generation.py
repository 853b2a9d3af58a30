"""The in-process engine on a vLLM that really generates, on a CPU or a GPU."""

import asyncio
import importlib.util
import io
import json
import re

import psutil
import pytest
import pytest_asyncio
from PIL import Image as Pillow
from PIL import ImageDraw

import vlmcall
from vlmcall import Image, Models, ModelSpec, Request, Sampling, assistant, user

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="needs a vLLM that can generate"),
    pytest.mark.asyncio(loop_scope="module"),
]

CONTEXT = 2048
ARGUMENTS = {"dtype": "float32", "enforce_eager": True, "max_model_len": CONTEXT}
SHORT = Sampling(max_tokens=12)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def client(tmp_path_factory):
    async with Models(tmp_path_factory.mktemp("store") / "replies.sqlite") as models:
        yield await models.client(ModelSpec(name=vlmcall.SMALL_MODEL, engine="vllm", vllm=ARGUMENTS))


def page(text):
    picture, encoded = Pillow.new("RGB", (400, 512), "white"), io.BytesIO()
    ImageDraw.Draw(picture).text((30, 200), text, "black", font_size=64)
    picture.save(encoded, "PNG")
    return Image(encoded.getvalue())


async def test_pages_are_read_with_the_tokens_that_the_transformers_engine_gives(client):
    import transformers

    numbers = ("42", "917")
    asked = [Request((user(page(f"Total: {each}"), "What is the total?"),), SHORT) for each in numbers]
    labelled = Request((user("Page 1:", page("One"), "Page 2:", page("Two"), "Why?"),), SHORT)
    *totals, both = await vlmcall.gather(map(client.reply, [*asked, labelled]))
    assert [re.findall(r"\d+", reply.text) for reply in totals] == [[each] for each in numbers]

    processor = transformers.AutoProcessor.from_pretrained(vlmcall.SMALL_MODEL)
    parts = labelled.messages[0].parts
    content = [
        {"type": "text", "text": part} if isinstance(part, str) else {"type": "image"} for part in parts
    ]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    images = [Pillow.open(io.BytesIO(image.read())) for image in labelled.images]
    expected = processor(text=text, images=images, size={"longest_edge": 512}, add_special_tokens=False)
    assert both.prompt_tokens == len(expected["input_ids"][0]) < 200


async def test_replies_obey_a_schema_and_a_pattern(client):
    fields = {"score": {"type": "integer", "minimum": 0, "maximum": 10}, "sure": {"type": "boolean"}}
    schema = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    ask = (user("How wet is the sea?"),)
    scored = await client.reply(Request(ask, Sampling(max_tokens=60), schema=schema))
    assert (list(json.loads(scored.text)), scored.cut_off) == (["score", "sure"], False)
    matched = await client.reply(Request(ask, SHORT, regex=r"[a-c]{3}\?"))
    assert re.fullmatch(r"[a-c]{3}\?", matched.text)
    assert not matched.cut_off


async def test_a_prefill_and_a_raw_prompt_are_continued(client):
    prefilled = await client.reply(Request((user("Count to six."), assistant("1, 2, 3,")), SHORT))
    assert prefilled.text.startswith(" 4")
    raw = await client.reply(Request(prompt="1, 2, 3,", sampling=Sampling(max_tokens=12, stop=(", 6",))))
    assert (raw.text, raw.finish) == (" 4, 5", "stop")


async def test_samples_differ_and_a_cut_off_reply_says_so(client):
    hot = Sampling(temperature=1.0, max_tokens=6)
    drawn = await vlmcall.gather(
        client.reply(Request(prompt="Once upon a time", sampling=hot, sample=n)) for n in range(4)
    )
    assert len({reply.text for reply in drawn}) > 2
    assert {reply.output_tokens for reply in drawn if reply.cut_off} == {6}


async def test_a_prompt_that_is_too_long_fails_alone(client):
    shown = page("Total: 58")
    conversations = [user("word " * 3000), user(*[shown] * 32), user(shown, "What is the total?")]
    text, pages, fine = await asyncio.gather(
        *(client.reply(Request((each,), SHORT)) for each in conversations), return_exceptions=True
    )
    assert [(type(each), each.limit) for each in (text, pages)] == [(vlmcall.TooLong, CONTEXT)] * 2
    assert pages.tokens > 32 * 64
    assert client.context_tokens == CONTEXT
    assert "58" in fine.text


async def test_release_ends_the_engine_and_the_next_request_starts_it_again(client):
    def held():
        return sum(child.memory_info().rss for child in psutil.Process().children(recursive=True))

    await client.reply(Request(prompt="a, b, c,", sampling=SHORT))
    running = held()
    await client.release()
    assert held() < running / 10
    assert (await client.reply(Request(prompt="4, 5, 6,", sampling=SHORT))).text.startswith(" 7")
