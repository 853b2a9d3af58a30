import csv
import errno
import os

import click
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from runkit import Commands, Settings, UserError, load_recipe, locate_model, read_rows, write_jsonl


class Scoring(Settings):
    top_k: int = 24


class Recipe(Settings):
    seed: int = 0
    scoring: Scoring = Scoring()


def test_options_lie_over_the_recipe(tmp_path):
    (tmp_path / "r.toml").write_text("\ufeffseed = 3\r\n[scoring]\r\ntop_k = 5\r\n")
    recipe = load_recipe(Recipe, tmp_path / "r.toml", {"seed": None, "scoring": {"top_k": 7}})
    assert (recipe.seed, recipe.scoring.top_k) == (3, 7)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[scoring]\ntopk = 5", "unknown key 'scoring.topk'; did you mean 'scoring.top_k'"),
        ("[Scoring]\ntop_k = 5", "did you mean 'scoring'"),
        ("seed = 'many'", "'seed': .*integer.*'many'"),
        ("seed = ", "not valid TOML"),
    ],
)
def test_recipe_errors_name_the_key(text, words, tmp_path):
    (tmp_path / "r.toml").write_text(text)
    with pytest.raises(UserError, match=words):
        load_recipe(Recipe, tmp_path / "r.toml")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("q.csv", 'doc_id,question\na.pdf,"Who, and why?"\n'),
        ("q.CSV", "\ufeffMy questions;\r\n\r\nDoc ID; Question;\r\n;;\r\na.pdf; Who, and why? ;\r\n"),
        ("q.tsv", "question\tdocument\nWho, and why?\ta.pdf\nquestion\tdocument\n"),
        ("q.jsonl", '\n{"DOC_ID": "a.pdf", "question": "Who, and why?", "answer": null}\n\n'),
        ("q.jsonl", '{"doc_id": "a.pdf", "question": "Who, and why?", "answer": NaN}'),
        ("q.json", '[{"doc_id": "a.pdf", "question": "Who, and why?"}]'),
    ],
)
def test_tables_read_the_same_however_they_were_saved(name, text, tmp_path):
    (tmp_path / name).write_text(text, newline="")
    rows = read_rows(tmp_path / name, ["doc_id", "question"], {"document": "doc_id"})
    assert [row for _, row in rows] == [{"doc_id": "a.pdf", "question": "Who, and why?"}]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"doc_id,question\na.pdf,Who, and why?\n", "line 2 has more cells"),
        (b'doc_id,question\na.pdf,"Who\nb.pdf,Why\n', "bad quoting"),
        (b"doc_id,question\na.pdf,\n", "line 2 has no 'question'"),
        (b"file,text\n", "no header row"),
        ("doc_id,question\na.pdf,Café?".encode("latin-1"), "not UTF-8.*Caf"),
    ],
)
def test_ambiguous_tables_are_refused_with_the_cause(content, words, tmp_path):
    (tmp_path / "q.csv").write_bytes(content)
    with pytest.raises(UserError, match=words):
        list(read_rows(tmp_path / "q.csv", ["doc_id", "question"]))


@given(
    cells=st.lists(st.text('ab ,;|\t"\n√').map(str.strip).filter(bool)), separator=st.sampled_from(",;\t|")
)
def test_any_text_survives_a_spreadsheet(cells, separator, tmp_path_factory):
    path = tmp_path_factory.mktemp("rows") / "q.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows([("id", "question"), *enumerate(cells)])
    assert [row["question"] for _, row in read_rows(path, ["id", "question"])] == cells


@pytest.mark.parametrize("name", ["./missing", "/no/such/model", "not a hub name!"])
def test_an_unknown_model_is_named(name):
    with pytest.raises(UserError, match=name):
        locate_model(name)


@pytest.mark.parametrize(
    ("error", "line"),
    [
        (UserError("two\nlines"), "Error: two lines\n"),
        (
            OSError(errno.ENOSPC, "No space", "f"),
            "Error: f: No space; free some space and run the same command again\n",
        ),
    ],
)
def test_commands_fail_in_one_line(error, line):
    def fail():
        raise error

    result = CliRunner().invoke(Commands(commands=[click.Command("go", callback=fail)]), ["go"])
    assert (result.exit_code, result.stderr) == (1, line)


def test_a_path_that_is_not_utf_8_comes_back_as_it_was(tmp_path):
    row = {"path": os.fsdecode(b"r\xe9sum\xe9.pdf")}
    write_jsonl(tmp_path / "rows.jsonl", [row])
    assert list(read_rows(tmp_path / "rows.jsonl", [])) == [(1, row)]
