import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from click.testing import CliRunner
from safetensors.torch import load_file, save_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import cpsft
from cpsft.cli import main
from cpsft.engine import Replicated
from cpsft.export import export
from cpsft.records import Checkpoints, Record
from cpsft.tower import Tower
from runkit import Run, Unfinished, UserError
from tiny_models import FAMILIES, tiny_model
from training_checks import relative_error, stock_gradients, stock_model, stock_training, train_with_sigterm

QUICK = {"examples_per_step": 2, "learning_rate": 1e-3}
CONSTANT = QUICK | {"schedule": "constant", "warmup": 0, "eps": 1e-4}


def tensors(folder):
    return {
        name: value for file in Path(folder).glob("*.safetensors") for name, value in load_file(file).items()
    }


@pytest.mark.parametrize("family", FAMILIES)
def test_output_is_what_adamw_gives_under_the_base_names(configure, family):
    config = configure(family, **CONSTANT, train_tower=True)
    summary = cpsft.train(config)
    losses, norms, expected = stock_training(config)
    model, processor = stock_model(summary.model)
    assert summary.losses == pytest.approx(losses, rel=1e-5)
    assert summary.gradient_norms == pytest.approx(norms, rel=1e-4)
    assert relative_error(model.state_dict(), expected) < 1e-5
    assert tensors(summary.model).keys() == tensors(config.model).keys()
    assert processor.chat_template


def test_a_sharded_bf16_base_keeps_its_files_and_type(configure, tmp_path):
    model, _ = stock_model(tiny_model("mistral3", tmp_path), torch.bfloat16)
    (tmp_path / "model.safetensors").unlink()
    model.save_pretrained(tmp_path, max_shard_size="60KB")
    summary = cpsft.train(configure(**QUICK).model_copy(update={"model": str(tmp_path)}))
    files = {path.name for path in tmp_path.iterdir()}
    assert {path.name for path in summary.model.iterdir()} == files | {"cpsft.json"}
    assert {value.dtype for value in tensors(summary.model).values()} == {torch.bfloat16}


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "text"])
def test_merged_adapters_give_the_loss_that_training_ended_with(configure, data, family):
    config = configure(
        family, **QUICK, lora=cpsft.Lora(), held_out=data(family), activation_checkpointing=True
    )
    summary = cpsft.train(config)
    before, after = summary.held_out_losses
    assert after < before - 0.01
    assert stock_gradients(summary.model, data(family))[0] == pytest.approx(after, rel=1e-5)
    base = tensors(config.model)
    changed = [name for name, value in tensors(summary.model).items() if not torch.equal(value, base[name])]
    assert len(changed) == 2 * 7


@pytest.mark.parametrize("settings", [{}, {"precision": "bf16", "train_tower": True}, {"lora": cpsft.Lora()}])
def test_sigterm_saves_and_the_next_run_goes_on_without_replay(configure, settings):
    whole = cpsft.train(configure(**QUICK, **settings, epochs=2))
    steps, resumed = train_with_sigterm(configure(**QUICK, **settings, epochs=2), 3)
    assert steps == [[1, 2, 3], [4, 5, 6]]
    assert resumed.losses == whole.losses
    torch.testing.assert_close(tensors(resumed.model), tensors(whole.model), rtol=0, atol=0)


def test_a_crash_while_saving_leaves_the_checkpoint_before(configure):
    config, real_save = configure(**QUICK, checkpoint_steps=1), Replicated.save

    def save(engine, folder):
        if list(folder.parent.glob("step-*")):
            (folder / "weights.pt").write_bytes(b"half")
            raise KeyboardInterrupt
        real_save(engine, folder)

    with mock.patch.object(Replicated, "save", save), pytest.raises(KeyboardInterrupt):
        cpsft.train(config)
    assert not (config.out / "model").exists()
    steps, resumed = train_with_sigterm(config, None)
    assert steps == [[2, 3], []]
    assert resumed.losses == cpsft.train(configure(**QUICK)).losses
    assert not list(config.out.glob("checkpoints/stage-*"))


