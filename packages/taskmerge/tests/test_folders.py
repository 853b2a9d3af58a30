"""What is read beside the weights, what is written beside them, and where."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import taskmerge
from runkit import UserError
from taskmerge import destination
from taskmerge.cli import main
from taskmerge.tensors import StoredTensor


@pytest.fixture
def weights(bench):
    return {"a": bench.random(64), "b": bench.random(64)}


@pytest.fixture
def pair(bench, weights):
    return bench.save("base", weights), bench.save("tuned", bench.trained(weights), shards=2)


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def test_each_part_comes_whole_from_the_tuned_model_if_it_has_it(bench, weights):
    old = {
        "chat_template.json": {"chat_template": "old"},
        "preprocessor_config.json": {"size": 2048},
        "generation_config.json": {"eos_token_id": 2},
        "modeling_thing.py": "pass",
        "pytorch_model.bin": "stale",
        "README.md": "about the base",
    }
    new = {"chat_template.jinja": "new", "processor_config.json": {"size": 512}, "optimizer.pt": "state"}
    base = bench.save("base", weights, config={"torch_dtype": "bfloat16", "rope_theta": 1}, files=old)
    tuned = bench.save("tuned", weights, config={"rope_parameters": {"rope_theta": 9}}, files=new)
    report = bench.merge(base, tuned, dtype="float32")
    assert {name: Path(source).name for name, source in report.outputs[0].files.items()} == {
        "chat_template.jinja": "tuned",
        "processor_config.json": "tuned",
        "config.json": "base",
        "generation_config.json": "base",
        "modeling_thing.py": "base",
    }
    written = {path.name for path in bench.out.iterdir()}
    assert written == {*report.outputs[0].files, "model.safetensors", "taskmerge.json"}
    assert bench.json("config.json") == {"torch_dtype": "float32", "rope_theta": 1}
    assert "own chat template" in report.notes[0]
    assert "rope_theta from 1 to 9" in report.notes[1]

    for options, source in [({"alpha": 0}, base), ({"files_from": "base"}, base), ({"alpha": 1}, tuned)]:
        files = bench.merge(base, tuned, overwrite=True, **options).outputs[0].files
        assert {files[name] for name in files if name.startswith(("config", "chat"))} == {str(source)}


@pytest.mark.parametrize(("theta", "context"), [(1, 512), (9, 128)])
def test_a_longer_context_is_kept_unless_its_positions_differ(theta, context, bench, weights):
    def model(name, theta, context):
        text = {"rope_theta": theta, "max_position_embeddings": context}
        return bench.save(name, weights, config={"text_config": text})

    report = bench.merge(model("base", 1, 128), model("tuned", theta, 512))
    assert bench.json("config.json")["text_config"] == {"rope_theta": 1, "max_position_embeddings": context}
    assert any("max_position_embeddings" in note for note in report.notes) == (context == 128)


def test_a_template_inside_the_tokenizer_config_is_neither_lost_nor_shadowed(bench, weights):
    def model(name, **files):
        return bench.save(name, weights, files={f"{k.replace('__', '.')}": v for k, v in files.items()})

    inside = model("inside", tokenizer_config__json={"chat_template": "inside"})
    for other in (model("file", chat_template__jinja="file"), model("none", tokenizer_config__json={})):
        pair = (other, inside) if other.name == "file" else (inside, other)
        bench.merge(*pair, overwrite=True)
        assert (bench.out / "chat_template.jinja").read_text() == "inside"


def test_a_pretrained_vector_does_not_bring_its_stop_token(bench, weights):
    def model(name, stop):
        files = {"generation_config.json": {"eos_token_id": stop}, "chat_template.jinja": "same"}
        return bench.save(name, bench.trained(weights), files=files)

    bench.merge(model("instruct", 2), model("cpt", 0), origin=model("pretrained", 0))
    assert bench.json("generation_config.json") == {"eos_token_id": 2}


def test_the_record_repeats_the_merge(bench, pair):
    bench.merge(*pair, alpha=[0.1, 0.4], rounding="stochastic", seed=3, patterns={"b": 0.9})
    record = bench.json("alpha-0.4/taskmerge.json")
    assert set(record["inputs"]) == set(map(str, pair))
    taskmerge.run_recipe(taskmerge.Recipe(**record["recipe"], out=bench.folder / "again"))
    bench.assert_holds(bench.load(bench.out / "alpha-0.4"), bench.folder / "again")

    stored = json.loads((Path(__file__).parent / "record-1.json").read_text())
    assert (stored["format"], stored.keys()) == (record["format"], record.keys())
    assert taskmerge.Recipe(**stored["recipe"], out="x").vectors[0].weight == (0.25,)


def cut_short(folder):
    shard = folder / "model-00002-of-00002.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])


def only_pickles(folder):
    for path in folder.glob("model*"):
        path.unlink()
    (folder / "pytorch_model.bin").touch()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (cut_short, "00002.safetensors is truncated"),
        (only_pickles, "pytorch_model.bin holds pickled weights"),
        (shutil.rmtree, "tuned' is not a folder"),
        (lambda folder: (folder / "model-00001-of-00002.safetensors").unlink(), "safetensors is missing"),
        (lambda folder: (folder / "model.safetensors").write_text("version https://git-lfs"), "damaged"),
        (lambda folder: (folder / "model.safetensors.index.json").write_text("{}"), "no weight_map"),
        (lambda folder: (folder / "config.json").write_text("[]"), "config.json does not hold"),
        (
            lambda folder: (folder / "config.json").write_text('{"quantization_config": {"bits": 4}}'),
            "quantised",
        ),
    ],
)
@pytest.mark.parametrize("dry_run", [False, True])
def test_bad_folders_are_named(bench, pair, damage, message, dry_run):
    damage(pair[1])
    bench.refuses(*pair, message, dry_run=dry_run)


def test_inputs_and_other_folders_are_never_replaced(bench, pair):
    linked = bench.folder / "linked"
    linked.mkdir()
    (linked / "model.safetensors").symlink_to(pair[0] / "model.safetensors")
    before = {path: path.read_bytes() for path in bench.folder.rglob("*.*")}
    for base, out, message in [
        (pair[0], pair[1], "holds the input"),
        (linked, pair[0], "holds the input"),
        (pair[0], bench.folder, "not a model's folder"),
        (pair[0], pair[0] / "config.json", "not a model's folder"),
        (pair[0], Path(), "working folder"),
    ]:
        with pytest.raises(UserError, match=message):
            bench.merge(base, pair[1], out=out, overwrite=True)
    assert {path: path.read_bytes() for path in bench.folder.rglob("*.*")} == before


def test_a_model_is_replaced_only_when_asked_and_only_by_a_whole_one(bench, pair, weights):
    bench.merge(*pair, alpha=0)
    with pytest.raises(UserError, match="--overwrite"):
        bench.merge(*pair)
    with pytest.raises(UserError, match="NaN"):
        bench.merge(pair[0], bench.save("diverged", weights | {"b": weights["b"] / 0}), overwrite=True)
    bench.assert_holds(weights)


def test_a_killed_merge_is_cleared_and_a_running_one_is_respected(bench, pair):
    with destination.publishing([bench.out], overwrite=False) as (partial,):
        with pytest.raises(UserError, match="another merge is writing"):
            bench.merge(*pair)
        assert partial.exists()
    partial.mkdir()
    bench.merge(*pair)
    assert {path.name for path in bench.folder.iterdir()} == {"base", "tuned", "out"}


@pytest.mark.parametrize("dry_run", [False, True])
def test_free_space_is_checked_for_the_whole_sweep(bench, pair, monkeypatch, dry_run):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=400))
    bench.refuses(*pair, "free some space", alpha=[0.1, 0.2], dry_run=dry_run)
    assert bench.merge(*pair, dry_run=dry_run).bytes_each == 256


def test_a_dry_run_reads_no_values_and_writes_nothing(bench, pair, monkeypatch):
    monkeypatch.delattr(StoredTensor, "blocks")
    monkeypatch.delattr(taskmerge.tensors.Tensor, "blocks")
    report = json.loads(run("merge", *pair, "--out", bench.out, "--dry-run", "--json").stdout)
    assert (report["parameters"], report["outputs"][0]["realised"]) == (128, None)
    assert not bench.out.exists()


def test_the_commands_agree_and_a_recipe_is_read_from_its_own_folder(bench, pair):
    result = run("merge", *pair, "--alpha", "-0.5", "--pattern", "b=1", "--out", bench.folder / "direct")
    assert "alpha -0.5, realised -0.5" in result.stdout
    recipe = bench.folder / "recipe.toml"
    recipe.write_text(
        'base = "base"\nout = "out"\n[[vectors]]\ntuned = "tuned"\nweight = -0.5\npatterns.b = 1'
    )
    assert run("run", recipe).exit_code == 0
    bench.assert_holds(bench.load(bench.folder / "direct"))

    recipe.write_text(recipe.read_text().replace("weight", "wieght"))
    result = run("run", recipe, "--overwrite")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "did you mean 'vectors.weight'" in result.stderr


@pytest.mark.parametrize("option", ["--alpha=nan", "--alpha=0,25", "--pattern=vision", "--pattern=a=inf"])
def test_bad_options_are_refused(bench, pair, option):
    result = run("merge", *pair, "--out", bench.out, option)
    assert result.exit_code != 0
    assert "Error:" in result.stderr
    assert not bench.out.exists()


def test_help_imports_nothing_heavy_and_a_merge_imports_no_torch(bench, pair):
    script = """
