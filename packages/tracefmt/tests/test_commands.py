import json

import pytest
from click.testing import CliRunner

from tracefmt.cli import main


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False, color=True)


def test_a_good_file_is_valid(example_file):
    result = run("validate", example_file, "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (
        0,
        {"examples": 4, "problem_count": 0, "problems": []},
    )


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ('"id": "traced"', '"id": "text"', "also on line 1"),
        ('"format_version": 1', '"format_version": 2', "upgrade"),
        ("pages/2.jpg", "pages/9.jpg", "'pages/9.jpg' does not exist"),
        ("pages/2.jpg", "examples.jsonl", "cannot be read"),
        (', "pages/2.jpg"', "", "2 image parts, but 'images' has 1"),
        ("‹image›", "<image>", "control token <image>"),
        ("<think>Page 2", "<think>Page 7", "cites page 7"),
        ("</think>", "\\nPage 2:\\nagain</think>", "cites a page twice"),
        ("</think>", "", "never closes"),
        ("<think>", "<think><think>", "2 <think> and 1 </think>"),
        ("\\nBlue.", "", "no answer"),
        ("\\n<cot>", "", "has no <cot>"),
        ('"role": "user"', '"role": "human"', "role"),
    ],
)
def test_validate_names_each_fault_with_its_line(example_file, old, new, problem):
    lines = example_file.read_text(encoding="utf-8").splitlines()
    assert old in lines[1]
    lines[1] = lines[1].replace(old, new)
    example_file.write_text("\n".join(lines), encoding="utf-8")
    result = run("validate", example_file)
    found, summary = result.stdout.splitlines()
    assert (result.exit_code, summary) == (1, "examples: 4, problems: 1")
    assert "line 2: " in found
    assert problem in found


def test_validate_wants_a_trace_after_the_control_token(example_file):
    example_file.write_bytes(example_file.read_bytes().replace(b'document."', b'document. <cot>"'))
    assert (
        "line 3: the system prompt has <cot>, but the reply has no trace"
        in run("validate", example_file).stdout
    )


@pytest.mark.parametrize("command", ["validate", "show", "stats", "export"])
@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "does not exist"), (b'{"id": ', "line 1 is not valid"), (b"[\n{}]", "a JSON list")],
)
def test_an_unreadable_file_gets_one_line(tmp_path, command, content, message):
    if content:
        (tmp_path / "x.jsonl").write_bytes(content)
    result = run(command, tmp_path / "x.jsonl")
    assert (result.exit_code, len(result.stderr.splitlines())) == (1, 1)
    assert message in result.stderr


def test_stats(example_file):
    stats = json.loads(run("stats", example_file, "--json").stdout)
    assert [stats[key] for key in ("examples", "with_cot", "with_trace", "images", "distinct_images")] == [
        4,
        1,
        2,
        5,
        2,
    ]
    assert stats["per_example"]["images"] == {"min": 0, "median": 1.5, "mean": 1.2, "max": 2}
    assert stats["meta"] == {"branch": {"text": 1, "visual": 1}}
    assert "branch = visual" in run("stats", example_file).stdout


def test_show_picks_examples_and_keeps_their_text_from_the_terminal(example_file):
    assert "Hello.\\x1b[2J" in run("show", example_file).stdout
    assert "Page 2: (pages/2.jpg)\nWhich colour" in run("show", example_file, "--id", "plain").stdout
    rows = json.loads(run("show", example_file, "--skip", 1, "-n", 2, "--json").stdout)
    assert [row["id"] for row in rows] == ["traced", "plain"]
    assert "no example with the id 'nope'" in run("show", example_file, "--id", "nope").stderr


def test_the_web_page_holds_each_picture_once_and_no_markup_from_the_data(example_file, tmp_path):
    assert run("show", example_file, "--html", tmp_path / "page.html").exit_code == 0
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert (html.count("data:image/jpeg"), html.count("<use "), html.count("<script")) == (2, 4, 0)
    for shown in ("&lt;script&gt;alert(1)", 'value="8.5"', "Which colour is last?", "Blue.", "180 - 140"):
        assert shown in html
    assert run("show", example_file, "--html", example_file).exit_code == 1
