"""DeepSpeed on four ranks, two to a ring, against torch's AdamW on one unpacked stock model."""

import pytest
import torch

import cpsft
import tracefmt
from tiny_models import FAMILIES, tiny_model
from training_checks import (
    memory_growth_while_loading,
    on_ranks,
    packed_gradients,
    relative_error,
    share_of_weights_kept,
    stock_gradients,
    stock_model,
    stock_training,
    train_with_late_kill,
    train_with_sigterm,
    with_inputs_on_host,
    with_onednn,
    with_partitioning,
)

# With Adam's usual epsilon, gradients that are zero but for rounding become full-sized steps.
THREE_STEPS = {"examples_per_step": 6, "epochs": 3, "pack_tokens": 300, "learning_rate": 1e-3, "eps": 1e-4}
THREE_STEPS |= {"schedule": "constant", "warmup": 0, "train_tower": True, "context_parallel": 2}
EXACT = {
    "ZeRO-3": {"zero": 3},
    "ZeRO-3 in two replica groups": {"zero": 3, "shard_ranks": 2},
    "ZeRO-3, frozen tower": {"zero": 3, "train_tower": False},
    "ZeRO-2": {"zero": 2},
    "replicated": {},
}
RESUMED = {
    "ZeRO-3 in bf16": {"zero": 3, "shard_ranks": 2, "precision": "bf16"},
    "ZeRO-3 with LoRA": {
        "zero": 3,
        "lora": cpsft.Lora(),
        "train_tower": False,
        "activation_checkpointing": True,
    },
    "ZeRO-2 in bf16": {"zero": 2, "precision": "bf16"},
}
# These keep the DeepSpeed settings that users get; all others are made to partition a tiny model.
AS_SHIPPED = {"ZeRO-3, frozen tower", "ZeRO-2 in bf16", "ZeRO-2 in bf16, resumed", "kept as shipped"}
OTHER_FAMILIES = [family for family in FAMILIES if family != "qwen3_vl"]
STAGES = [cpsft.Stage(max_pages=1, shard_ranks=2), cpsft.Stage(max_pages=2, context_parallel=4)]
# Far below what a bf16 weight can take up.
SMALL_STEP = {"precision": "bf16", "learning_rate": 1e-6, "epochs": 1}


@pytest.fixture(scope="module")
def runs(configure, data, tmp_path_factory):
    def config(settings):
        return configure(**THREE_STEPS | settings, held_out=data("qwen3_vl"))

    large = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": 24}
    folder = tiny_model("text", tmp_path_factory.mktemp("large"), text=large)
    cases = {name: (cpsft.train, config(settings)) for name, settings in (EXACT | RESUMED).items()}
    cases |= {
        f"{name}, resumed": (train_with_sigterm, config(settings), 1) for name, settings in RESUMED.items()
    }
    for family in OTHER_FAMILIES:
        cases[family] = cpsft.train, configure(family, **THREE_STEPS | {"zero": 3, "epochs": 2})
    cases["on the host"] = with_inputs_on_host, cpsft.train, config(RESUMED["ZeRO-3 with LoRA"])
    cases["stages"] = cpsft.train, config({"zero": 3, "stages": STAGES, "epochs": 1})
    cases["small step", 2] = cpsft.train, configure(**THREE_STEPS | SMALL_STEP, zero=2)
    cases["late kill"] = train_with_late_kill, config(SMALL_STEP | {"zero": 3}), data("text")
    cases["kept as shipped"] = share_of_weights_kept, configure(zero=3, activation_checkpointing=False)
    cases["kept"] = with_onednn, *cases["kept as shipped"]
    cases["loading"] = (
        memory_growth_while_loading,
        configure("text", zero=3).model_copy(update={"model": str(folder)}),
    )
    folder = tmp_path_factory.mktemp("deep")
    deep = {"model": str(tiny_model("qwen3_vl", folder / "model", text={"num_hidden_layers": 12}))}
    whole = {"examples_per_step": 6, "train_tower": True}
    cases["deep"] = packed_gradients, configure(**whole, precision="bf16").model_copy(update=deep)
    brief = tracefmt.make_example("brief", system=None, user=["long " * 60], answer="4")
    tracefmt.write_examples(folder / "brief.jsonl", [brief])
    cases["brief"] = packed_gradients, configure(**whole, file=folder / "brief.jsonl")
    partitioned = {
        name: case if name in AS_SHIPPED else (with_partitioning, *case) for name, case in cases.items()
    }
    results = on_ranks(4, partitioned, tmp_path_factory.mktemp("ranks"))
    return {name: (cases[name][1], by_rank[-1]) for name, by_rank in results.items()}


