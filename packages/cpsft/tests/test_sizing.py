"""Packs are sized from GPUs that are only described here, while the training runs on the CPU."""

import contextlib
import pickle
from pathlib import Path
from unittest import mock

import pytest

import cpsft
import runkit
from cpsft.images import read_size
from cpsft.loop import StageRun
from cpsft.packing import items_of
from cpsft.planning import _Planner
from cpsft.records import Record
from meta_training import long_documents, weightless_model
from model_sizes import SIZES
from runkit import Gpu, GpuInUse, UserError
from tiny_models import VISION_FAMILIES
from training_checks import train_with_sigterm

LORA = cpsft.Training(lora=cpsft.Lora())
# A tiny model needs the loss's 0.8 GB and little more, so this leaves room for a few thousand tokens.
SMALL = 2.965


@pytest.fixture
def gpus(monkeypatch):
    def gpus(total=80, free=None, *, count=1, capability=(9, 0), host=1000):
        free = total - 0.5 if free is None else free
        found = [Gpu("Card", capability, int(total * 1e9), int(free * 1e9))] * count
        monkeypatch.setattr(runkit, "find_gpus", lambda: found)
        monkeypatch.setattr("cpsft.machine.host_memory", lambda: host * 1e9)

    return gpus


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return str(weightless_model(tmp_path_factory.mktemp("8B"), **SIZES["8B"]))


def stop_after_one_step(config):
    real_step = StageRun.step

    def step(run, number, *rest):
        if number > 1:
            raise KeyboardInterrupt
        return real_step(run, number, *rest)

    with mock.patch.object(StageRun, "step", step), contextlib.suppress(KeyboardInterrupt):
        cpsft.train(config)


def test_packs_follow_the_free_memory_of_gpu_and_host(gpus, large):
    def tokens(*sizes, when_free=False, **more):
        gpus(*sizes, **more)
        return cpsft.fit(large, LORA, when_free=when_free).pack_tokens

    whole = cpsft.fit(large, LORA, gpu_memory=80).pack_tokens
    assert tokens(80) == tokens(80, 78.5) == tokens(80, 0, when_free=True) == whole
    assert whole / 2 < tokens(80, 60) < whole < tokens(80, count=2) == 262_144
    assert tokens(80, host=16) < tokens(80, host=64) < whole
    # The ranks share the host.
    assert tokens(24, count=4, host=12) < tokens(24, count=4, host=48)


@pytest.mark.parametrize(
    ("machine", "settings", "error", "message"),
    [
        ({"free": 8}, {}, GpuInUse, "only 8.0 GB of a GPU's 80 GB is free.* stop what holds it"),
        ({"free": 30}, {}, GpuInUse, "only 30.0 GB"),
        ({"free": 50}, {"pack_tokens": 200_000}, GpuInUse, "only 50.0 GB"),
        ({}, {"pack_tokens": 262_144}, UserError, "262,144 tokens, but only 22.,... fit on 1 GPU of 80 GB"),
        ({"free": 8}, {"lora": None}, UserError, r"takes about 15\d\.\d GB a GPU .* set lora = {}"),
        ({"total": 16}, {}, UserError, "13.2 GB can be used on 1 GPU of 16 GB; choose a smaller model"),
        ({"capability": (7, 5)}, {}, UserError, "needs Ampere"),
        ({}, {"precision": "fp32"}, UserError, "has no fp32"),
        ({"count": 2}, {"ranks": 4}, UserError, "ranks is 4, but this machine has 2 GPUs"),
    ],
)
def test_what_cannot_train_is_one_line_before_any_weights(
    gpus, large, data, tmp_path, machine, settings, error, message
):
    gpus(**machine)
    training = LORA.model_copy(update=settings)
    config = cpsft.TrainConfig(model=large, data=data("qwen3_vl"), out=tmp_path, train=training)
    for call in (lambda: cpsft.check_model(large, training), lambda: cpsft.train(config)):
        with pytest.raises(UserError, match=message) as caught:
            call()
        assert caught.type is error
        assert "\n" not in str(caught.value)


def test_no_example_is_lost_to_another_process(gpus, large, tmp_path):
    gpus(80, 52)
    config = cpsft.TrainConfig(model=large, data=long_documents(tmp_path, [336], 1), out=tmp_path, train=LORA)
    assert cpsft.fit(large, LORA).pack_tokens > 100_000
    with pytest.raises(GpuInUse):
        cpsft.plan(config)