import sys, taskmerge.cli
assert not {"numpy", "llvmlite", "pydantic"} & sys.modules.keys()
taskmerge.merge(*sys.argv[1:3], out=sys.argv[3])
assert not {"torch", "transformers"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, *pair, bench.out], check=True)


def test_an_input_that_is_saved_again_during_the_merge_is_refused(bench, pair, weights, monkeypatch):
    later, blocks = bench.save("later", bench.trained(weights)), StoredTensor.blocks

    def save_then_read(self, *span):
        if self.name == "b" and self.file.parent == pair[0]:
            shutil.copyfile(later / "model.safetensors", later / "next")
            (later / "next").replace(self.file)
        return blocks(self, *span)

    monkeypatch.setattr(StoredTensor, "blocks", save_then_read)
    bench.refuses(*pair, "base/model.safetensors changed during the merge")


def test_overwriting_spares_a_folder_with_checkpoints_inside(bench, pair, weights):
    bench.save("out", weights)
    checkpoint = bench.save("out/checkpoint-500", weights)
    with pytest.raises(UserError, match=r"holds another model, in \S+checkpoint-500"):
        bench.merge(*pair, overwrite=True)
    bench.assert_holds(weights, checkpoint)


def test_a_training_folder_is_answered_with_the_model_inside_it(bench, pair, weights):
    (bench.folder / "training").mkdir()
    bench.save("training/model", weights)
    bench.refuses(pair[0], bench.folder / "training", r"such as \S+training/model$")


