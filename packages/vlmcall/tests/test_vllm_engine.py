"""The in-process vLLM engine on vLLM's real classes and renderer. Only the GPU's part is stood in for."""

import inspect
import io
from types import SimpleNamespace

import pytest
from PIL import Image as Pillow

import vlmcall
from vlmcall import Image, Models, ModelSpec, Request, Sampling, assistant, user

pytestmark = pytest.mark.slow


@pytest.fixture
def generated(monkeypatch):
    vllm = pytest.importorskip("vllm")
    from vllm.config import VllmConfig
    from vllm.renderers.registry import renderer_from_config
    from vllm.v1.engine.async_llm import AsyncLLM

    calls = []

    def from_engine_args(arguments):
        assert isinstance(arguments, vllm.AsyncEngineArgs)
        config = VllmConfig(model_config=arguments.create_model_config())
        renderer = renderer_from_config(config)

        async def generate(*given):
            _, prompt, sampling, request_id = inspect.signature(AsyncLLM.generate).bind(None, *given).args
            assert isinstance(sampling, vllm.SamplingParams)
            tokens = prompt["prompt_token_ids"]
            calls.append((renderer.get_tokenizer().decode(tokens), sampling))
            choice = vllm.CompletionOutput(0, "two words", [1, 2], None, None, finish_reason="stop")
            yield vllm.RequestOutput(request_id, None, tokens, None, [choice], finished=True)

        return SimpleNamespace(
            renderer=renderer, model_config=config.model_config, generate=generate, shutdown=renderer.shutdown
        )

    monkeypatch.setattr(AsyncLLM, "from_engine_args", from_engine_args)
    return calls


async def test_every_kind_of_request_reaches_the_engine_as_meant(generated, tmp_path):
    encoded = io.BytesIO()
    Pillow.new("RGB", (64, 64), "white").save(encoded, "JPEG")
    page = Image(encoded.getvalue())
    spec = ModelSpec(name=vlmcall.SMALL_MODEL, engine="vllm", vllm={"max_model_len": 4096})
    hot = Request(
        (user("Go <image>"),), Sampling(temperature=0.7, max_tokens=48_000), schema={"type": "object"}
    )
    async with Models(tmp_path / "replies.sqlite") as models:
        client = await models.client(spec)
        reply = await client.reply(Request((user("Page 1:", page, "Page 2:", page, "Why?"),)))
        await client.reply(hot)
        await client.reply(Request((user("Solve"), assistant("<think>So")), regex="[ab]"))
        await client.reply(Request(prompt="Q:", sampling=Sampling(stop=("\n",), max_tokens=20)))
        for parts in (["word " * 5000], [page] * 5):
            with pytest.raises(vlmcall.RequestRefused, match=r"^too long"):
                await client.reply(Request((user(*parts),)))

    (pages, greedy), (quoted, sampled), (prefilled, patterned), (raw, stopped) = generated
    assert (reply.text, reply.output_tokens, reply.cut_off, greedy.temperature) == ("two words", 2, False, 0)
    assert pages.index("Page 1:") < pages.index("<image>") < pages.index("Page 2:") < pages.rindex("<image>")
    assert "<image>" not in quoted
    assert (sampled.seed, sampled.top_k, sampled.structured_outputs.json) == (hot.seed, 0, {"type": "object"})
    assert 4000 < sampled.max_tokens < 4096
    assert prefilled.endswith("<think>So")
    assert patterned.structured_outputs.regex == "[ab]"
    assert (raw, stopped.stop, stopped.max_tokens) == ("Q:", ["\n"], 20)
