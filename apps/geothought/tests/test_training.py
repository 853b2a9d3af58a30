import subprocess
import sys
import threading

import pytest
import transformers
from PIL import Image
from safetensors.torch import load_file

import consensus
import runkit
from geometry_teacher import Teacher
from geothought.arguments import Arguments, choose_recipe
from tiny_models import tiny_model

QUICK = """
[train]
max_steps = 1
image_size = [56, 56]
[grpo]
max_steps = 1
max_tokens = 4
learning_rate = 1e-3
image_size = [56, 56]
[evaluation]
max_tokens = 2
"""


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    return tiny_model("qwen2_5_vl", tmp_path_factory.mktemp("student"))


def changed(before, after):
    first, second = (load_file(next(folder.glob("*.safetensors"))) for folder in (before, after))
    return any(not first[name].equal(second[name]) for name in first)


def test_run_trains_and_scores_on_diagrams_that_it_never_saw(geothought, problems, student, tmp_path):
    rows = [row for _, row in runkit.read_jsonl(problems)]
    for number in range(len(rows)):
        Image.open(problems.with_name(f"{number}.png")).save(problems.with_name(f"{number}.jpg"))
    runkit.write_jsonl(problems, rows + [row | {"image_path": f"{n}.jpg"} for n, row in enumerate(rows)])
    run = geothought("run", problems, "--student", student, recipe=QUICK)
    assert [(result["name"], result["scored"]) for result in run.report["results"]] == [
        ("base", 1),
        ("trained", 1),
    ]
    assert changed(student, tmp_path / "run/train/model")
    held_out = {row["image_path"] for row in run.rows("held_out")}
    assert held_out & {row["images"][0] for row in run.rows("examples")}
    assert not held_out & {row["images"][0] for row in run.rows("train")}
    assert run.rows("held_out")[0]["question"][:12] not in str(run.rows("train"))


def test_ablations_share_work_and_grpo_changes_weights(
    geothought, problems, student, server, tmp_path, monkeypatch
):
    golds, accuracy = [], consensus.accuracy_reward

    def rewarding(completions, **columns):
        """A model with random weights is never right, so its first reply is made so."""
        golds.append(set(columns["solution"]))
        return accuracy([columns["solution"][0], *completions[1:]], **columns)

    monkeypatch.setattr(consensus, "accuracy_reward", rewarding)
    exam = problems.with_name("exam.jsonl")
    exam.write_text('{"image_path": "0.png", "question": "Find y.", "ground_truth": "1"}')
    report = geothought("ablate", problems, "--student", student, "--test", exam, recipe=QUICK).report
    assert len(report["results"]) == 7
    assert (server.respond.calls["trace"], server.respond.calls["writer"]) == (4, 4)
    assert "2°" not in golds[0]
    assert golds[1] == {"2°"}
    cell = tmp_path / "run/ablation/none-cot"
    assert changed(student, cell / "grpo/model")
    assert changed(cell / "train/model", cell / "sft-grpo/model")
    assert "sft-grpo" in (tmp_path / "run/ablation/exam.md").read_text()


def test_a_killed_build_resumes_without_paying_twice(geothought, problems, server, tmp_path):
    teacher, midway = Teacher(), threading.Event()

    def respond(chat):
        if teacher.calls["vote"] == 60:
            midway.set()
        return teacher(chat)

    server.respond = respond
    options = [str(problems), "--out", str(tmp_path / "run"), "--base-url", server.url]
    with subprocess.Popen(
        [sys.executable, "-c", "from geothought.cli import main; main()", "build", *options]
    ) as build:
        assert midway.wait(120)
        build.kill()
    assert not (tmp_path / "run/data/examples.jsonl").exists()
    report = geothought("build").report
    assert report["statistics"]["origins"] == {"given": 3, "generated": 12}
    assert server.count - sum(each["calls"] for each in report["spending"].values()) <= 20  # those in flight


@pytest.mark.parametrize(
    ("recipe", "size"),
    [("", (64, 48)), ("max_side = 64", (64, 48)), ("image_size = [84, 84]", (84, 84))],
    ids=["default", "shrunk", "stretched"],
)
def test_training_and_evaluation_show_a_diagram_at_one_size(
    recipe, size, geothought, problems, student, monkeypatch
):
    if "max_side" in recipe:
        for path in problems.parent.glob("*.png"):
            Image.open(path).resize((256, 192)).save(path)
    sizes, preprocess = [], transformers.Qwen2VLImageProcessor.preprocess

    def recording(processor, images, *arguments, **options):
        sizes.extend(image.size for image in transformers.image_utils.make_flat_list_of_images(images))
        return preprocess(processor, images, *arguments, **options)

    monkeypatch.setattr(transformers.Qwen2VLImageProcessor, "preprocess", recording)
    recipe = f'method = "sft+grpo"\n[train]\nmax_steps = 1\n{recipe}\n[grpo]\nmax_steps = 1\nmax_tokens = 2\n'
    geothought("train", problems, "--student", student, recipe=recipe + "[evaluation]\nmax_tokens = 1")
    trained_on = len(sizes)
    geothought("run")
    assert 0 < trained_on < len(sizes)
    assert set(sizes) == {size}


@pytest.mark.parametrize("name", ["paper-qwen2.5-vl", "paper-internvl3"])
def test_the_papers_recipes_stretch_diagrams_in_every_stage(name):
    recipe = choose_recipe(Arguments(recipe=name))
    assert recipe.train.image_size == recipe.grpo_settings.image_size == recipe.diagram_size[1] == (336, 336)
