import json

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
