"""Qwen3-VL at its published sizes, without weights: plans for 80 GB, held to peaks on the meta device."""

import functools
import json

import pytest
from click.testing import CliRunner

import cpsft
from cpsft.cli import main
from meta_training import LETTER, long_documents, peak_bytes, weightless_model
from model_sizes import SIZES

PAGES = [25, 30, 60, 104, 200, 336]


@pytest.fixture(scope="module")
def configure(tmp_path_factory):
    @functools.cache
    def model(size, family, layers):
        sizes = SIZES[size] | {
            "text": SIZES[size]["text"] | ({"num_hidden_layers": layers} if layers else {})
        }
        return str(weightless_model(tmp_path_factory.mktemp("model"), family, **sizes))

    def configure(pages, questions=8, trace=1000, odd_share=0, *, size="8B", layers=None, **training):
        folder = tmp_path_factory.mktemp("data")
        return cpsft.TrainConfig(
            model=model(size, "qwen3_vl" if any(pages) else "text", layers),
            data=long_documents(folder, pages, questions, trace, odd_share=odd_share),
            out=folder / "run",
            train=cpsft.Training(**{"lora": cpsft.Lora()} | training),
        )

    return configure


def groups_of(plan):
    return [group for step in plan.stages[0].steps for pack in step for group in pack]


def saving(groups):
    tokens = sum(item.tokens for group in groups for item in group)
    return tokens / (tokens - sum((len(group) - 1) * group[0].prefix_tokens for group in groups))


@pytest.mark.parametrize("trace", [1000, 4000])
@pytest.mark.parametrize("examples_per_step", [None, 8])
def test_no_example_is_lost_and_every_document_runs_once(configure, trace, examples_per_step):
    plan = cpsft.plan(configure(PAGES, trace=trace, examples_per_step=examples_per_step), gpu_memory=80)
    groups = sorted(groups_of(plan))
    assert not plan.drops
    assert list(map(len, groups)) == [8] * len(PAGES)
    for pages, group in zip(PAGES, groups, strict=True):
        # Eight traces of 4,000 tokens are nearly as long as 25 pages, and no sharing saves a trace.
        assert saving([group]) >= (4.7 if (pages, trace) == (25, 4000) else 5)
        assert group[0].lowered == (pages >= 200)


def test_uneven_groups_stay_whole_in_steps_of_eight(configure):
    config = configure([30, 60, 200, 45] * 5, range(6, 9), odd_share=0.05, examples_per_step=8)
    plan = cpsft.plan(config, gpu_memory=80)
    examples = [item.line.read() for group in groups_of(plan) for item in group]
    assert len(groups_of(plan)) == len({(each.images[0], each.messages[0].text) for each in examples}) > 20
    assert len(plan.stages[0].steps) <= 21


def test_a_larger_gpu_gives_short_examples_the_same_steps(configure):
    config = configure([1, 2, 3] * 20, questions=2)
    on_cpu = cpsft.plan(config).stages[0]
    assert len(on_cpu.steps) == 8
    for gpu_memory, ranks in [(48, 1), (80, 1), (141, 8)]:
        plan = cpsft.plan(config, gpu_memory=gpu_memory, ranks=ranks)
        assert plan.stages[0].pack_tokens > on_cpu.pack_tokens
        assert plan.stages[0].steps == on_cpu.steps
        assert plan.report()["stages"][0]["offloaded_gb"] == 0


@pytest.mark.parametrize(
    ("pages", "questions", "examples_per_step", "gpu_memory", "ring"),
    [
        ([1] * 16, 1, 8, 80, 1),
        ([1] * 16, 1, 8, 22, 1),  # packs are cut down to the GPU, not spread over a ring
        ([1] * 16, 4, 8, 80, 4),  # two groups a step
        ([30] * 2, 8, 8, 80, 8),
        ([100] * 8, 1, 8, 80, 2),  # one GPU would need the host
        ([170] * 8, 1, 8, 80, 4),
    ],
)
def test_the_ring_is_the_smallest_that_fits_and_leaves_no_gpu_idle(
    configure, pages, questions, examples_per_step, gpu_memory, ring
):
    config = configure(pages, questions, 100, examples_per_step=examples_per_step)
    (stage,) = cpsft.plan(config, gpu_memory=gpu_memory + 1, ranks=8).report()["stages"]
    assert (stage["context_parallel"], stage["offloaded_gb"]) == (ring, 0)


@pytest.mark.parametrize(
    ("data", "settings", "gpu_memory", "ranks"),
    [
        (([336], 8, 4000), {}, 80, 1),
        (([25], 8, 1000), {"layers": 4}, 80, 1),
        (([80], 8, 1000), {"size": "2B", "lora": None}, 60, 1),
        (([2], 1, 1000), {"size": "2B", "lora": None, "layers": 4}, 80, 1),
        (([10], 2, 1000), {"size": "2B", "activation_checkpointing": False, "layers": 4}, 80, 1),
        (([80], 8, 1000), {"layers": 4}, 80, 4),
        (([80], 8, 1000), {"layers": 4, "attention": "all-gather"}, 80, 8),
        pytest.param(([20], 2, 1000), {"train_tower": True}, 80, 1, marks=pytest.mark.slow),
    ],
)
def test_the_estimate_is_within_a_tenth_of_the_peak(configure, data, settings, gpu_memory, ranks):
    config = configure(*data, **settings)
    plan = cpsft.plan(config, gpu_memory=gpu_memory, ranks=ranks)
    peak = peak_bytes(config, plan) / 1e9
    assert peak < gpu_memory * 75 / 80
    assert plan.report()["stages"][0]["memory_gb"]["total"] == pytest.approx(peak, rel=0.1)


def test_the_command_and_fit_plan_for_a_gpu_that_is_not_there(configure, tmp_path):
    config = configure([336])
    (recipe := tmp_path / "config.toml").write_text(
        f"model = '{config.model}'\ndata = '{config.data}'\nout = 'run'\n[train]\nlora = {{}}"
    )

    def plan(*options):
        return CliRunner().invoke(main, ["plan", str(recipe), *options])

    assert "8 of 8 examples would be dropped" in plan().stderr
    assert "1 GPU of 80 GB" in plan("--gpu-memory", "80").stdout
    one, two = (
        json.loads(plan("--gpu-memory", "80", "--ranks", ranks, "--json").stdout)["stages"][0]
        for ranks in "12"
    )
    assert one["pack_tokens"] < two["pack_tokens"] == 262_144
    assert one["offloaded_gb"] > two["offloaded_gb"]

    fit = cpsft.fit(config.model, config.train, gpu_memory=80)
    assert fit.describe() == f"1 GPU of 80 GB, packs of up to {one['pack_tokens']:,} tokens"
    text = one["longest_pack"] - 336 * fit.image_tokens(LETTER, side := int(*one["lowered"]))
    assert fit.side([LETTER] * 336, text) == side
    assert fit.side([LETTER] * 600, text) is None
