"""Each benchmark from its published layout to its report, against a server on loopback."""

import io
import re

import pytest
from PIL import Image

from lcbench import benchmark_names

# Benchmark, data, rows, official accuracy, strict accuracy. The scores are worked out by hand.
CASES = [
    ("mmlongbench-doc", "doc", 4, 100, 75),
    ("mmlongbench-doc", "hub", 4, 100, 75),
    ("mmlongbench-doc", "tsv", 4, 100, 75),
    ("mmlbd-c", "doc", 4, 100, 100),
    ("mmlongbench-doc-v2", "doc", 4, 50, 50),
    ("custom", "doc/samples.json", 4, 75, 75),
    ("slidevqa", "slides", 2, 50, 100),
    ("dude", "dude", 4, 50, 75),
    ("tablevqa", "tables", 5, (50 + 0 + 100 + 100) / 4, (50 + 100 + 100 + 0) / 4),
    ("longbench-v2", "longbench", 2, 50, 100),
    ("geoqa", "geoqa", 2, 100, 50),
    ("geometry3k", "geometry3k", 2, 100, 50),
    ("mmlongbench", "mmlb", 2 * (20 * 9 + 9), (100 + 100 + 50 + 100) / 4, (0 + 100 + 50 + 100) / 4),
    ("helmet", "helmet", 2 * (4 + 17 + 2 + 10 + 2), (4 * 100 + 50) / 5, (4 * 100 + 50) / 5),
]


def test_no_benchmark_is_left_out():
    assert {case[0] for case in CASES} == set(benchmark_names())


@pytest.mark.parametrize(("name", "folder", "rows", "official", "strict"), CASES)
def test_runs_and_scores_again_with_no_model(
    run, lcbench, server, data, name, folder, rows, official, strict
):
    tokenizer = ["--tokenizer", data / "tokenizer.json"]
    result = run(name, folder, *tokenizer).json
    assert (result["scored"], result["total"]) == (rows, rows)
    assert (result["official"]["accuracy"], result["strict"]["accuracy"]) == pytest.approx((official, strict))

    calls = server.count
    options = ["--data", data / folder, "--predictions", "out/predictions.jsonl", "--json", *tokenizer]
    again = lcbench("score", name, *options).json
    assert server.count == calls
    for part in ("official", "strict", "intervals", "protocol", "mean_output_tokens", "differences"):
        assert again[part] == result[part]


def test_a_documents_questions_show_the_same_labelled_pages_first(run, server):
    run("mmlongbench-doc", "doc", "--cot")
    asked = [chat for chat in server.requests if chat.images]
    assert len({tuple(chat.images) for chat in asked}) == 2
    for chat in asked:
        system, label, *_, last = chat.parts
        assert "<cot>" in system["text"]
        assert label["text"] == "Page 1:"
        assert last["text"].startswith("What is it?")
        assert chat.body["max_completion_tokens"] == 48 * 1024


def test_large_images_are_shrunk(run, server):
    run("slidevqa", "slides")
    assert {Image.open(io.BytesIO(each)).size for chat in server.requests for each in chat.images} == {
        (1024, 768)
    }


def test_helmet_asks_for_raw_completions_unless_the_model_is_to_think(run, server):
    options = ["--task", "nq", "--length", "32k"]
    run("helmet", "helmet", *options)
    body = server.requests[-1].body
    assert body["prompt"].endswith("\nAnswer:")
    assert body["prompt"].count("Answer: Paris") == 2
    assert (body["stop"], body["max_tokens"]) == (["\n"], 20)

    assert run("helmet", "helmet", *options, "--cot").json["official"]["rag"] == 100
    assert "stop" not in server.requests[-1].body
    assert [message["role"] for message in server.requests[-1].body["messages"]] == ["system", "user"]


def test_helmet_cuts_long_texts_at_the_tail(run, server, data):
    options = ["--task", "infbench_sum", "--length", "32k", "--tokenizer", data / "tokenizer.json"]
    assert run("helmet", "helmet", *options).json["protocol"]["questions_cut"] == 1
    assert max(len(re.findall(r"\bw\b", chat.text)) for chat in server.requests) == 31_368


@pytest.mark.parametrize(("owner", "last_role"), [("vllm", "assistant"), ("other", "user")])
def test_mmlongbench_prefills_where_the_server_can(run, server, owner, last_role):
    server.card = {"owned_by": owner}
    result = run("mmlongbench", "mmlb", "--task", "cars196").json
    assert server.requests[-1].body["messages"][-1]["role"] == last_role
    assert result["protocol"]["chat"] == (last_role == "user")
    assert result["official"]["accuracy_32k"] == result["official"]["accuracy_128k"] == 100


def test_mmlongbench_reads_vlmevalkits_port(run, server):
    assert run("mmlongbench", "mmlb/port").json["official"]["accuracy_32k"] == 100
    assert [part["type"] for part in server.requests[-1].parts[:3]] == ["text", "image_url", "text"]


def test_longbench_loses_the_middle_and_leaves_placeholders_alone(run, server, data):
    result = run(
        "longbench-v2", "longbench", "--max-input-tokens", 100, "--tokenizer", data / "tokenizer.json"
    )
    text = server.requests[0].text
    assert "start {question} word" in text
    assert "word  end" in text
    assert len(text.split()) == 99  # the two halves join in one word
    assert result.json["protocol"]["questions_cut"] == 2
