"""The whole of longdoc against a vLLM that generates, with SmolVLM-256M as teacher, judge and student."""

import json
import os
import subprocess
import urllib.request

import pytest

import cpsft
import tracefmt
import vlmcall
from cpsft.world import joined_world
from processes import command, serving
from training_checks import stage_run
from vlmcall.server.uploads import Upload
from vlmcall.server.wire import chat_messages

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(3600),
    pytest.mark.skipif("REAL_VLLM" not in os.environ, reason="run `nox -s real_vllm -- PATH`"),
]

# A CPU build dies when it samples with a seed from a prompt that it reads in chunks.
SERVE = ["--enforce-eager", "--dtype", "float32", "--no-enable-chunked-prefill", "--max-model-len", 4096]
SERVE += ["--max-num-batched-tokens", 8192, "--gpu-memory-utilization", 0.3]
TEACHER = [
    *("--mm-processor-kwargs", '{"size": {"longest_edge": 512}}'),
    *("--structured-outputs-config", '{"backend": "guidance", "disable_any_whitespace": true}'),
]
RECIPE = """
max_drop_share = 0.8
questions = { max_tokens = 96 }
scoring = { max_evidence_characters = 100, stop_at_limit = true }
answers = { max_tokens = 256 }
train = { max_side = 512, min_side = 512, epochs = 1 }
evaluation = { max_tokens = 16, cot_max_tokens = 16 }
"""


def serve(model, log, *options):
    return serving([os.environ["REAL_VLLM"], "serve", model, *SERVE, *options], log)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vllm")
    (folder / "recipe.toml").write_text(RECIPE)
    with serve(vlmcall.SMALL_MODEL, folder / "log", *TEACHER) as origin:
        options = ["--base-url", origin, "--student", vlmcall.SMALL_MODEL, "--recipe", folder / "recipe.toml"]
        arguments = [command("longdoc"), "run", "--out", folder / "run", *options, "--json"]
        return folder / "run", json.loads(
            subprocess.run(arguments, check=True, stdout=subprocess.PIPE).stdout
        )


def test_a_run_is_built_and_judged_by_the_server(run):
    _, summary = run
    assert [result["complete"] for result in summary["results"]] == [True] * 4
    assert summary["spending"].keys() >= {"writer", "extractor", "visual_teacher", "judge"}


def test_the_merged_model_is_served_with_the_tokens_that_it_was_trained_on(run, tmp_path):
    out, _ = run
    training = cpsft.Training(max_side=512, min_side=512, examples_per_step=1)
    config = cpsft.TrainConfig(
        model=vlmcall.SMALL_MODEL, data=out / "data/train.jsonl", out=tmp_path, train=training
    )
    with joined_world() as world:
        trainer, stage = stage_run(config, world)
        [pack] = stage.steps[0]
        shard, example = trainer.loader.load(pack), pack[0][0].line.read()

    # The pages go as they were drawn, at 1400 px, to a server that is told nothing about images.
    pages = [vlmcall.Image(out / "data" / name) for name in example.images]
    parts = tracefmt.document_parts(pages, example.question)
    messages = chat_messages(
        vlmcall.Request((vlmcall.system(example.messages[0].text), vlmcall.user(*parts)))
    )
    body = Upload({"messages": messages, "max_tokens": 4, "return_token_ids": True}).decode()
    with serve(out / "merged", tmp_path / "log") as origin:
        headers = {"Content-Type": "application/json"}
        with urllib.request.urlopen(
            urllib.request.Request(f"{origin}/v1/chat/completions", body.encode(), headers)
        ) as response:
            reply = json.load(response)
    assert reply["prompt_token_ids"] == shard.tokens[: int(shard.label_rows[0]) + 1].tolist()
    assert reply["choices"][0]["token_ids"]
