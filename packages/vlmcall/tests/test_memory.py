"""What the transformers engine holds, and what it does when memory runs out."""

import io
import random
import weakref
from collections import deque
from concurrent.futures import Future

import pytest
import torch
import transformers
from PIL import Image as Pillow

import vlmcall
from tiny_models import tiny_model
from vlmcall import Image, ModelSpec, Request, Sampling, user
from vlmcall.checkpoint import Checkpoint
from vlmcall.local import decoder, memory, prefill, scheduler

BYTES_A_TOKEN = 2 * 2 * 2 * 16 * 4  # keys and values, layers, heads, head size, fp32


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model("qwen3_vl", tmp_path_factory.mktemp("model"), text={"initializer_range": 0.3})


@pytest.fixture(autouse=True)
def _short_documents_count_as_long(monkeypatch):
    monkeypatch.setattr(prefill, "MIN_SHARED_TOKENS", 64)


@pytest.fixture
def calls(monkeypatch):
    """The (rows, tokens) of each pass through the decoder. It runs out of memory where `fails` says so."""

    class Calls(list):
        fails = staticmethod(lambda rows, tokens: False)

    seen, logits = Calls(), decoder.Decoder.logits

    def recorded(self, tokens, *given, **named):
        result = logits(self, tokens, *given, **named)  # so that a failure leaves half-written state
        seen.append((len(tokens), len(tokens[0])))
        if seen.fails(*seen[-1]):
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return result

    monkeypatch.setattr(decoder.Decoder, "logits", recorded)
    return seen


def questions(document, pages, count):
    encoded, noise = io.BytesIO(), random.Random(document).randbytes(3 * 128 * 128)
    Pillow.frombytes("RGB", (128, 128), noise).save(encoded, "PNG")
    images = [Image(encoded.getvalue())] * pages
    sampling = Sampling(temperature=1.0, max_tokens=6)
    return [Request((user(*images, f"{n}: why?"),), sampling, regex="[a-z]{9}") for n in range(count)]


def answers(folder, requests, **spec):
    """Each request's reply or error, with all of them waiting from the start."""
    futures = [Future() for _ in requests]
    spec = ModelSpec(name=str(folder), **spec)
    running = scheduler.Scheduler(Checkpoint.find(spec), spec, deque(zip(requests, futures, strict=True)))
    while running.work():
        pass
    return [future.exception(0) or future.result() for future in futures]


def leave_room_for(tokens, monkeypatch):
    """Three eighths of so little memory go to features and activations."""
    monkeypatch.setattr(memory, "free_bytes", lambda _: tokens * BYTES_A_TOKEN * 8 // 5)


def test_a_documents_questions_decode_together_in_whatever_order_they_come(folder, calls):
    mixed = [each for pair in zip(questions(0, 10, 4), questions(1, 10, 4), strict=True) for each in pair]
    answers(folder, mixed, batch_tokens=150)  # less than one document
    assert sum(tokens > 150 for _, tokens in calls) == 2
    assert [rows for rows, tokens in calls if tokens == 1] == [4] * 10


def test_a_document_is_freed_before_the_next_that_needs_its_room_is_read(folder, monkeypatch):
    prefixes, held, read = weakref.WeakSet(), [], prefill.Prefiller.read

    def counted(self, prompt):
        context, logits = read(self, prompt)
        prefixes.add(context.prefix)
        held.append(len(prefixes))
        return context, logits

    monkeypatch.setattr(prefill.Prefiller, "read", counted)
    for room, most in ((5000, 3), (900, 1)):
        leave_room_for(room, monkeypatch)
        held.clear()
        answers(folder, [each for document in range(3) for each in questions(document, 30, 2)])
        assert max(held) == most


def test_short_prompts_are_batched_as_far_as_free_memory_allows(folder, calls, monkeypatch):
    leave_room_for(1000, monkeypatch)
    answers(folder, [Request((user(f"Go {n:02}"),), Sampling(max_tokens=2)) for n in range(32)])
    assert max(rows for rows, _ in calls) == 1000 // (2 * 24 + 128)


def test_a_prompt_that_cannot_fit_is_refused_before_the_tower_runs(folder, monkeypatch):
    towers, encode = [], transformers.Qwen3VLModel.get_image_features
    monkeypatch.setattr(
        transformers.Qwen3VLModel, "get_image_features", lambda *a, **k: towers.append(1) or encode(*a, **k)
    )
    leave_room_for(500, monkeypatch)
    [short], [long] = questions(0, 1, 1), questions(1, 30, 1)
    endless = Request((user(*long.images * 70),))
    memory_full, context_full, fine = answers(folder, [long, endless, short])
    assert (type(memory_full), memory_full.tokens, memory_full.limit) == (vlmcall.TooLong, 566, 500)
    assert "memory" in memory_full.reason
    assert (context_full.reason, context_full.limit) == ("too long for the model's context", 32768)
    assert (fine.output_tokens, len(towers)) == (6, 1)


def test_a_batch_that_runs_out_of_memory_gives_the_same_replies_in_halves(folder, calls):
    requests = questions(0, 10, 8)
    expected = answers(folder, requests)
    calls.clear()
    calls.fails = lambda rows, _: rows > 2
    assert answers(folder, requests) == expected
    assert [rows for rows, _ in calls if rows > 2] == [8, 4, 4]
    assert sum(tokens > 150 for _, tokens in calls) == 1


def test_only_the_request_that_cannot_fit_alone_fails(folder, calls):
    before, [huge], after = questions(0, 1, 2), questions(1, 20, 1), questions(2, 1, 2)
    expected = answers(folder, before + after)
    calls.clear()
    calls.fails = lambda _, tokens: tokens > 300
    got = answers(folder, [*before, huge, *after])
    failure = got.pop(2)
    assert got == expected
    assert (type(failure), failure.tokens, failure.limit) == (vlmcall.TooLong, 386, None)
    assert "memory" in failure.reason
    assert sum(tokens > 300 for _, tokens in calls) == 2


def test_a_request_that_fails_beside_others_is_answered_alone(folder, calls):
    requests = questions(0, 1, 2) + questions(1, 20, 1)
    expected = answers(folder, requests)
    calls.clear()
    calls.fails = lambda _, tokens: tokens > 300 and (2, 1) not in calls
    assert answers(folder, requests) == expected
    assert sum(tokens > 300 for _, tokens in calls) == 2


def test_a_reply_that_outgrows_memory_alone_fails(folder, calls):
    calls.fails = lambda _, tokens: tokens == 1
    assert [type(each) for each in answers(folder, questions(0, 1, 2))] == [vlmcall.TooLong] * 2


def test_a_family_that_cannot_share_survives_too(tmp_path, monkeypatch):
    folder = tiny_model("text", tmp_path / "m", text={"model_type": "mistral", "sliding_window": 8})
    forward = transformers.MistralModel.forward

    def limited(self, input_ids, **named):
        if input_ids.shape[1] > 100:
            torch.empty(2**60, dtype=torch.uint8)
        return forward(self, input_ids, **named)

    monkeypatch.setattr(transformers.MistralModel, "forward", limited)
    long, short = answers(
        folder, [Request((user(text),), Sampling(max_tokens=1)) for text in ("a" * 99, "a")]
    )
    assert (type(long), short.output_tokens) == (vlmcall.TooLong, 1)