def test_planning_fetches_no_weights(configure):
    config = configure()
    with mock.patch("cpsft.families.locate_model", return_value=Path(config.model)) as locate:
        cpsft.plan(config)
        cpsft.fit(config.model, config.train)
    assert [call.kwargs for call in locate.call_args_list] == [{"weights": False}] * 2


def test_all_gpus_train_unless_ranks_says_otherwise(gpus, configure, capsys):
    gpus(count=2)
    summary = cpsft.train(configure(examples_per_step=6))
    assert "trains on 2 GPUs of 80 GB in rings of 1" in capsys.readouterr().err
    with mock.patch("cpsft.training.launch", side_effect=AssertionError):
        alone = cpsft.train(configure(examples_per_step=6, ranks=1))
    assert summary.gradient_norms == pytest.approx(alone.gradient_norms, rel=1e-5)


def test_unset_ranks_hash_as_in_the_first_release_and_stay_unset():
    unset, one = cpsft.Training(), cpsft.Training(ranks=1)
    assert unset.fingerprinted()["ranks"] == 1
    assert runkit.fingerprint(unset) == runkit.fingerprint(one)
    for training in (unset, one):
        copy = pickle.loads(pickle.dumps(training.relative_to(Path()).in_stage(0)))
        assert cpsft.Training(**copy.model_dump()).ranks == training.ranks


def test_a_run_keeps_its_sizing_and_needs_no_gpu_once_it_is_finished(gpus, configure, tmp_path):
    data = long_documents(tmp_path, [10, 11], 2, 50)
    config = configure(file=data, examples_per_step=2, checkpoint_steps=1, min_side=200)

    def tokens(training=config.train):
        return cpsft.fit(config.model, training, out=config.out).pack_tokens

    gpus(SMALL)
    first = tokens()
    assert all(item.lowered for item in items_of(cpsft.plan(config).stages[0].steps[0]))
    stop_after_one_step(config)

    gpus(80)
    assert tokens() == first < tokens(config.train.model_copy(update={"seed": 1}))
    gpus(80, 1)
    for call in (tokens, lambda: cpsft.train(config)):
        with pytest.raises(GpuInUse):
            call()
    gpus(SMALL - 0.004)
    with pytest.raises(UserError, match="this run began with packs of"):
        cpsft.train(config)
    gpus(80)
    steps, summary = train_with_sigterm(config, None)
    assert steps == [[2], []]
    assert Record.read(summary.model).sizing.pack_tokens == [first]

    gpus(80, 0, count=8)
    with mock.patch.multiple("cpsft.training", launch=None, joined_world=None):
        assert (tokens(), cpsft.train(config)) == (first, summary)


def test_a_run_of_the_first_release_resumes_under_its_own_rules(gpus, configure):
    config = configure("idefics3", examples_per_step=2, checkpoint_steps=1)
    today, real_plan = cpsft.plan(config), _Planner.plan
    with mock.patch.object(_Planner, "plan", lambda planner, _: real_plan(planner, None)):
        stop_after_one_step(config)
    gpus(80)
    kept = cpsft.plan(config).stages[0]
    assert kept.fingerprint != today.stages[0].fingerprint
    assert {item.canvas for step in kept.steps for item in items_of(step)} >= {128, 192}
    assert train_with_sigterm(config, None)[0] == [[2, 3], []]
    changed = config.model_copy(update={"train": config.train.model_copy(update={"seed": 1})})
    assert cpsft.plan(changed).sizing is not None


@pytest.mark.parametrize("family", VISION_FAMILIES)
def test_fit_never_counts_fewer_tokens_than_training(configure, family):
    config = configure(family, max_side=100, min_side=100)
    fit = cpsft.fit(config.model, config.train)
    assert (fit.ranks, fit.gpu_memory_gb, fit.max_images) == (1, None, None)
    for item in [
        item for step in cpsft.plan(config).stages[0].steps for item in items_of(step) if item.prefix
    ]:
        example = item.line.read()
        texts = [part.text for message in example.messages for part in message.content if part.text]
        sizes = [read_size(str(config.data.parent / name)) for name in example.images]
        counted = fit.turn_tokens + sum(map(fit.text_tokens, texts)) + sum(map(fit.image_tokens, sizes))
        assert item.tokens <= counted <= item.tokens + 10