def test_a_config_keeps_its_infinity(bench, weights):
    config = {"time_step_limit": [0.0, float("inf")]}
    bench.merge(bench.save("base", weights, config=config), bench.trained(weights))
    assert bench.json("config.json") == config


def test_alpha_one_keeps_the_config_that_has_the_tower(bench, weights):
    base = bench.save("base", weights | {"visual.w": bench.random(4)}, config={"model_type": "vlm"})
    tuned = bench.save("tuned", bench.trained(weights), config={"model_type": "text"})
    bench.merge(base, tuned, alpha=1, patterns={"visual.*": 0})
    assert bench.json("config.json") == {"model_type": "vlm"}


@pytest.mark.parametrize(("alpha", "owner"), [(0.5, "base"), (1, "tuned")])
def test_remote_code_goes_with_its_config(bench, weights, alpha, owner):
    models = (bench.save(n, weights, config={"n": n}, files={"modeling.py": n}) for n in ("base", "tuned"))
    bench.merge(*models, alpha=alpha)
    assert (bench.out / "modeling.py").read_text() == bench.json("config.json")["n"] == owner


def test_tokenizer_settings_alone_do_not_displace_the_vocabulary(bench, weights):
    tokenizer = {"model": {"vocab": {"a": 0}}}
    base = bench.save("base", weights, files={"tokenizer.json": tokenizer, "tokenizer_config.json": {}})
    bench.merge(base, bench.save("tuned", weights, files={"tokenizer_config.json": {"pad_token": "a"}}))
    assert bench.json("tokenizer.json") == tokenizer
    assert bench.json("tokenizer_config.json") == {"pad_token": "a"}


def test_weights_that_loaders_pass_over_are_named(bench, pair):
    for name in ("value_head", "consolidated"):
        shutil.copyfile(pair[0] / "model.safetensors", pair[1] / f"{name}.safetensors")
    (note,) = bench.merge(*pair).notes
    assert "value_head.safetensors is not among" in note


@pytest.mark.parametrize(
    ("beside", "message"),
    [("non_lora_trainables.bin", "no part of the adapter"), ("model.safetensors", "both a full model and")],
)
def test_weights_beside_an_adapter_are_not_dropped(bench, weights, beside, message):
    config = {"peft_type": "LORA", "lora_alpha": 1}
    adapter = bench.save("adapter", weights, files={"adapter_config.json": config})
    (adapter / "model.safetensors").rename(adapter / "adapter_model.safetensors")
    shutil.copyfile(adapter / "adapter_model.safetensors", adapter / beside)
    bench.refuses(weights, adapter, message)


def test_an_untrained_model_is_not_reported_as_merged_in(bench, weights):
    report = bench.merge(weights, weights)
    assert report.outputs[0].realised == [0]
    assert "in every merged tensor" in report.notes[0]
    assert bench.json("taskmerge.json")["notes"] == report.notes


def test_a_recipe_is_read_from_a_string_path(bench, pair):
    (bench.folder / "r.toml").write_text('base = "base"\nout = "out"\n[[vectors]]\ntuned = "tuned"')
    assert taskmerge.read_recipe(str(bench.folder / "r.toml")).out == bench.out


def test_the_values_begin_on_a_page(bench, pair):
    bench.merge(*pair)
    header_length = int.from_bytes((bench.out / "model.safetensors").read_bytes()[:8], "little")
    assert (8 + header_length) % 4096 == 0
