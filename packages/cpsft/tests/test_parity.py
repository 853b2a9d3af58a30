"""Packed, shared and split over ranks, a step has the loss and gradients of one unpacked stock model."""

import pytest

from cpsft.families import TEXT_MODELS
from tiny_models import FAMILIES, tiny_model
from training_checks import on_ranks, packed_gradients, relative_error, stock_gradients

WHOLE = {"examples_per_step": 6, "train_tower": True, "activation_checkpointing": False}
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
    return on_ranks(request.param, cases, tmp_path_factory.mktemp("ranks"))


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_ranks_match_one_unpacked_process(ring_results, reference, family, variant):
    assert_same(ring_results[family, variant][-1], reference(family))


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


def test_logits_in_chunks_give_the_same_gradients(configure, reference, monkeypatch):
    monkeypatch.setattr("cpsft.loss.LOGITS_AT_ONCE", 2000)
    assert_same(packed_gradients(configure(**WHOLE)), reference("qwen3_vl"))
