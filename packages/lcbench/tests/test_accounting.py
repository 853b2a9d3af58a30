"""A failure is never a score, and a score always says how it was made."""

import json
from pathlib import Path

import pytest

import runkit
from fake_server import Completion, Failure
from lcbench import Result


def override(server, respond):
    usual = server.respond
    server.respond = lambda chat: respond(chat) or usual(chat)
    return lambda: setattr(server, "respond", usual)


@pytest.mark.parametrize(
    ("in_judge", "failure"),
    [(False, Failure(503)), (True, Failure(503)), (True, "No marker, and no JSON.")],
    ids=["model down", "judge down", "judge rambles"],
)
def test_a_failed_call_is_neither_wrong_nor_dropped_and_is_retried_alone(run, server, in_judge, failure):
    mend = override(server, lambda chat: "Lisbon" in chat.text and in_judge != bool(chat.images) and failure)
    failed = run("mmlongbench-doc", "doc", code=1)
    assert (failed.json["scored"], failed.json["total"], failed.json["complete"]) == (3, 4, False)
    assert failed.json["official"]["accuracy"] == 100
    assert "1 of 4 rows" in failed.stderr
    assert "INCOMPLETE" in Path("out/report.md").read_text()

    mend()
    server.requests.clear()
    assert run("mmlongbench-doc", "doc").json["complete"]
    assert len(server.requests) == (1 if in_judge else 2)


def test_a_prompt_that_is_too_long_is_named_and_not_scored(run, server):
    override(server, lambda chat: len(chat.images) == 3 and Failure(400, "maximum context length is 9"))
    failed = run("mmlongbench-doc", "doc", code=1)
    assert failed.json["problems"] == {"too long for the model's context": 2}
    assert "--max-pages" in failed.stderr


def test_cut_off_thinking_is_no_answer_and_is_reported(run, server):
    override(
        server, lambda chat: "Lisbon" in chat.text and Completion("<think>It says Lisbon", finish="length")
    )
    result = run("mmlongbench-doc", "doc").json
    assert (result["official"]["accuracy"], result["scored"]) == (75, 4)
    assert result["cut_off_share"] == result["thinking_share"] == 0.25
    assert result["mean_output_tokens"] == (1 + 2 + 2 + 3) / 4
    assert not any("Lisbon" in chat.text for chat in server.requests if not chat.images)


def test_only_the_official_rule_reads_a_cut_off_answer(run, server):
    override(server, lambda chat: chat.images and Completion("So far I have 140", finish="length"))
    result = run("geoqa", "geoqa").json
    assert (result["official"]["accuracy"], result["strict"]["accuracy"]) == (50, 0)


@pytest.mark.parametrize("reply", ["<think>secret</think>Lisbon", Completion("Lisbon", reasoning="secret")])
def test_the_judge_sees_no_thinking(run, server, reply):
    override(server, lambda chat: chat.images and reply)
    assert run("mmlongbench-doc", "doc").json["thinking_share"] == 1
    assert not any("secret" in chat.text for chat in server.requests)


def test_a_changed_reply_is_judged_again(run, lcbench, server, data):
    run("mmlongbench-doc", "doc")
    rows = [row for _, row in runkit.read_jsonl(Path("out/predictions.jsonl"))]
    runkit.write_jsonl(Path("edited.jsonl"), [*rows[:3], rows[3] | {"response": "Porto"}])
    command = ["score", "mmlongbench-doc", "--data", data / "doc", "--predictions", "edited.jsonl", "--json"]
    assert lcbench(*command, code=1).json["problems"] == {"no judge": 1}
    server.requests.clear()
    assert lcbench(*command, "--judge", "fake", "--base-url", server.url).json["official"]["accuracy"] == 75
    assert len(server.requests) == 1


def test_replies_are_stored_whole(run, server):
    reply = "https://example.org/" + "=x\t\r\n\u2028é" * 10_000
    override(server, lambda chat: reply)
    run("tablevqa", "tables", "--max-tokens", 20_000)
    assert {row.response for row in Result.load(Path("out")).rows} == {reply}


def test_the_protocol_is_recorded_and_never_mixed_silently(run, lcbench):
    protocol = run("mmlongbench-doc", "doc", "--max-pages", 2, "--max-side", 256, out="small").json[
        "protocol"
    ]
    expected = {
        "max_pages": 2,
        "pages_cut": 2,
        "max_side": 256,
        "judge": "fake",
        "cot": False,
        "max_tokens": 1024,
    }
    assert protocol.items() >= expected.items()
    run("mmlongbench-doc", "doc", "--max-side", 256, "--cot", out="full")
    refusal = lcbench("compare", "small", "full", code=1).stderr
    assert "max_pages: 2 and 336" in refusal
    assert refusal.endswith("add --vary cot --vary max_pages\n")
    compared = lcbench("compare", "small", "full", "--vary", "cot,max-pages", "--json").json
    assert compared["varied"] == {"mmlongbench-doc": ["cot", "max_pages", "max_tokens"]}


def test_a_users_prompts_replace_ours_with_their_own_reply_format(run, lcbench, server):
    Path("same.toml").write_text(lcbench("prompts", "mmlongbench-doc").stdout)
    ours = run("mmlongbench-doc", "doc").json["protocol"]
    assert run("mmlongbench-doc", "doc", "--prompts", "same.toml").json["protocol"] == ours

    Path("theirs.toml").write_text('extract = "Mine: {question} {response}"')
    override(server, lambda chat: "Mine" in chat.text and "Extracted answer: 3\nAnswer format: Integer")
    result = run("mmlongbench-doc", "doc", "--prompts", "theirs.toml").json
    assert result["official"]["accuracy"] == 25
    assert result["protocol"]["prompts"].startswith("yours for extract")
    assert "response_format" not in server.requests[-1].body

    Path("theirs.toml").write_text('extract = "Mine: {question}"')
    assert "{response}" in run("mmlongbench-doc", "doc", "--prompts", "theirs.toml", code=1).stderr


def test_a_tiny_judge_is_called_weak(run, server):
    server.model = "HuggingFaceTB/SmolVLM-256M-Instruct"
    assert any("too small" in note for note in run("custom", "doc", "--judge", server.model).json["notes"])


def test_v2s_strict_judge_reads_past_the_official_cut(run, server):
    def respond(chat):
        return (
            "x" * 12_000 + " END"
            if chat.images
            else json.dumps({"equivalent": "END" in chat.text, "abstained": False})
        )

    override(server, respond)
    result = run("mmlongbench-doc-v2", "doc").json
    assert (result["official"]["accuracy"], result["strict"]["accuracy"]) == (0, 100)


def test_missing_documents_stop_the_run_before_any_call(run, server, tmp_path):
    (tmp_path / "questions.csv").write_text("Doc ID;Question;Answer\nlost.pdf;Who?;Me\n")
    assert "lost.pdf does not exist" in run("custom", tmp_path, code=1).stderr
    assert server.count == 0


def test_another_benchmarks_folder_is_not_written_over(run):
    run("geoqa", "geoqa")
    assert "choose another --out" in run("tablevqa", "tables", code=1).stderr
