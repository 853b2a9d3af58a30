"""The transformers engine's peak memory for Qwen3-VL-8B, on the meta device."""

import io
import runpy
from collections import deque
from concurrent.futures import Future
from pathlib import Path

import pytest
import torch
import transformers
from PIL import Image as Pillow
from torch.utils._pytree import tree_map_only
from transformers.models.qwen3_vl import modeling_qwen3_vl as qwen

from meta_device import MemoryMeter
from tiny_models import tiny_parts
from vlmcall import Image, ModelSpec, Request, Sampling, user
from vlmcall.checkpoint import Checkpoint
from vlmcall.local import batch, decoder, generation, kernels, loading, memory, scheduler, vision

GPU_BYTES = 80e9
PAGES, QUESTIONS = 336, 8
PAGE_SIZE = (768, 1024)  # 768 tokens; a row or a column more, and the document would not fit the context


def on_meta(function):
    return lambda *given, **named: tree_map_only(
        torch.Tensor, lambda each: each.to("meta"), function(*given, **named)
    )


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Weightless, with stand-ins for the few steps that need values."""
    sizes = runpy.run_path(Path(__file__).parents[3] / "benchmarks/train_inputs.py")["SIZES"]["8B"]
    config, processor = tiny_parts("qwen3_vl", **sizes)
    processor.save_pretrained(tmp_path)
    with torch.device("meta"):
        model = transformers.AutoModelForImageTextToText.from_config(config, dtype=torch.bfloat16).eval()
    loaded = model, {"missing_keys": []}
    monkeypatch.setattr(transformers.AutoModelForImageTextToText, "from_pretrained", lambda *_, **__: loaded)
    monkeypatch.setattr(loading.runkit, "find_gpus", list)
    monkeypatch.setattr(qwen, "torch_compilable_check", lambda *_: None)
    monkeypatch.setattr(generation.Generation, "_draw", lambda *_: 65)
    monkeypatch.setattr(kernels, "_kernel_for", lambda *given: "flash" if given[3] is None else "efficient")

    def add_features(self, hidden, is_image, features):
        return hidden.clone().index_add_(
            1, is_image.new_empty(len(features), dtype=torch.long), features[None]
        )

    monkeypatch.setattr(qwen.Qwen3VLTextModel, "_deepstack_process", add_features)
    # The tower reads its grid, so that stays on the CPU, and what it derives from it moves.
    for name in ("get_vision_interpolation_indices_and_weights", "get_vision_position_ids"):
        monkeypatch.setattr(qwen, name, on_meta(getattr(qwen, name)))
    grid = torch.tensor([[1, PAGE_SIZE[1] // 16, PAGE_SIZE[0] // 16]])
    model.model.get_image_features = lambda pixel_values, **_: qwen.Qwen3VLModel.get_image_features(
        model.model, pixel_values, grid
    )
    return model


def document(number):
    encoded = io.BytesIO()
    Pillow.new("RGB", PAGE_SIZE, "white").save(encoded, "JPEG")
    pages = [Image(encoded.getvalue() + f"{number} {page}".encode()) for page in range(PAGES)]
    parts = [part for page, image in enumerate(pages, 1) for part in (f"Page {page}:", image)]
    return [Request((user(*parts, f"{n}: why{'?' * n}"),), Sampling(max_tokens=3)) for n in range(QUESTIONS)]


def skip_repeated_work(monkeypatch):
    """The tower runs for the first page, and the decoder for each document's first and last chunks."""
    first, process, logits = {}, vision.Vision._processed, decoder.Decoder.logits
    real_tower = qwen.Qwen3VLModel.get_image_features

    def processed(self, picture):
        if "inputs" not in first:
            first["inputs"] = process(self, picture)
        return first["inputs"]

    def tower(self, pixels, grid):
        if "features" not in first:
            first["features"] = real_tower(self, pixels, grid)
        return tree_map_only(torch.Tensor, torch.empty_like, first["features"])

    def some_logits(self, tokens, positions, attention, **images):
        is_middle = 0 < getattr(attention, "filled", 0) < 255_000
        return None if is_middle else logits(self, tokens, positions, attention, **images)

    monkeypatch.setattr(vision.Vision, "_processed", processed)
    monkeypatch.setattr(qwen.Qwen3VLModel, "get_image_features", tower)
    monkeypatch.setattr(decoder.Decoder, "logits", some_logits)


@pytest.mark.parametrize("runs", ["first and last chunks", pytest.param("all", marks=pytest.mark.slow)])
@pytest.mark.timeout(1800)
def test_two_documents_that_fill_the_context_fit_one_gpu(runs, model, tmp_path, monkeypatch):
    if runs != "all":
        skip_repeated_work(monkeypatch)
    rows, step = [], batch.Batch.step
    monkeypatch.setattr(batch.Batch, "step", lambda self: rows.append(len(self.active)) or step(self))
    monkeypatch.setattr(batch, "SPARE_TOKENS", 1)  # so that each step packs the batch again
    requests = document(0) + document(1)
    replies = [Future() for _ in requests]
    with MemoryMeter() as meter:
        for parameter in model.parameters():
            meter.hold(parameter)
        weights = meter.live
        monkeypatch.setattr(memory, "free_bytes", lambda _: int(GPU_BYTES - meter.live))
        waiting = deque(zip(requests, replies, strict=True))
        running = scheduler.Scheduler(Checkpoint("8B", tmp_path, True), ModelSpec(), waiting)
        while running.work():
            pass
    tokens = min(reply.result(0).prompt_tokens for reply in replies)
    print(f"{tokens} tokens: {weights / 1e9:.1f} GB of weights, and a peak of {meter.peak / 1e9:.1f} GB")
    assert tokens > 260_000
    assert rows == [QUESTIONS] * 4
    keys_and_values = tokens * 36 * 2 * 8 * 128 * 2
    assert weights + keys_and_values < meter.peak < weights + keys_and_values + 4e9 < 75e9
