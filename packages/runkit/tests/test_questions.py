import json

import pytest

import runkit

ROW = {"doc_id": "a.pdf", "question": "Which?", "answer": "Ann"}


@pytest.fixture
def read(tmp_path):
    """The answers by line, the questions and the notes, of rows or of a CSV file's text."""

    def read(content):
        is_text = isinstance(content, str)
        path, notes = tmp_path / ("q.csv" if is_text else "q.jsonl"), []
        path.write_text(content if is_text else "\n".join(map(json.dumps, [ROW | content, ROW])))
        found = list(runkit.QuestionFile(path, note=notes.append))
        return {each.line: each.answer for each in found}, {each.question for each in found}, "\n".join(notes)

    return read


@pytest.mark.parametrize(
    ("choices", "answer", "gold"),
    [
        ("2468", 2, None),
        ("2468", 2.0, None),
        ("2468", 4, None),
        ("1234", 2, None),
        ("3012", 0, None),
        ("2468", 6, "6"),
        ("1234", 4, "4"),
        ("0123", 0, "0"),
        ("2468", "2", "2"),
    ],
)
def test_a_number_that_may_count_the_choices_is_read_only_if_all_readings_agree(choices, answer, gold, read):
    answers, _, notes = read({"choices": list(choices), "answer": answer})
    assert answers.get(1) == gold
    assert ("line 1: unclear answer" in notes and "give the letter" in notes) == (gold is None)


@pytest.mark.parametrize(("other", "gold"), [("30", "2"), ("B", None)])
def test_a_csv_file_may_show_that_its_answers_are_values(other, gold, read):
    text = f"doc_id,question,choices,answer\na,Which?,2|4|6|8,2\na,Which?,30|40,{other}\n"
    assert read(text)[0].get(2) == gold


@pytest.mark.parametrize("columns", [{"answer_a": "Ann", "answer_b": "Bo"}, {"page_candidates": ["1", "Bo"]}])
def test_loose_names_are_choices_only_for_a_letter(columns, read):
    answers, questions, notes = read(columns)
    assert (answers[1], questions) == ("Ann", {"Which?"})
    assert f"not used: '{next(iter(columns))}'" in notes
    assert read(columns | {"answer": "B"})[0][1] == "Bo"


def test_one_clear_decimal_comma_settles_the_others(read):
    def answers(*cells):
        return list(
            read("doc_id;question;answer\n" + "".join(f"a;Sum?;{each}\n" for each in cells))[0].values()
        )

    assert answers("12,50", "1,5", "3,14", "1250,5", "7") == ["12.50", "1.5", "3.14", "1250.5", "7"]
    assert answers("1,3", "2,4", "7", "8") == ["7", "8"]


@pytest.mark.parametrize(
    "column", [{"figure": "Figure 3"}, {"figure": "Fig.3"}, {"image": "yes"}, {"image": "n/a"}, {"images": 2}]
)
def test_a_remark_on_a_picture_is_named(column, read):
    answers, _, notes = read(column)
    assert len(answers) == 2
    assert f"not used: '{next(iter(column))}'" in notes


@pytest.mark.parametrize(
    "column",
    [
        {"figure": "my chart.PNG"},
        {"images": "['a b.png']"},
        {"image": "https://example.org/a?id=1"},
        {"image_file": "chart"},
        {"image_base64": "AAAA"},
        {"decoded_image": {"bytes": "AAAA"}},
        {"developer": "Be brief."},
    ],
)
def test_a_picture_or_an_instruction_drops_its_row(column, read):
    answers, _, notes = read(column)
    assert list(answers) == [2]
    assert f"would not see '{next(iter(column))}'" in notes
