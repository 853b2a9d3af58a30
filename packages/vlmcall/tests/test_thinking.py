"""A hybrid model in this process."""

import pytest

from tiny_models import tiny_model
from vlmcall import ModelError, Models, ModelSpec, Request, Sampling, user

ENDING = "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}{{ effort }}"


async def test_the_template_gets_thinking_and_extra_variables(tmp_path):
    folder = tiny_model("qwen3_vl", tmp_path / "model")
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text() + ENDING)
    request, lengths, opens = Request((user("Why?"),), Sampling(max_tokens=1)), [], []
    extra = {"chat_template_kwargs": {"effort": "Be brief."}}
    async with Models(tmp_path / "replies.sqlite") as models:
        for spec in ({}, {"thinking": True}, {"thinking": False}, {"thinking": False, "extra_body": extra}):
            client = await models.client(ModelSpec(name=str(folder), **spec))
            opens.append(client.opens_thinking())
            lengths.append((await client.reply(request)).prompt_tokens)
        client = await models.client(ModelSpec(name=str(folder), extra_body={"top_k": 20}))
        with pytest.raises(ModelError, match="not 'top_k'"):
            await client.reply(request)
    assert opens == [True, True, False, False]
    assert lengths[0] == lengths[1] < lengths[2] < lengths[3]
