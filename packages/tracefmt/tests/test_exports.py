"""Each export is loaded by the tool that it is for."""

import json
import os
import shutil

import datasets
import pytest
from PIL import Image

import runkit
import tracefmt
from tracefmt import parquet


def load(path, tmp_path, **options):
    return datasets.load_dataset(str(path), split="train", cache_dir=str(tmp_path / "cache"), **options)


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


def test_datasets_loads_the_example_file_as_it_is(example_file, tmp_path):
    rows = load("json", tmp_path, data_files=str(example_file))
    read = [tracefmt.Example.model_validate(row) for row in rows]
    assert [(each.messages, each.images) for each in read] == [
        (each.messages, each.images) for each in tracefmt.read_examples(example_file)
    ]


def test_datasets_loads_the_shards_without_the_original_images(example_file, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "GROUP_BYTES", 1)
    monkeypatch.setattr(parquet, "GROUPS_PER_SHARD", 3)
    examples = list(tracefmt.read_examples(example_file))
    assert tracefmt.export(example_file, tmp_path / "out") == 4
    shutil.rmtree(example_file.parent)

    rows = list(load(tmp_path / "out", tmp_path))
    assert len(list((tmp_path / "out/data").iterdir())) == 2
    assert [list(map(tracefmt.Message.model_validate, row["messages"])) for row in rows] == [
        each.messages for each in examples
    ]
    assert [json.loads(row["meta"]) for row in rows] == [each.meta for each in examples]
    assert [image.getpixel((9, 9))[2] > 200 for image in rows[1]["images"]] == [False, True]
    assert "4 chat examples, 2 of them" in (tmp_path / "out/README.md").read_text(encoding="utf-8")


def test_one_parquet_file_without_thinking_stores_a_shared_page_once(example_file, tmp_path):
    page = example_file.parent / "pages/1.jpg"
    Image.frombytes("L", (600, 600), os.urandom(360_000)).save(page)
    tracefmt.export(example_file, tmp_path / "all.parquet", thinking=False)
    rows = load("parquet", tmp_path, data_files=str(tmp_path / "all.parquet"))
    assert rows[1]["messages"] == rows[2]["messages"]
    assert (tmp_path / "all.parquet").stat().st_size < 1.5 * page.stat().st_size


def test_two_files_with_the_same_bytes_keep_their_places(example_file, tmp_path):
    pages = example_file.parent / "pages"
    shutil.copy(pages / "1.jpg", pages / "copy.jpg")
    shown = [["1.jpg", "copy.jpg", "2.jpg"], [], ["2.jpg", "copy.jpg"]]
    examples = (
        tracefmt.make_example(str(n), system=None, user=[*(pages / each for each in names), "?"], answer="A")
        for n, names in enumerate(shown)
    )
    tracefmt.write_examples(example_file, examples)
    tracefmt.export(example_file, tmp_path / "all.parquet")
    rows = load("parquet", tmp_path, data_files=str(tmp_path / "all.parquet"))
    assert rows.features["images"] == datasets.List(datasets.Image())
    stored = rows.cast_column("images", datasets.List(datasets.Image(decode=False)))["images"]
    assert [[image["bytes"] for image in row] for row in stored] == [
        [(pages / name).read_bytes() for name in names] for names in shown
    ]


def test_swift_rows_have_a_placeholder_for_each_image_and_no_other(example_file, tmp_path):
    tracefmt.export(example_file, tmp_path / "out", "swift")
    rows = [row for _, row in runkit.read_jsonl(tmp_path / "out/train.jsonl")]
    assert (
        [json.dumps(row).count("<image>") for row in rows]
        == [len(row["images"]) for row in rows]
        == [0, 2, 2, 1]
    )
    assert rows[1]["messages"][1]["content"] == "Page 1:<image>Page 2:<image>Which colour is last?"


def test_an_export_replaces_nothing_and_leaves_nothing_half_done(example_file, tmp_path):
    with pytest.raises(runkit.UserError, match="already exists"):
        tracefmt.export(example_file, example_file.parent)
    (example_file.parent / "pages/2.jpg").unlink()
    with pytest.raises(runkit.UserError, match="line 2: the image"):
        tracefmt.export(example_file, tmp_path / "out")
    assert list(tmp_path.iterdir()) == [example_file.parent]
