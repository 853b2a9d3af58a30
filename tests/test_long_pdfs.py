"""Real PDFs of 10 to 468 pages through the whole command, with default settings."""

import json
import subprocess

import pytest

import runkit
import tracefmt
from fake_server import FakeServer
from processes import command
from teachers import teach
from tiny_models import tiny_model

pytestmark = [pytest.mark.slow, pytest.mark.timeout(7200)]


def test_a_run_ends_with_its_table_and_drops_nothing_for_length(shared_data, tmp_path):
    out, student = tmp_path / "run", tiny_model("qwen3_vl", tmp_path / "student")
    with FakeServer(teach, record=False) as server:
        options = ["--out", out, "--base-url", server.url, "--student", student, "--json"]
        arguments = [command("longdoc"), "run", shared_data / "mmlongbench-doc/documents", *options]
        summary = json.loads(subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout)
    assert [stage["dropped"] for stage in summary["stages"].values()] == [{}] * 6
    assert summary["stages"]["examples"]["kept"] == 12 * 8
    assert [result["complete"] for result in summary["results"]] == [True] * 4

    examples = list(tracefmt.read_examples(out / "data/train_parts.jsonl"))
    held_out = list(runkit.read_jsonl(out / "data/held_out.jsonl"))
    assert len(examples) + len(held_out) == 12 * 8
    for example in examples:
        assert {page for page, _ in tracefmt.parse_trace(example.reply.thinking)} <= example.pages.keys()
    config = tmp_path / "config.toml"
    settings = "max_side = 512\nmin_side = 512"
    config.write_text(
        f'model = "student"\ndata = "run/data/train_parts.jsonl"\nout = "x"\n[train]\n{settings}'
    )
    plan = subprocess.run([command("cpsft"), "plan", config, "--json"], check=True, stdout=subprocess.PIPE)
    assert json.loads(plan.stdout)["dropped"] == []
