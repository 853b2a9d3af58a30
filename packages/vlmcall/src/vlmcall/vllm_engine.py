"""vLLM in this process. It is given the same request bodies as a vLLM server, read by vLLM's own classes."""

import asyncio
import importlib.util
import json
import os
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import runkit
from runkit import one_line
from vlmcall.checkpoint import Checkpoint, control_tokens, defuser
from vlmcall.defaults import has_gpu
from vlmcall.errors import CallFailed, ModelError
from vlmcall.images import TILING_FAMILIES, tiling_options
from vlmcall.messages import Message, Reply, Request
from vlmcall.placement import vllm_placement
from vlmcall.server.failures import refusal_of
from vlmcall.server.uploads import Upload
from vlmcall.server.wire import Dialect, request_body
from vlmcall.spec import ModelSpec

_ENVIRONMENT = {
    # Looking for a GPU starts its driver unknown to vLLM, and a forked engine could then not use it.
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_LOGGING_STREAM": "ext://sys.stderr",  # standard output is for results
    "VLLM_NO_USAGE_STATS": "1",
}
# With free white space, a weak model fills its whole budget with it. Only a named backend can forbid it.
_GRAMMARS = {"backend": "guidance", "disable_any_whitespace": True}


class VllmEngine:
    def __init__(self, spec: ModelSpec) -> None:
        if not importlib.util.find_spec("vllm"):
            raise ModelError("engine = 'vllm' needs vLLM; install vlmcall's 'vllm' extra")
        for name, value in _ENVIRONMENT.items():
            os.environ.setdefault(name, value)
        self._spec, self._checkpoint = spec, Checkpoint.find(spec)
        self.name = self._checkpoint.name
        self.identity = self._checkpoint.identity(
            ["vllm", spec.vllm.get("quantization"), spec.vllm.get("dtype")]
        )
        self.folder = self._checkpoint.folder
        self.concurrency = spec.concurrency
        given = spec.vllm.get("max_model_len")
        self.context_tokens = (
            given if isinstance(given, int) and given > 0 else self._checkpoint.context_tokens
        )
        self._llm: Any = None
        self._defuse: Callable[[str], str] = str
        self._failure: ModelError | None = None

    def _started(self) -> Any:
        if self._failure:
            raise self._failure
        if self._llm is None:
            placing = vllm_placement(
                self._checkpoint, runkit.find_gpus() if has_gpu() else [], self._spec.vllm
            )
            from vllm import AsyncEngineArgs
            from vllm.config import StructuredOutputsConfig
            from vllm.usage.usage_lib import UsageContext
            from vllm.v1.engine.async_llm import AsyncLLM

            own: dict[str, Any] = {
                "model": str(self._checkpoint.folder),
                "generation_config": "vllm",  # the model's own sampling settings must not fill in for ours
                "max_model_len": -1,  # as much as fits: Qwen3-VL's whole context is too much for most GPUs
                "disable_log_stats": True,
            }
            if self._checkpoint.sees_images:
                own["interleave_mm_strings"] = True  # keeps each label beside its page under any template
            try:
                named = own | placing | self._spec.vllm
                grammars = _GRAMMARS | named.pop("structured_outputs_config", {})
                arguments = AsyncEngineArgs(
                    **named, structured_outputs_config=StructuredOutputsConfig(**grammars)
                )
                # Only a named context gets batches sized for the GPU; the default's are 2,048 tokens.
                self._llm = AsyncLLM.from_engine_args(arguments, usage_context=UsageContext.LLM_CLASS)
            except Exception as error:
                fix = (
                    "set its arguments in the model's `vllm` table, and gpu_memory_utilization to share a GPU"
                )
                self._failure = ModelError(f"vLLM cannot start '{self.name}': {one_line(error, 250)}; {fix}")
                raise self._failure from error
            self.context_tokens = self._llm.model_config.max_model_len
            self._defuse = defuser(control_tokens(self._llm.renderer.get_tokenizer()))
        return self._llm

    async def generate(self, request: Request) -> Reply:
        # vLLM gives up when its two image caches disagree, as after a refused prompt, and expects a new try.
        for _ in range(self._spec.tries):
            reply = await self._tried(request)
            if reply.finish not in ("abort", "error"):
                return reply
        raise CallFailed(f"after {self._spec.tries} tries, vLLM gave up on the request ({reply.finish})")

    async def _tried(self, request: Request) -> Reply:
        self._checkpoint.check_images(len(request.images))
        llm = self._started()
        from vllm.exceptions import VLLMClientError, VLLMError

        try:
            prompt, sampling = await self._prepared(llm, request)
            async for output in llm.generate(prompt, sampling, uuid.uuid4().hex):
                last = output
        except (VLLMClientError, ValueError) as error:
            raise refusal_of(f"vLLM: {one_line(error, 250)}", self.context_tokens) from error
        except VLLMError as error:
            cause = one_line(error.__cause__ or error, 250)  # its own wrapper has no message
            raise ModelError(f"vLLM failed on '{self.name}': {cause}") from error
        [choice] = last.outputs
        return Reply(choice.text, "", choice.finish_reason, len(last.prompt_token_ids), len(choice.token_ids))

    async def _prepared(self, llm: Any, request: Request) -> tuple[Any, Any]:
        from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
        from vllm.entrypoints.openai.completion.protocol import CompletionRequest
        from vllm.renderers import ChatParams

        context = llm.model_config.max_model_len
        body = request_body(self._defused(request), Dialect(self.name, "vllm", context))
        body = json.loads(Upload(body).decode())
        parsed = (ChatCompletionRequest if request.prompt is None else CompletionRequest)(**body)
        limits = parsed.build_tok_params(llm.model_config)
        if request.prompt is None:
            # The request's own method for these takes other arguments in each release.
            turn = parsed.model_dump(include={"add_generation_prompt", "continue_final_message"})
            turn |= parsed.chat_template_kwargs or {}
            _, [prompt] = await llm.renderer.render_chat_async(
                [parsed.messages],
                ChatParams(chat_template_kwargs=turn),
                limits,
                prompt_extras=self._image_extras(request),
            )
        else:
            [prompt] = await llm.renderer.render_cmpl_async([{"prompt": parsed.prompt}], limits)
        length = len(prompt["prompt_token_ids"])
        self._checkpoint.check_length(length, context)
        return prompt, parsed.to_sampling_params(min(request.sampling.max_tokens, context - length), {})

    def _image_extras(self, request: Request) -> dict[str, Any]:
        """The image size that the transformers engine would take, unless the user has set one."""
        if self._checkpoint.model_type not in TILING_FAMILIES or "mm_processor_kwargs" in self._spec.vllm:
            return {}
        options = tiling_options(self._image_processor, request.images)
        return {"mm_processor_kwargs": options} if options else {}

    @cached_property
    def _image_processor(self) -> Any:
        from transformers import AutoProcessor

        return AutoProcessor.from_pretrained(self._checkpoint.folder).image_processor

    def _defused(self, request: Request) -> Request:
        messages = tuple(
            Message(
                message.role,
                tuple(self._defuse(part) if isinstance(part, str) else part for part in message.parts),
            )
            for message in request.messages
        )
        return replace(request, messages=messages, prompt=request.prompt and self._defuse(request.prompt))

    async def check_images(self, count: int) -> None:
        self._checkpoint.check_images(count)

    async def close(self) -> None:
        llm, self._llm = self._llm, None
        if llm is not None:
            llm.shutdown()
            await asyncio.sleep(0)  # lets its cancelled output task end
