"""The in-process vLLM engine on vLLM's real classes and renderer. Only the GPU's part is stood in for."""

import importlib.util
import inspect
import io
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from PIL import Image as Pillow

import vlmcall
from vlmcall import Image, Models, ModelSpec, Request, Sampling, assistant, user
from vlmcall.server.wire import Dialect, request_body

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("vllm"), reason="run `nox -s vllm`"),
]


@pytest.fixture
def engine(monkeypatch):
    """What vLLM was started with and asked. `failure` is raised by its next request."""
    import vllm
    from vllm.config import VllmConfig
    from vllm.renderers.registry import renderer_from_config
    from vllm.v1.engine.async_llm import AsyncLLM

    seen = SimpleNamespace(calls=[], failure=None)
    start = inspect.signature(AsyncLLM.from_engine_args)

    def from_engine_args(*given, **named):
        seen.start = start.bind(*given, **named).arguments
        config = VllmConfig(model_config=seen.start["engine_args"].create_model_config())
        renderer, images = renderer_from_config(config), set()

        def receive(prompt):
            """The engine's side of the image cache: the renderer leaves out what it has sent before."""
            hashes = prompt.get("mm_hashes", {}).get("image", [])
            items = prompt["mm_kwargs"]["image"] if hashes else []
            images.update(key for key, item in zip(hashes, items, strict=True) if item is not None)
            renderer.queue_mm_cache_invalidations(missing := list(set(hashes) - images))
            return not missing

        async def generate(*given):
            _, prompt, sampling, request_id = inspect.signature(AsyncLLM.generate).bind(None, *given).args
            assert isinstance(sampling, vllm.SamplingParams)
            if seen.failure:
                raise seen.failure
            tokens = prompt["prompt_token_ids"]
            seen.calls.append((renderer.get_tokenizer().decode(tokens), sampling))
            finish = "stop" if receive(prompt) else "error"
            choice = vllm.CompletionOutput(0, "two words", [1, 2], None, None, finish_reason=finish)
            yield vllm.RequestOutput(request_id, None, tokens, None, [choice], finished=True)

        return SimpleNamespace(
            renderer=renderer, model_config=config.model_config, generate=generate, shutdown=renderer.shutdown
        )

    monkeypatch.setattr(AsyncLLM, "from_engine_args", from_engine_args)
    return seen


def blank_page():
    encoded = io.BytesIO()
    Pillow.new("RGB", (64, 64), "white").save(encoded, "JPEG")
    return Image(encoded.getvalue())


async def test_every_kind_of_request_reaches_the_engine_as_meant(engine, tmp_path):
    page = blank_page()
    spec = ModelSpec(name=vlmcall.SMALL_MODEL, engine="vllm", vllm={"max_model_len": 4096})
    hot = Request(
        (user("Go <image>"),), Sampling(temperature=0.7, max_tokens=48_000), schema={"type": "object"}
    )
    prefill = Request((user("Solve"), assistant("<think>So")), regex="[ab]")
    async with Models(tmp_path / "replies.sqlite") as models:
        client = await models.client(spec)
        reply = await client.reply(Request((user("Page 1:", page, "Page 2:", page, "Why?"),)))
        await client.reply(hot)
        await client.reply(prefill)
        await client.reply(Request(prompt="Q:", sampling=Sampling(stop=("\n",), max_tokens=20)))
        for parts in (["word " * 5000], [page] * 70):
            with pytest.raises(vlmcall.RequestRefused, match=r"^too long"):
                await client.reply(Request((user(*parts),)))

    (pages, greedy), (quoted, sampled), (prefilled, patterned), (raw, stopped) = engine.calls
    assert (reply.text, reply.output_tokens, reply.cut_off, greedy.temperature) == ("two words", 2, False, 0)
    assert pages.index("Page 1:") < pages.index("<image>") < pages.index("Page 2:") < pages.rindex("<image>")
    assert "<image>" not in quoted
    assert (sampled.top_k, sampled.structured_outputs.json) == (0, {"type": "object"})
    assert 4000 < sampled.max_tokens < 4096
    assert prefilled.endswith("<think>So")
    assert (patterned.structured_outputs.regex, patterned.seed) == ("[ab]", prefill.seed)
    assert (raw, stopped.stop, stopped.max_tokens) == ("Q:", ["\n"], 20)
    assert not greedy.skip_special_tokens


async def test_the_engine_is_sized_for_the_gpu_and_outlives_a_refused_prompt(engine, tmp_path):
    from vllm.v1.engine.exceptions import EngineGenerateError

    page = blank_page()
    async with Models(tmp_path / "replies.sqlite") as models:
        client = await models.client(ModelSpec(name=vlmcall.SMALL_MODEL, engine="vllm"))
        with pytest.raises(vlmcall.RequestRefused, match=r"^too long"):
            await client.reply(Request((user(*[page] * 130),)))
        assert (await client.reply(Request((user(page),)))).text == "two words"
        assert len(engine.calls) == 2  # the first lacked the page, which went with the refused prompt

        engine.failure = EngineGenerateError()
        engine.failure.__cause__ = RuntimeError("the cause")
        with pytest.raises(vlmcall.ModelError, match="the cause"):
            await client.reply(Request((user("Go"),)))
    arguments = engine.start["engine_args"]
    assert arguments.create_model_config().original_max_model_len == -1
    assert engine.start["usage_context"] in arguments.get_batch_defaults(1)[0]


def test_vllm_spawns_its_engine_and_keeps_off_standard_output(monkeypatch):
    script = """
import vlmcall, vlmcall.vllm_engine
vlmcall.vllm_engine.VllmEngine(vlmcall.ModelSpec(name=vlmcall.SMALL_MODEL))
from vllm import logger
from vllm.utils.system_utils import get_mp_context
logger.init_logger("vllm.engine").warning("a line of its log")
print(f'"{get_mp_context().get_start_method()}"')
"""
    for name in ("VLLM_WORKER_MULTIPROC_METHOD", "VLLM_LOGGING_STREAM"):
        monkeypatch.delenv(name, raising=False)
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == "spawn"
    assert "a line of its log" in done.stderr


def test_no_sampling_setting_is_left_for_the_models_own_to_fill():
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.entrypoints.openai.completion.protocol import CompletionRequest

    dialect, long = Dialect("model", "vllm", 4096), Sampling(temperature=1, max_tokens=48_000)
    chat = ChatCompletionRequest(**request_body(Request((user("Go"),), long), dialect))
    raw = CompletionRequest(**request_body(Request(prompt="Q:", sampling=long), dialect))
    assert (chat.max_completion_tokens, raw.max_tokens) == (4096, 4096)
    for parsed in (chat, raw):
        assert not parsed.model_extra
        assert [name for name in parsed._DEFAULT_SAMPLING_PARAMS if getattr(parsed, name) is None] == []
