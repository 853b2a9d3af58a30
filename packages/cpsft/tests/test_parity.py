"""Packed, shared and split over ranks, a step has the loss and gradients of one unpacked stock model."""

from pathlib import Path

import pytest
import torch

import cpsft
from cpsft import offload
from cpsft.families import TEXT_MODELS
from cpsft.machine import ALLOCATOR_SHARE, Machine
from cpsft.memory import Memory
from runkit import UserError
from tiny_models import FAMILIES, tiny_model
from training_checks import (
    activation_bytes,
    images_encoded,
    on_ranks,
    packed_gradients,
    relative_error,
    stock_gradients,
    with_flash_attn_stand_in,
    with_inputs_on_host,
    with_onednn,
)

WHOLE = {"examples_per_step": 6, "train_tower": True, "activation_checkpointing": False}
RECOMPUTED = WHOLE | {"activation_checkpointing": True}
VARIANTS = {
    "shared": WHOLE,
    "unshared, recomputed": WHOLE | {"share_prefixes": False, "activation_checkpointing": True},
    "all-gather": WHOLE | {"attention": "all-gather"},
    # Some replicas get no image, or no pack at all.
    "data parallel": WHOLE | {"context_parallel": 1, "pack_tokens": 420},
}


def assert_same(result, expected):
    assert result[0] == pytest.approx(expected[0], rel=1e-5)
    assert relative_error(result[1], expected[1]) < 1e-5
    # The tower's gradient is small beside the language model's, and could hide in the total.
    if tower := {name: grad for name, grad in expected[1].items() if ".vis" in name}:
        assert relative_error(result[1], tower) < 1e-5


