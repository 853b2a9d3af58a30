import json

import pytest
from PIL import Image

import runkit
from geothought import Pipeline
from geothought.arguments import RECIPES


def read(path):
    return [row for _, row in runkit.read_jsonl(path)]


def test_csv_and_the_r1v_parquet_layout_give_the_same_problems(geothought, problems, tmp_path, monkeypatch):
    import datasets
    import huggingface_hub

    rows, folder = read(problems), problems.parent
    expected = geothought("problems", problems).rows("problems")

    lines = [f"{row['image_path']};{row['question']};{row['ground_truth']}" for row in rows]
    (folder / "p.csv").write_text("\r\n".join(["\ufeffImage;Question;Answer", *lines]).replace(" ", "\xa0"))
    assert geothought("problems", folder / "p.csv").rows("problems") == expected

    columns = {
        "image": [Image.open(folder / row["image_path"]).convert("RGBA") for row in rows],
        "problem": [f"<image>{row['question']}" for row in rows],
        "solution": [f"<answer> {row['ground_truth']} </answer>" for row in rows],
    }
    table = datasets.Dataset.from_dict(columns)
    table.to_parquet(tmp_path / "hub/data/train-00000-of-00001.parquet")
    table.to_parquet(tmp_path / "hub/train_8k/test-00000-of-00001.parquet")
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: str(tmp_path / "hub"))
    from_hub = geothought("problems", "owner/name")
    assert (from_hub.rows("problems"), from_hub.report["stages"]["problems"]["dropped"]) == (expected, {})


def test_a_bad_row_is_named_and_stops_no_other(geothought, problems):
    rows = read(problems)
    (problems.parent / "broken.png").write_text("no picture")
    bad = [{"image_path": "gone.png"}, {"image_path": "broken.png"}, {"ground_truth": "√{"}, {}]
    runkit.write_jsonl(problems, rows + [rows[0] | change for change in bad])
    assert [
        (row["item"], row["reason"]) for row in geothought("problems", problems).rows("dropped/problems")
    ] == [
        ("line 5", "missing image"),
        ("line 6", "unreadable image"),
        ("line 7", "unreadable answer"),
        ("line 8", "duplicate"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("p.csv", "image;question;answer\n0.png;Find x.;2,5", "line 2: unclear answer: '2,5' is ambiguous"),
        ("p.csv", "image;question;answer\n0.png;Find x.;1.234,5", "'1.234,5' is ambiguous"),
        ("p.jsonl", "", "holds no problems"),
        ("p.jsonl", '{"image": "0.png"}', "has no 'question'"),
        ("p.xlsx", "cells", "cannot be read as a workbook"),
        ("p.docx", "words", "expected JSONL"),
    ],
)
def test_a_bad_file_is_refused_before_any_call(geothought, problems, server, name, text, message):
    (problems.parent / name).write_text(text)
    assert message in geothought("build", problems.parent / name, fails=True).stderr
    assert server.count == 0


def test_problems_and_new_questions_of_a_test_set_are_left_out(geothought, problems):
    folder, first = problems.parent, read(problems)[0]
    Image.open(folder / "0.png").resize((128, 96)).save(folder / "large.jpg")
    Image.new("RGB", (64, 48), "grey").save(folder / "other.png")
    tests = [
        first | {"image_path": "large.jpg", "question": first["question"].upper()},
        {"image_path": "1.png", "question": "Find angle 1 again, way 0. [agree 8]", "ground_truth": "1"},
        read(problems)[3] | {"image_path": "other.png"},
    ]
    runkit.write_jsonl(folder / "exam.jsonl", tests)
    report = geothought("build", problems, "--test", folder / "exam.jsonl").report
    assert report["stages"]["problems"] == {"kept": 3, "dropped": {"in a test set": 1}}
    assert report["statistics"]["origins"] == {"given": 2, "generated": 8}


def test_the_geoqa_test_file_is_read_as_it_is(geothought, shared_data):
    stage = geothought("problems", shared_data / "geoqa/geoqa_test_prompts.jsonl").report["stages"][
        "problems"
    ]
    assert stage["kept"] + stage["dropped"].get("duplicate", 0) == 754


def test_with_no_input_problems_are_drawn(geothought):
    assert geothought("problems").report["stages"]["problems"] == {"kept": 16, "dropped": {}}


@pytest.mark.parametrize("recipe", sorted(path.stem for path in RECIPES.glob("*.toml")))
def test_shipped_recipes_keep_the_papers_settings(recipe, tmp_path):
    chosen = Pipeline("p.jsonl", out=tmp_path, recipe=recipe, base_url="http://127.0.0.1:1/v1").recipe
    train = json.loads(chosen.train.model_dump_json())
    assert (train["betas"], train["eps"], train["image_size"], train["seed"]) == (
        [0.9, 0.95],
        1e-8,
        [336, 336] if recipe.startswith("paper") else None,
        42,
    )
    assert (chosen.questions.per_problem, chosen.voting.samples, chosen.traces.pattern) == (5, 8, None)
    if recipe.startswith("paper"):
        assert (train["learning_rate"], train["epochs"], train["examples_per_step"]) == (1e-5, 3, 256)
        assert chosen.evaluation.max_tokens == 2048


def test_only_the_training_split_of_a_folder_is_read(geothought, problems):
    import pyarrow.parquet

    rows = read(problems)
    for name, row in zip(["contest", "latest", "val-0", "Test-0"], rows, strict=True):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), problems.with_name(f"{name}.parquet"))
    kept = geothought("problems", problems.parent).rows("problems")
    assert [row["question"] for row in kept] == [row["question"] for row in rows[:2]]
