"""longdoc and lcbench read one file of questions alike."""

import json

import pytest
from click.testing import CliRunner

import lcbench
import lcbench.cli
import longdoc.cli
import runkit
from fake_server import FakeServer
from lcbench.benchmark import find_benchmark
from longdoc.corpus import Corpus
from teachers import teach, write_pdf

HEAD = "doc_id;question;answer;source_pages\n"
GOOD = "d0.pdf;Who?;Ann;1\nd0.pdf;When?;May;2\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_pdf(tmp_path / "documents/d0.pdf", pages=5)
    return tmp_path


@pytest.fixture(params=["longdoc", "lcbench"])
def read(request, folder, capsys):
    """Gives each question's document, text, answer and pages, and the notes."""

    def read(text, name="q.csv"):
        (path := folder / name).write_text(text)
        if request.param == "longdoc":
            by_document = Corpus.find([folder / "documents"], path, []).questions
            fields = ("doc_id", "question", "answer", "source_pages")
            rows = [tuple(map(row.get, fields)) for rows in by_document.values() for row in rows]
            return rows, capsys.readouterr().err
        settings = lcbench.Evaluation(data=path)
        benchmark = find_benchmark("custom")(settings, folder)
        rows = [(q.document.name, q.text, q.answer, list(q.evidence)) for q in benchmark.questions()]
        return rows, "\n".join(benchmark.notes)

    return read


def test_decimal_commas_page_ranges_and_loose_names(read):
    rows, notes = read(HEAD + "D0.PDF;Cost?;1250,5;3-5\nd0;Sum?;1.234,56 €;pp. 1 and 2\n")
    assert rows == [("d0.pdf", "Cost?", "1250.5", [3, 4, 5]), ("d0.pdf", "Sum?", "1234.56 €", [1, 2])]
    assert "'1250,5' on line 2 is 1250.5" in notes


def test_unused_columns_are_named(read):
    _, notes = read("doc_id,question,answer,expected_answer,Page number\nd0.pdf,Who?,Ann,Bo,2\n")
    assert "not used: 'expected_answer', 'page_number'" in notes


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("d0.pdf;Why?;So;[0]", "counted from 1"),
        ("d0.pdf;Why?;1,3;1", "one number or two"),
        ("d0.pdf;Why?;1,250;1", "thousands or decimals"),
        ("d0.pdf;Why?;#DIV/0!;1", "spreadsheet's error"),
        ("d0.pdf;;So;1", "no 'question'"),
        ("d0.pdf;Why; then?;So;1", "more cells"),
    ],
)
def test_one_bad_row_is_dropped_and_named(bad, cause, read):
    rows, notes = read(f"{HEAD}{bad}\n{GOOD}")
    assert [row[1] for row in rows] == ["Who?", "When?"]
    assert any("line 2" in note and cause in note for note in notes.splitlines())


def test_points_are_ambiguous_only_beside_decimal_commas(read):
    assert read(f"{HEAD}d0.pdf;Sum?;1.250;\n{GOOD}")[0][0][2] == "1.250"
    assert "line 2: ambiguous" in read(f"{HEAD}d0.pdf;Sum?;1.250;\n{GOOD}d0.pdf;Cost?;12,5;\n")[1]


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"question": "Why \ud83d?"}, "lone surrogate"), ({"image": "chart.png"}, "would not see 'image'")],
)
def test_a_question_that_cannot_be_asked_whole_is_dropped(change, cause, read):
    row = {"doc_id": "d0.pdf", "question": "Who?", "answer": "Ann"}
    rows, notes = read(f"{json.dumps(row)}\n{json.dumps(row | change)}\n", "q.jsonl")
    assert len(rows) == 1
    assert cause in notes


def test_choices_are_shown(read):
    rows, _ = read("doc_id,question,A,B,answer\nd0.pdf,Who?,Ann,Bo,B\n")
    assert rows == [("d0.pdf", "Who?\nChoices:\n• Ann\n• Bo", "Bo", [])]


def test_a_file_of_mostly_bad_rows_is_refused(read):
    with pytest.raises(runkit.UserError, match=r"line 2: .*\(2 of 3 rows"):
        read(f"{HEAD}d0.pdf;A?;a;0\nd0.pdf;B?;b;0\nd0.pdf;C?;c;1\n")


def test_a_runs_held_out_file_is_read_as_it_is_and_without_a_note(read, folder):
    row = {"format_version": 1, "id": "x", "doc_id": "d0.pdf", "question": "Which?", "source_pages": [2]}
    row |= {"type": "given", "answer": "1,3", "answer_from": "teacher", "held_out_by": "document"}
    row |= {"ranked_pages": [4, 2], "path": str(folder / "documents/d0.pdf")}
    rows, notes = read(json.dumps(row), "held_out.jsonl")
    assert rows == [("d0.pdf", "Which?", "1,3", [2])]
    assert "held_out.jsonl" not in notes


def test_path_says_which_document_is_meant(read, folder):
    write_pdf(folder / "documents/d1.pdf", pages=1)
    assert read("doc_id,path,question,answer\nd0.pdf,documents/d1.pdf,Who?,Ann\n")[0][0][0] == "d1.pdf"


def test_a_semicolon_file_scores_as_the_clean_one(folder):
    (folder / "q.csv").write_text(HEAD + "d0.pdf;Cost?;1250,5;\nd0.pdf;Rate?;0,75;\nd0.pdf;Who?;Ann;\n")
    replies = {"Cost?": "1250.5", "Rate?": "0.75", "Who?": "Ann"}
    rows = (
        {"doc_id": "d0.pdf", "question": question, "response": text} for question, text in replies.items()
    )
    runkit.write_jsonl(folder / "p.jsonl", rows)
    arguments = ["score", "custom", "--data", folder / "q.csv", "--predictions", folder / "p.jsonl", "--json"]
    result = CliRunner().invoke(lcbench.cli.main, list(map(str, arguments)), catch_exceptions=False)
    assert json.loads(result.stdout)["strict"]["accuracy"] == 100


def test_a_run_records_the_row_that_it_dropped(folder):
    (folder / "q.csv").write_text(f"{HEAD}d0.pdf;Why?;So;[0]\n{GOOD}")
    (folder / "r.toml").write_text("[pages]\nmax_side = 128\n")
    with FakeServer(teach) as server:
        arguments = ["questions", folder / "documents", "--questions", folder / "q.csv"]
        arguments += ["--out", folder / "run", "--recipe", folder / "r.toml", "--base-url", server.url]
        result = CliRunner().invoke(longdoc.cli.main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    [(_, drop)] = runkit.read_jsonl(folder / "run/data/dropped/sources.jsonl")
    assert drop["item"] == "q.csv, line 2"