@pytest.fixture(scope="module", params=[2, 3])
def ring_results(request, configure, tmp_path_factory):
    cases = {
        (family, name): (packed_gradients, configure(family, **settings))
        for family in FAMILIES
        for name, settings in VARIANTS.items()
    }
    bf16 = WHOLE | {"precision": "bf16"}
    library = configure(**bf16, attention="ring-flash-attn", share_prefixes=False)
    cases |= {
        "ring in bf16": (packed_gradients, configure(**bf16)),
        "all-gather in bf16": (packed_gradients, configure(**bf16, attention="all-gather")),
        "ring-flash-attn in bf16": (with_flash_attn_stand_in, packed_gradients, library),
        "default ring": (packed_gradients, configure(**WHOLE), Machine(request.param)),
        "on the host": (with_inputs_on_host, packed_gradients, configure(**RECOMPUTED)),
        "oneDNN": (with_onednn, packed_gradients, configure(**WHOLE)),
        "images": (images_encoded, configure(**WHOLE, share_prefixes=False)),
        "activations": (activation_bytes, configure(examples_per_step=6)),
    }
    return on_ranks(request.param, cases, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_ranks_match_one_unpacked_process(ring_results, reference, family, variant):
    assert_same(ring_results[family, variant][-1], reference(family))


@pytest.mark.parametrize("case", ["default ring", "on the host"])
def test_where_the_work_is_put_changes_no_gradient(ring_results, reference, case):
    assert_same(ring_results[case][-1], reference("qwen3_vl"))


@pytest.mark.parametrize("layers", [0, 1, 2])
def test_only_as_many_layers_inputs_go_to_the_host_as_must(configure, reference, monkeypatch, layers):
    plan = cpsft.plan(configure(**RECOMPUTED))
    config = configure(**RECOMPUTED, pack_tokens=(tokens := plan.stages[0].longest_pack))
    needed = sum(Memory(plan.costs, config.train, Machine()).parts(tokens, 1, layers).values())
    machine = Machine(gpu=80e9, free=needed + 1 + ALLOCATOR_SHARE * 80e9)
    monkeypatch.setattr(offload, "BLOCK_BYTES", 1000)
    parked, park = [], offload._park
    monkeypatch.setattr(offload, "_park", lambda tensor: parked.append(tensor.numel()) or park(tensor))
    assert_same(packed_gradients(config, machine), reference("qwen3_vl"))
    assert sum(parked) == pytest.approx(layers * tokens * 64, rel=0.05)


@pytest.mark.parametrize("kernel", ["ring", "all-gather", "ring-flash-attn"])
def test_ranks_add_little_to_the_rounding_of_bf16(ring_results, reference, models, data, kernel):
    exact = reference("qwen3_vl")[1]
    _, rounded = stock_gradients(models("qwen3_vl"), data("qwen3_vl"), torch.bfloat16)
    error = relative_error(ring_results[f"{kernel} in bf16"][0][1], exact)
    assert error < 1.25 * relative_error(rounded, exact) < 0.05


def test_each_image_is_encoded_once_on_one_rank(ring_results):
    by_rank = ring_results["images"]
    assert sorted(Path(path).name for paths in by_rank for path in paths) == ["0.png", "1.png", "2.png"]
    assert max(map(len, by_rank)) < 3


def test_activation_memory_falls_with_the_ranks(ring_results, configure):
    by_rank = ring_results["activations"]
    assert max(by_rank) < 1.1 * activation_bytes(configure(examples_per_step=6)) / len(by_rank)


def test_ring_flash_attn_is_refused_in_fp32_and_without_flash_attn(configure):
    settings = {"attention": "ring-flash-attn", "share_prefixes": False}
    with pytest.raises(UserError, match="wrong gradients in fp32"):
        packed_gradients(configure(**settings))
    with pytest.raises(UserError, match="needs flash-attn"):
        packed_gradients(configure(**settings, precision="bf16"))


def test_a_model_that_bypasses_our_attention_is_stopped(configure, monkeypatch):
    monkeypatch.setattr("cpsft.attention.NAME", "sdpa")
    with pytest.raises(UserError, match="would see each other"):
        packed_gradients(configure(**WHOLE))


def test_loss_scale_does_not_depend_on_how_a_step_is_cut_into_packs(configure, reference):
    config = configure(**WHOLE, pack_tokens=190, share_prefixes=False)
    assert len(cpsft.plan(config).stages[0].steps[0]) >= 4
    assert_same(packed_gradients(config), reference("qwen3_vl"))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_one_rank_matches_one_unpacked_process(configure, reference, family, variant):
    assert_same(packed_gradients(configure(family, **VARIANTS[variant])), reference(family))


@pytest.mark.parametrize("model_type", TEXT_MODELS)
def test_every_accepted_text_model_is_exact(configure, data, tmp_path, model_type):
    folder = tiny_model("text", tmp_path, text={"model_type": model_type, "sliding_window": None})
    config = configure("text", **WHOLE).model_copy(update={"model": str(folder)})
    assert_same(packed_gradients(config), stock_gradients(folder, data("text")))


def test_frozen_tower_gets_no_gradient_and_leaves_the_rest_alone(configure, reference):
    _, gradients = packed_gradients(configure(examples_per_step=6))
    expected = {name: grad for name, grad in reference("qwen3_vl")[1].items() if ".visual." not in name}
    assert gradients.keys() == expected.keys()
    assert relative_error(gradients, expected) < 1e-5


@pytest.mark.parametrize("family", ["qwen2_5_vl", "idefics3"])
def test_onednn_products_and_tiled_attention_give_the_same_gradients(configure, reference, family):
    assert_same(with_onednn(packed_gradients, configure(family, **WHOLE)), reference(family))


def test_tiled_attention_is_exact_in_a_ring(ring_results, reference):
    assert_same(ring_results["oneDNN"][-1], reference("qwen3_vl"))


@pytest.mark.slow
def test_a_ring_of_eight_rounds_a_deep_model_no_worse_than_one_rank(configure, tmp_path):
    deep = {"model": str(tiny_model("qwen3_vl", tmp_path / "model", text={"num_hidden_layers": 12}))}
    config = configure(**WHOLE, precision="bf16").model_copy(update=deep)
    _, gradients = on_ranks(8, {"deep": (packed_gradients, config)}, tmp_path)["deep"][-1]
    _, exact = stock_gradients(config.model, config.data)
    assert relative_error(gradients, exact) < 1.25 * relative_error(packed_gradients(config)[1], exact) < 0.05


def test_logits_in_chunks_give_the_same_gradients(configure, reference, monkeypatch):
    monkeypatch.setattr("cpsft.loss.LOGITS_AT_ONCE", 2000)
    assert_same(packed_gradients(configure(**WHOLE)), reference("qwen3_vl"))
