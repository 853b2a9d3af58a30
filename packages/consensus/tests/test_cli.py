import json
import time

import pytest
from click.testing import CliRunner

from consensus.cli import main


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["2√3", "√12"], 0),
        (["-3", "−3"], 0),
        (["-\\frac{1}{2}", "-0.5"], 0),
        (["2√3", "3.46"], 1),
        (["2√3", "3.46", "--rounding"], 0),
        (["", ""], 2),
        (["9^9^9^9", "1"], 2),
    ],
)
def test_exit_codes(arguments, code):
    result = CliRunner().invoke(main, ["equal", *arguments, "--json"])
    assert (result.exit_code, json.loads(result.stdout)["equal"]) == (code, code == 0)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("lists.jsonl", '{"id": "a", "samples": ["1/2", 0.5]}\n{"id": "b", "answers": ["3", null]}\n'),
        ("rows.csv", "ID;Response\na;1/2\nb;3\na;0.5\nb;\n"),
    ],
)
def test_vote(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    report = json.loads(
        CliRunner().invoke(main, ["vote", str(tmp_path / name), "--quorum", "2", "--json"]).stdout
    )
    assert [(row["id"], row["accepted"], row["samples"]) for row in report["questions"]] == [
        ("a", True, 2),
        ("b", False, 2),
    ]
    assert report["histogram"] == {"2": 1, "1": 1, "0": 0}


def test_vote_names_a_missing_column(tmp_path):
    (tmp_path / "votes.csv").write_text("id,guess\na,1\n")
    result = CliRunner().invoke(main, ["vote", str(tmp_path / "votes.csv")])
    assert (result.exit_code, "'response'" in result.stderr) == (2, True)


def vote_on(tmp_path, name, text, *options):
    (tmp_path / name).write_text(text)
    return CliRunner().invoke(main, ["vote", str(tmp_path / name), "--quorum", "2", *options])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("blank.csv", "id,answer,response\n" + "a,5,\n" * 2),
        ("null.jsonl", '{"id": "a", "answer": "5", "response": null}\n' * 2),
        ("unknown.jsonl", '{"id": "a", "answer": "5", "generation": "7"}\n' * 2),
        ("golds.jsonl", '{"id": "a", "answers": ["5", "5.0"], "response": ""}\n'),
    ],
)
def test_the_gold_is_never_a_vote(tmp_path, name, text):
    result = vote_on(tmp_path, name, text)
    assert (result.exit_code, "never a vote" in result.stderr) == (2, True)


def agreement(result):
    return [
        (row["agreement"], row["samples"], row["cut_off"]) for row in json.loads(result.stdout)["questions"]
    ]


def test_the_gold_does_not_stand_in_for_one_blank_reply(tmp_path):
    result = vote_on(tmp_path, "rows.csv", "id,answer,response\na,5,5\na,5,\n", "--json")
    assert agreement(result) == [(1, 2, 0)]
    assert "not used: answer" in result.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("flags.csv", "id,response,cut_off\na,5,FALSE\na,5,1.0\n"),
        ("endings.csv", "id,response,finish_reason\na,5,STOP\na,5,MAX_TOKENS\n"),
        ("stops.csv", "id,response,stop_reason\na,5,151645\na,5,max_tokens\n"),
        ("both.csv", "id,response,stop_reason,finish_reason\na,5,</answer>,stop\na,5,,length\n"),
        ("lists.jsonl", '{"id": "a", "samples": ["5", "5"], "cut_off": [false, true]}\n'),
    ],
)
def test_a_cut_off_sample_is_no_vote(tmp_path, name, text):
    assert agreement(vote_on(tmp_path, name, text, "--json")) == [(1, 2, 1)]


def test_truncated_may_speak_of_the_context_and_is_not_used(tmp_path):
    result = vote_on(tmp_path, "rows.csv", "id,response,truncated\na,5,true\na,5,true\n", "--json")
    assert agreement(result) == [(2, 2, 0)]
    assert "not used: truncated" in result.stderr


@pytest.mark.parametrize(
    "bad", ['{"response": "5"}', "{oops", '{"id": "a", "response": "5", "cut_off": "maybe"}']
)
def test_one_bad_row_is_dropped_and_named(tmp_path, bad):
    result = vote_on(tmp_path, "rows.jsonl", '{"id": "a", "response": "5"}\n' * 2 + bad, "--json")
    assert agreement(result) == [(2, 2, 0)]
    assert "line 3" in result.stderr


def test_a_reply_of_line_breaks_takes_no_time(tmp_path):
    start = time.process_time()
    result = vote_on(
        tmp_path, "rows.jsonl", json.dumps({"samples": ["The answer is" + "\n" * 200_000 + "5"] * 2})
    )
    assert (result.exit_code, "1 of 1" in result.stdout) == (0, True)
    assert time.process_time() - start < 2
