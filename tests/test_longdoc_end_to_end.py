"""The whole command, with scripted teachers and a tiny student that is really trained, merged and run."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from fake_server import FakeServer
from processes import command, started, wait_until
from teachers import role_of, teach, write_pdf
from tiny_models import tiny_model

RECIPE = """
[model]
tries = 1
[pages]
max_side = 96
[questions]
per_document = 4
[scoring]
top_k = 2
[train]
epochs = 10
learning_rate = 1e-2
[evaluation]
max_side = 96
max_tokens = 12
cot_max_tokens = 12
"""


@pytest.fixture(scope="module")
def server():
    with FakeServer(teach) as running:
        yield running


@pytest.fixture(scope="module")
def run(server, tmp_path_factory):
    """Killed in the build, in training, and in evaluation, and then run to its end."""
    folder = tmp_path_factory.mktemp("longdoc")
    for name in "abc":
        write_pdf(folder / "pdfs" / f"{name}.pdf", pages=3)
    (folder / "recipe.toml").write_text(RECIPE)
    out, student = folder / "run", tiny_model("qwen3_vl", folder / "student")
    options = [
        "--out",
        out,
        "--base-url",
        server.url,
        "--recipe",
        folder / "recipe.toml",
        "--student",
        student,
    ]
    arguments = [command("longdoc"), "run", folder / "pdfs", *options, "--json"]
    for sign in ("data/examples.jsonl", ".stages/train.json", "evaluation/base-cot-off/result.json"):
        with started(arguments, folder / "log") as process:
            assert wait_until((out / sign).exists, process), (folder / "log").read_text()
    return out, student, json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)


def test_base_and_merged_are_scored_with_the_token_on_and_off(run):
    _, _, summary = run
    cells = [(each["name"], each["cot"], each["scored"]) for each in summary["results"]]
    assert cells == [("base", False, 4), ("base", True, 4), ("merged", False, 4), ("merged", True, 4)]
    assert summary["measure"] == "agreement with the teacher"


def test_the_merged_model_is_a_quarter_of_the_way_to_the_trained_one(run):
    out, student, _ = run
    base, tuned, merged = (
        load_file(each / "model.safetensors") for each in (student, out / "train/model", out / "merged")
    )
    assert any(not torch.equal(base[name], tuned[name]) for name in base)
    for name, weights in merged.items():
        torch.testing.assert_close(weights, base[name] + 0.25 * (tuned[name] - base[name]))


def test_no_stored_call_was_repeated_and_a_finished_run_does_nothing(run, server):
    out, _, _ = run
    bodies = [json.dumps(chat.body) for chat in server.requests if role_of(chat) != "probe"]
    assert len(bodies) == len(set(bodies))

    def state():
        with closing(sqlite3.connect(out / "replies.sqlite")) as store:
            return (
                store.execute("SELECT count(*) FROM replies").fetchone(),
                server.count,
                (out / "merged").stat().st_mtime_ns,
            )

    before = state()
    again = subprocess.run(
        [command("longdoc"), "run", "--out", out], check=True, capture_output=True, text=True
    )
    assert "Before and after, on 4 held-out questions about other documents" in again.stdout
    assert state() == before


def test_ablations_share_finished_work_and_one_held_out_set(run, server, tmp_path):
    out, _, _ = run
    recipe = json.loads((out / "arguments.json").read_text())["recipe"]
    (tmp_path / "recipe.toml").write_text(
        Path(recipe).read_text() + '[roles.thinking_teacher]\nname = "fake"'
    )
    trained = (out / "train/model").stat().st_mtime_ns
    arguments = [command("longdoc"), "ablate", "--out", out, "--recipe", tmp_path / "recipe.toml", "--json"]
    grids = json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)
    assert list(grids) == ["think", "alpha", "trace", "branch", "baselines"]
    v1 = json.loads((out / "ablation/v1/evaluation/merged-cot-on/result.json").read_text())
    assert v1["protocol"]["page_labels"] is False
    assert "no-think, &lt;cot&gt; on" in (out / "ablation/think.html").read_text()
    bodies = [json.dumps(chat.body) for chat in server.requests if role_of(chat) != "probe"]
    assert (len(bodies), (out / "train/model").stat().st_mtime_ns) == (len(set(bodies)), trained)
    held_out = {json.loads(line)["doc_id"] for line in (out / "data/held_out.jsonl").read_text().splitlines()}
    cells = [path.read_text() for path in out.glob("ablation/*/data/train.jsonl")]
    assert len(set(cells)) == 6
    assert not held_out & {json.loads(line)["meta"]["doc_id"] for cell in cells for line in cell.splitlines()}