def weights(folder):
    return stock_model(folder)[0].state_dict()


def update(after, config):
    return {name: after[name] - before for name, before in weights(config.model).items()}


@pytest.mark.parametrize("name", [*EXACT, *OTHER_FAMILIES])
def test_steps_match_one_process(runs, name):
    config, summary = runs[name]
    losses, norms, expected = stock_training(config)
    assert summary.losses == pytest.approx(losses, rel=1e-5)
    assert summary.gradient_norms == pytest.approx(norms, rel=1e-5)
    assert summary.held_out_losses[:1] == pytest.approx(losses[:1] if config.held_out else [], rel=1e-5)
    assert relative_error(weights(summary.model), expected) < 1e-5
    assert relative_error(update(weights(summary.model), config), update(expected, config)) < 1e-4


@pytest.mark.parametrize("name", ["ZeRO-3 in bf16", "ZeRO-2 in bf16"])
def test_bf16_follows_fp32(runs, name):
    assert runs[name][1].losses == pytest.approx(runs["replicated"][1].losses, rel=5e-3)
    assert runs[name][1].gradient_norms == pytest.approx(runs["replicated"][1].gradient_norms, rel=3e-2)


def test_sharded_adapters_match_one_process(runs, configure):
    config, summary = runs["ZeRO-3 with LoRA"]
    alone = cpsft.train(
        configure(**THREE_STEPS | RESUMED["ZeRO-3 with LoRA"] | {"zero": 0, "context_parallel": 1})
    )
    assert relative_error(update(weights(summary.model), config), update(weights(alone.model), config)) < 1e-3


def test_sharded_training_is_the_same_with_activations_on_the_host(runs):
    assert runs["on the host"][1].gradient_norms == runs["ZeRO-3 with LoRA"][1].gradient_norms


def test_two_sharded_stages_match_one_process(runs, configure):
    config, summary = runs["stages"]
    stages = [cpsft.Stage(max_pages=stage.max_pages) for stage in STAGES]
    alone = cpsft.train(configure(**THREE_STEPS | {"context_parallel": 1, "stages": stages, "epochs": 1}))
    assert summary.steps == 2
    assert summary.losses == pytest.approx(alone.losses, rel=1e-5)
    assert relative_error(update(weights(summary.model), config), update(weights(alone.model), config)) < 1e-3


@pytest.mark.parametrize("zero", [0, 2, 3])
def test_an_update_too_small_for_bf16_reaches_an_fp32_output(runs, configure, zero):
    config = configure(**THREE_STEPS | SMALL_STEP | {"context_parallel": 1})
    summary = {2: runs["small step", 2][1], 3: runs["late kill"][1][1]}.get(zero) or cpsft.train(config)
    expected = update(stock_training(config)[2], config)
    assert relative_error(update(weights(summary.model), config), expected) < 0.2


def test_zero_3_lets_go_of_a_layers_weights_after_its_forward_pass(runs):
    assert runs["kept"][1] < 0.2 < runs["kept as shipped"][1]


def test_a_kill_while_writing_costs_no_step_nor_do_other_held_out_examples(runs, data):
    config, (steps, summary) = runs["late kill"]
    assert steps == [[], []]
    assert summary.held_out_losses == pytest.approx(
        [stock_gradients(config.model, data("text"))[0]] * 2, rel=5e-3
    )


@pytest.mark.parametrize("name", RESUMED)
def test_stopping_and_resuming_gives_the_same_weights(runs, name):
    steps, resumed = runs[f"{name}, resumed"][1]
    assert steps == [[1], [2, 3]]
    torch.testing.assert_close(weights(resumed.model), weights(runs[name][1].model), rtol=0, atol=0)


def test_a_ring_of_four_rounds_a_deep_model_no_worse_than_one_rank(runs):
    config, (_, gradients) = runs["deep"]
    _, exact = stock_gradients(config.model, config.data)
    assert relative_error(gradients, exact) < 1.25 * relative_error(packed_gradients(config)[1], exact) < 0.05


def test_three_ranks_without_a_label_and_four_without_an_image(runs):
    config, (loss, gradients) = runs["brief"]
    expected_loss, expected = stock_gradients(config.model, config.data)
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert relative_error(gradients, expected) < 1e-5
    assert not any(grad.any() for name, grad in gradients.items() if name not in expected)


def test_no_rank_holds_the_whole_model_while_loading(runs):
    config, (growth, held) = runs["loading"]
    whole = sum(tensor.nbytes for tensor in weights(config.model).values())
    assert held == pytest.approx(whole / 4, rel=0.01)
    assert growth < 0.6 * whole
