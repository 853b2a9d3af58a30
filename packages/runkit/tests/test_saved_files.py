import datetime
import json

import click
import openpyxl
import pytest
from click.testing import CliRunner

import runkit
from runkit import Dropped, UserError, read_rows

ROW = {"doc_id": "a.pdf", "question": "Où, and why?"}


def rows(path, required=("doc_id", "question"), aliases=None):
    return [row for _, row in read_rows(path, required, aliases)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("required", [[], ["question"]])
def test_excels_unicode_text_is_read(encoding, required, tmp_path):
    text = "\ufeffdoc_id\tquestion\r\na.pdf\tOù, and why?\r\n"
    (tmp_path / "q.txt").write_bytes(text.encode(encoding))
    assert rows(tmp_path / "q.txt", required) == [ROW]


def test_what_powershell_redirects_is_read(tmp_path):
    (tmp_path / "q.jsonl").write_text(json.dumps(ROW), encoding="utf-16")
    (tmp_path / "r.toml").write_text("seed = 3\n", encoding="utf-16")
    assert (rows(tmp_path / "q.jsonl"), runkit.read_toml(tmp_path / "r.toml")) == ([ROW], {"seed": 3})


def test_a_workbook_gives_what_its_cells_show(tmp_path, capsys):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("2025")
    sheet.append(["Our questions"])
    sheet.append([None, "Doc ID", "Question", "Answer"])
    for answer in (0.25, 12, 0.1 + 0.2, False, datetime.datetime(2026, 1, 2), datetime.time(1, 3)):
        sheet.append([None, *ROW.values(), answer])
    sheet["D3"].number_format = "0%"
    book.copy_worksheet(sheet).title = "2026"
    book.save(tmp_path / "q.xlsx")
    answers = ["25%", "12", "0.3", "FALSE", "2026-01-02", "01:03:00"]
    assert list(read_rows(tmp_path / "q.xlsx", ["doc_id"])) == [
        (line, ROW | {"answer": answer}) for line, answer in enumerate(answers, 3)
    ]
    assert "only the sheet '2025' is read, and not '2026'" in capsys.readouterr().err


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_names_for_a_column_its_own_counts(order, tmp_path, capsys):
    row = dict([("answer", "40"), ("ground_truth", "40°")][::order])
    runkit.write_jsonl(tmp_path / "q.jsonl", [row, row, {"ground_truth": "7"}])
    read = rows(tmp_path / "q.jsonl", ["answer"], {"ground_truth": "answer"})
    assert [row["answer"] for row in read] == ["40", "40", "7"]
    assert capsys.readouterr().err.count("'answer' and 'ground_truth' differ") == 1


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("r.toml", "a = " + "[" * 5000 + "]" * 5000, "nested too deeply"),
        ("r.toml", ".".join("a" * 5000) + " = 1", "nested too deeply"),
        ("r.toml", "a = " + "9" * 5000, "too many digits"),
        ("r.toml", "a = 0x" + "f" * 5000, "too many digits"),
        ("r.toml", 'a = "C:\\Users\\me"', "between single quotes"),
        ("r.toml", "a\xa0= 1", r"a\\xa0"),
        ("q.jsonl", '{"a": ' + "9" * 5000 + "}", "line 1 .*too many digits"),
        ("q.json", '[{"a": ' + "9" * 5000 + "}]", "too many digits"),
        ("q.xlsx", "no zip file", "cannot be read as a workbook"),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_parsed_is_named_with_the_cause(name, text, cause, tmp_path):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        runkit.read_toml(path) if name == "r.toml" else rows(path)


def command(work):
    parameters = [click.Argument(["question"]), click.Option(["--out"], type=click.Path())]
    return runkit.Commands(commands=[click.Command("go", params=parameters, callback=lambda **_: work())])


@pytest.mark.parametrize(
    ("work", "cause"),
    [(lambda: "\ud83d".encode(), "lone surrogate"), (lambda: bytearray(2**62), "out of memory")],
)
def test_a_librarys_error_about_the_input_or_the_machine_is_one_line(work, cause):
    [line] = CliRunner().invoke(command(work), ["go", "Why?"], catch_exceptions=False).stderr.splitlines()
    assert cause in line


def test_a_fault_of_the_program_keeps_its_traceback():
    assert isinstance(CliRunner().invoke(command(lambda: 1 / 0), ["go", "Why?"]).exception, ZeroDivisionError)


def test_a_latin_1_byte_is_refused_in_a_question_and_not_in_a_path():
    refused = CliRunner().invoke(command(print), ["go", "Caf\udce9 prices?"])
    assert refused.stderr.startswith("Error: 'Caf? prices?' is not UTF-8 text at character 4")
    assert CliRunner().invoke(command(print), ["go", "Why?", "--out", "caf\udce9"]).exit_code == 0


@pytest.mark.parametrize("answer", ["B", "b", "(B)", "B.", "B) 40°", "40°"])
@pytest.mark.parametrize(
    "columns",
    [
        {"options": ["30°", "40°"]},
        {"choices": ["A. 30°", "B. 40°"]},
        {"choices": {"B": "40°", "A": "30°"}},
        {"choices": {"label": ["A", "B"], "text": ["30°", "40°"]}},
        {"answer_choices": '["30\\u00b0", "40°"]'},
        {"options": "['30°' '40°']"},
        {"options": "(A) 30° (B) 40°"},
        {"options": "30° | 40°"},
        {"a": "30°", "b": "40°"},
        {"option_2": "40°", "option_1": "30°"},
    ],
)
def test_choices_are_shown_and_a_letter_becomes_its_value(columns, answer):
    assert runkit.Choices.of(columns).posed("Find x.", answer) == ("Find x.\nChoices:\n• 30°\n• 40°", "40°")


def test_latex_in_a_cell_of_choices_keeps_its_backslashes():
    for cell in (r"['\frac{1}{2}', '\times']", r'["\\frac{1}{2}", "\\times"]'):
        assert runkit.Choices.of({"options": cell}).texts == (r"\frac{1}{2}", r"\times")


@pytest.mark.parametrize(("question", "options"), [("Which?", ["A", "B"]), ("Which? A: 3 B: 4", ["3", "4"])])
def test_letters_that_the_question_or_its_picture_shows_stay(question, options):
    assert runkit.Choices.of({"options": options}).posed(question, "B") == (question, "B")


@pytest.mark.parametrize(
    ("columns", "answer"),
    [
        ({"options": ["30", "40"]}, 1),
        ({"options": ["30", "40"]}, "C"),
        ({"options": ["30", "40"]}, "A, B"),
        ({"options": ["B", "A"]}, "A"),
        ({"options": "30,40"}, "A"),
        ({"a": "3", "b": "4", "d": "6"}, "C"),
        ({"a": "3", "b": "4"}, "5"),
    ],
)
def test_an_unclear_choice_is_never_guessed(columns, answer):
    with pytest.raises(Dropped, match=r"unclear answer|unreadable choices"):
        runkit.Choices.of(columns).posed("Which?", answer)


@pytest.mark.parametrize(
    ("shape", "text"),
    [(r"0\%", "7%"), ('0"%"', "7%"), ('0" %"', "7%"), ("0_%", "7"), ("0%", "700%"), ("0%_);(0%)", "700%")],
)
def test_only_a_bare_percent_sign_scales_a_cell(shape, text, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["answer"])
    book.active.append([7])
    book.active["A2"].number_format = shape
    book.save(tmp_path / "q.xlsx")
    assert rows(tmp_path / "q.xlsx", ["answer"]) == [{"answer": text}]
