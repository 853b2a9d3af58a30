"""Files that format version 1 wrote must open in every later release. docs/formats.md lists them all.

Never write these fixtures again: a new version gets a folder beside `formats/1`.
"""

import asyncio
import contextlib
import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

import cpsft
import geothought
import longdoc
import pagescore.cli
import runkit
import tracefmt
from fake_server import FakeServer
from geothought.holdout import held_out_diagrams
from longdoc.holdout import write_training_examples
from teachers import write_pdf

STORED = Path(__file__).parent / "formats" / "1"


@pytest.fixture
def stored(tmp_path):
    """Copies a fixture, in which /project stands for the folder that it was made in."""

    def stored(name):
        shutil.copytree(STORED / name, tmp_path, dirs_exist_ok=True)
        for path in tmp_path.rglob("*.json*"):
            path.write_text(path.read_text().replace("/project/", f"{tmp_path}/"))
        return tmp_path

    return stored


def rows(path):
    return [row for _, row in runkit.read_jsonl(path)]


def replies(path):
    return [example.messages[-1] for example in tracefmt.read_examples(path)]


def test_stage_records_keep_finished_work_and_its_drops(stored):
    async def must_not_run(*_):
        pytest.fail("the step ran again")

    folder = stored("runkit")
    step = runkit.Step("invert", folder / "inverses.jsonl", must_not_run, {"power": -1})
    flow = runkit.Flow(folder / "numbers.jsonl", [step], "id", contextlib.nullcontext)
    with runkit.Run(folder) as run:
        asyncio.run(flow.run(run))
        assert not run.stage("invert", step.output).holds_users_output()
    counts = runkit.tally(step.output)
    assert (counts.kept, counts.dropped) == (2, {"zero": 1})


@pytest.mark.parametrize("app", [longdoc, geothought], ids=lambda app: app.__name__)
def test_an_app_goes_on_from_its_arguments_and_stage_files(app, stored):
    run = stored(app.__name__) / "run"
    examples, identities = run / "data/examples.jsonl", run / ".stages/identities-1.json"
    expected, last_seen = replies(examples), runkit.read_json(identities)
    examples.unlink()
    with FakeServer(lambda chat: "") as server:
        app.Pipeline(out=run, base_url=server.url).run("examples")
    assert replies(examples) == expected
    assert {chat.text for chat in server.requests} <= {"Hello"}
    assert last_seen.items() <= runkit.read_json(identities).items()

    written = {path: rows(path) for path in (run / "data").rglob("*.jsonl")}
    written |= {path: [runkit.read_json(path)] for path in run.rglob("*.json") if path != identities}
    versions = {"format", "format_version"}
    assert [path for path, each in written.items() if not all(versions & row.keys() for row in each)] == []


def test_longdocs_held_out_questions_stay_out_of_training(stored):
    layout = longdoc.Pipeline(out=stored("longdoc") / "run").layout
    write_training_examples(layout)
    train, held_out, examples = (
        [row["id"] for row in rows(layout.data(name))] for name in ("train", "held_out", "examples")
    )
    assert len(train) == len(held_out) == 1
    assert {*train, *held_out} == set(examples)


def test_geothoughts_held_out_diagrams_are_known(stored):
    pipeline = geothought.Pipeline(out=stored("geothought") / "run")
    [held_out] = rows(pipeline.layout.data("held_out"))
    assert held_out_diagrams(pipeline.recipe, pipeline.layout) == {Path(held_out["image_path"]).name}


def test_pagescore_adds_to_its_list_of_documents(stored):
    folder = stored("pagescore")
    [earlier] = rows(index := folder / "pages/documents.jsonl")
    arguments = ["render", write_pdf(folder / "b.pdf", pages=1), "--out", index.parent, "--max-side", 64]
    assert CliRunner().invoke(pagescore.cli.main, list(map(str, arguments))).exit_code == 0
    assert [row == earlier or row["doc_id"] for row in rows(index)] == [True, "b.pdf"]


def test_training_goes_on_from_a_checkpoint(stored):
    from tiny_models import tiny_model

    folder = stored("cpsft")
    sizes = dict.fromkeys(["num_hidden_layers", "num_attention_heads", "num_key_value_heads"], 1)
    sizes |= {"hidden_size": 4, "intermediate_size": 4, "head_dim": 8, "tie_word_embeddings": True}
    # With other base weights, only the checkpoint can lead to the same losses.
    tiny_model("text", folder / "base", text=sizes, seed=1)
    config = cpsft.load_config(folder / "config.toml")
    # A checkpoint's folder is named after the base model's files, which are new here.
    stage = f"stage-1-{cpsft.plan(config).stages[0].fingerprint[:12]}"
    shutil.copytree(folder / "step-000000001", config.out / "checkpoints" / stage / "step-000000001")
    unbroken = json.loads((folder / "finished.json").read_text())
    assert cpsft.train(config).losses == pytest.approx(unbroken["losses"], rel=1e-4)