def test_a_kill_while_writing_the_model_costs_no_step(configure):
    config = configure(**QUICK)
    with mock.patch("cpsft.loop.export", side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        cpsft.train(config)
    steps, resumed = train_with_sigterm(config, None)
    assert steps == [[], []]
    whole = cpsft.train(configure(**QUICK))
    torch.testing.assert_close(tensors(resumed.model), tensors(whole.model), rtol=0, atol=0)


def test_the_last_checkpoint_does_not_take_the_models_room(configure):
    config = configure(**QUICK)
    room = mock.Mock(free=2 * Path(config.model, "model.safetensors").stat().st_size)
    with mock.patch("shutil.disk_usage", return_value=room), mock.patch.object(Replicated, "save") as save:
        assert cpsft.train(config).steps == 3
    save.assert_not_called()


def test_sigterm_while_writing_the_model_stops_once_it_is_whole(configure):
    def signalled(*arguments):
        assert callable(signal.getsignal(signal.SIGTERM))
        os.kill(os.getpid(), signal.SIGTERM)
        export(*arguments)

    config = configure(**QUICK)
    with mock.patch("cpsft.loop.export", signalled), pytest.raises(Unfinished, match="was written"):
        cpsft.train(config)
    assert len(Record.read(config.out / "model").losses) == 3


@pytest.mark.parametrize("stopped_after", [2, 3])
def test_other_held_out_examples_are_measured_without_training_again(configure, data, stopped_after):
    config = configure(**QUICK, held_out=data("qwen3_vl"), checkpoint_steps=1)
    save = Checkpoints.save

    def save_and_stop(checkpoints, engine, record):
        save(checkpoints, engine, record)
        if len(record.losses) == stopped_after < 3:
            raise KeyboardInterrupt

    with mock.patch.object(Checkpoints, "save", save_and_stop), contextlib.suppress(KeyboardInterrupt):
        cpsft.train(config)
    steps, summary = train_with_sigterm(config.model_copy(update={"held_out": data("text")}), None)
    assert steps == [[3] if stopped_after < 3 else [], []]
    expected = [stock_gradients(folder, data("text"))[0] for folder in (config.model, summary.model)]
    assert summary.held_out_losses == pytest.approx(expected, rel=1e-5)


def test_a_changed_setting_trains_again_but_a_change_of_mechanics_does_not(configure):
    config = configure(**QUICK)
    first = cpsft.train(config)

    def steps_with(**change):
        changed = config.model_copy(update={"train": cpsft.Training(**QUICK | change)})
        return train_with_sigterm(changed, None)[0][0]

    assert steps_with(workers=1, checkpoint_steps=2) == []
    assert steps_with(learning_rate=1e-4) == [1, 2, 3]
    assert Record.read(first.model).losses != first.losses


def test_a_loss_that_is_not_finite_saves_nothing(configure, models, tmp_path):
    folder = shutil.copytree(models("qwen3_vl"), tmp_path / "broken")
    weights = tensors(folder)
    weights["lm_head.weight"] = weights["lm_head.weight"] * torch.inf
    save_file(weights, folder / "model.safetensors")
    config = configure(**QUICK, checkpoint_steps=1).model_copy(update={"model": str(folder)})
    with pytest.raises(UserError, match="step 1 is not finite"):
        cpsft.train(config)
    assert not list(config.out.rglob("cpsft.json"))


@pytest.mark.parametrize(("cache_gb", "encodings"), [(1, 3), (0, 6)])
def test_a_frozen_tower_sees_each_image_once(configure, cache_gb, encodings):
    with mock.patch.object(Tower, "_encode", autospec=True, side_effect=Tower._encode) as encode:
        cpsft.train(configure(examples_per_step=6, epochs=2, feature_cache_gb=cache_gb))
    assert encode.call_count == encodings


def test_the_second_stage_starts_from_the_first(configure, data):
    stages = [cpsft.Stage(max_pages=1), cpsft.Stage(max_pages=2)]
    config = configure(**QUICK, stages=stages, held_out=data("text"))
    first = cpsft.train(config, last_stage=1)
    assert (first.model.name, first.steps) == ("stage-1", 1)
    steps, both = train_with_sigterm(config, None)
    assert (steps[0], both.model.name, both.steps) == ([1, 2], "model", 3)
    assert both.held_out_losses[2] == pytest.approx(first.held_out_losses[1], rel=1e-5)


def test_tensorboard_gets_every_figure(configure, data):
    config = configure(**QUICK, peak_tflops=0.1, held_out=data("qwen3_vl"), held_out_steps=2)
    summary = cpsft.train(config)
    events = EventAccumulator(str(config.out / "tensorboard" / "stage-1")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx(summary.losses)
    assert [event.step for event in events.Scalars("held_out_loss")] == [0, 2, 3]
    assert all(0 < event.value < 1 for event in events.Scalars("mfu"))
    assert len(events.Scalars("tokens_per_second")) == 3


def test_nothing_of_the_users_is_overwritten(configure):
    config = configure(**QUICK)
    with Run(config.out / "checkpoints"), pytest.raises(UserError, match="another run"):
        cpsft.train(config)
    shutil.copytree(config.model, config.out / "model")
    with pytest.raises(UserError, match="not written by cpsft"):
        cpsft.train(config)
    with pytest.raises(UserError, match="its own base model"):
        cpsft.train(config.model_copy(update={"model": str(config.out / "model")}))


def test_a_record_of_the_first_format_opens():
    record = Record.read(Path(__file__).parent / "formats")
    assert (record.losses, record.held_out_losses) == ([5.5, 5.25], {"0": 5.75})


@pytest.fixture
def recipe(models, data, tmp_path):
    shutil.copytree(data("qwen3_vl").parent, tmp_path / "data")
    (recipe := tmp_path / "config.toml").write_text(
        f"model = '{models('qwen3_vl')}'\ndata = 'data/examples.jsonl'\nout = 'run'\n"
        "[train]\nranks = 2\nexamples_per_step = 2\nlearning_rate = 1e-3\n"
    )
    return recipe


def test_the_commands_plan_and_train_on_two_ranks(configure, recipe, tmp_path):
    assert "after sharing prefixes" in CliRunner().invoke(main, ["plan", str(recipe)]).stdout
    assert not (tmp_path / "run").exists()
    report = json.loads(CliRunner().invoke(main, ["train", str(recipe), "--json"]).stdout)
    assert report["model"] == str(tmp_path / "run" / "model")
    assert report["losses"] == pytest.approx(cpsft.train(configure(**QUICK)).losses, rel=1e-4)


def test_torchrun_trains_and_only_the_first_rank_reports(configure, recipe):
    # torchrun listens on every interface, so it gets a network of its own.
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("no loopback-only network namespace can be had here")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    torchrun += ["--master-addr", "127.0.0.1", "--master-port", "29500"]
    output = subprocess.check_output(
        [*isolated, *torchrun, "-m", "cpsft", "train", recipe, "--json"],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert json.loads(output)["losses"] == pytest.approx(cpsft.train(configure(**QUICK)).losses, rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("[train]\nlearning_rat = 1", "did you mean 'train.learning_rate'"),
        ("[train]\nshard_ranks = 2", "needs zero = 3"),
        ("[train]\ncontext_parallel = 2", "does not divide the 1 ranks"),
        ("[train]\npack_tokens = 30", "5 of 6 examples would be dropped"),
        ("held_out = 'absent.jsonl'", "absent.jsonl does not exist"),
        ("held_out = 'config.toml'", "line 1 (unusable row: is not valid JSON"),
    ],
)
def test_a_mistake_gives_one_line(models, data, tmp_path, change, message):
    (recipe := tmp_path / "config.toml").write_text(
        f"model = '{models('qwen3_vl')}'\ndata = '{data('qwen3_vl')}'\nout = 'run'\n{change}"
    )
    result = CliRunner().invoke(main, ["train", str(recipe)])
    assert result.exit_code == 1
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_training_in_bf16_adds_no_rounding_to_an_fp32_base(configure):
    config = configure(precision="bf16", examples_per_step=2, learning_rate=1e-12)
    trained = tensors(cpsft.train(config).model)
    torch.testing.assert_close(trained, tensors(config.model), rtol=0, atol=1e-9)
