import random

import openpyxl
import pytest
from PIL import Image, ImageDraw

import runkit
from geothought.layout import Layout
from geothought.overlap import TestSets
from geothought.problems import source_rows

GOOD = {"image": "0.png", "question": "Find y.", "answer": "7"}


@pytest.fixture
def read(problems, tmp_path):
    """The rows of sources.jsonl for a file beside the diagrams, given as its text or its rows."""

    def read(name, content=None, tests=()):
        path = problems.with_name(name)
        if isinstance(content, str):
            path.write_text(content)
        elif content:
            runkit.write_jsonl(path, content)
        run = tmp_path / "run"
        return list(source_rows(str(path), Layout(run, run), 512, TestSets(list(map(str, tests)))))

    return read


@pytest.mark.parametrize("column", ["options", "choices"])
def test_the_teacher_sees_the_choices_and_the_gold_is_a_value(column, read):
    choice = GOOD | {"question": "Find x.", column: ["30°", "40°", "50°"], "answer": "<answer>B</answer>"}
    assert [(row["question"], row["gold"]) for row in read("p.jsonl", [choice, GOOD | {column: []}])] == [
        ("Find x.\nChoices:\n• 30°\n• 40°\n• 50°", "40°"),
        ("Find y.", "7"),
    ]


def test_a_choice_that_cannot_be_checked_keeps_its_letter(read):
    [row] = read("p.jsonl", [GOOD | {"options": ["1", "√{"], "answer": "B"}])
    assert (row["question"], row["gold"]) == ("Find y.\nChoices:\n(A) 1\n(B) √{", "B")


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("1.png;Find x.;1,3;", "ambiguous"),
        ("1.png;Find x.;3,142;", "ambiguous"),
        ("1.png;Find AB:CD.;01:03:00;", "date or time"),
        ("1.png;Find sin A.;2026-01-02;", "date or time"),
        ("1.png;Find sin A.;2-Jan;", "date or time"),
        ("1.png;;4;", "no 'question'"),
        ("1.png;Find x.;4;AB is 3", "would not see 'hint'"),
    ],
)
def test_one_bad_row_is_dropped_and_named(bad, cause, read):
    dropped, kept = read("p.csv", f"image;question;answer;hint\n{bad}\n0.png;Find y.;7;\n")
    assert (dropped["id"], kept["gold"]) == ("line 2", "7")
    assert cause in dropped["drop"][1]


def test_a_workbook_with_further_columns_gives_the_same_problems(read, problems, capsys):
    book = openpyxl.Workbook()
    book.active.append(["Image", "Question", "Answer", "Ground truth", "Level"])
    book.active.append(["0.png", "Find y.", 7, "y = 7", 2])
    book.save(problems.with_name("p.xlsx"))
    assert read("p.xlsx") == read("p.jsonl", [GOOD])
    notes = capsys.readouterr().err
    assert "not used: 'level'" in notes
    assert "'answer' and 'ground_truth' differ" in notes


def test_a_lone_surrogate_drops_its_row(read):
    assert "lone surrogate" in read("p.jsonl", [GOOD | {"question": "Find \ud83d."}])[0]["drop"][1]


@pytest.mark.parametrize(
    ("cells", "cause"), [("2,5;", "'2,5' is ambiguous"), ("B;30|40", "would not see the choices")]
)
def test_a_test_file_that_would_be_misread_is_refused(cells, cause, problems):
    (exam := problems.with_name("exam.csv")).write_text(
        f"image;question;answer;options\n0.png;Find x.;{cells}"
    )
    with pytest.raises(runkit.UserError, match=f"line 2: .*{cause}"):
        TestSets([str(exam)])


def figures(folder, numbers):
    for number in numbers:
        rng, image = random.Random(number), Image.new("L", (320, 240), "white")
        corners = [(rng.randint(10, 310), rng.randint(10, 230)) for _ in range(rng.randint(3, 5))]
        ImageDraw.Draw(image).polygon(corners, outline="black")
        image.save(folder / f"f{number}.png", compress_level=1)
        yield {"image": f"f{number}.png", "question": "Find x.", "answer": "30"}


def test_other_thin_figures_with_the_same_words_and_answer_are_kept(read, problems):
    runkit.write_jsonl(exam := problems.with_name("exam.jsonl"), figures(problems.parent, range(100)))
    rows = read("p.jsonl", list(figures(problems.parent, range(100, 300))), [exam])
    assert [row for row in rows if "drop" in row] == []


def test_a_twin_is_found_by_diagram_numbers_and_answer_and_is_named(read, problems):
    other, test = figures(problems.parent, range(2))
    test["question"] = "If angle A = 35.0, then angle C = ()"
    runkit.write_jsonl(exam := problems.with_name("exam.jsonl"), [other, test])
    Image.open(problems.with_name("f1.png")).resize((240, 180)).save(problems.with_name("small.jpg"))
    twin = {"image": "small.jpg", "question": "∠A is 35°, so ∠C is equal to ()", "answer": "30°"}
    changes = [{}, {"question": "∠A is 36°. Find ∠C."}, {"question": "∠A is 35°. Find ∠B.", "answer": "9"}]
    rows = read("p.jsonl", [twin | change for change in changes], [exam])
    assert [row.get("drop") for row in rows] == [["in a test set", "exam, problem 2 (f1.png)"], None, None]


def test_geoqas_own_twins_are_found(read, problems, shared_data):
    folder = shared_data / "geoqa"
    rows = [row for _, row in runkit.read_jsonl(folder / "geoqa_test_prompts.jsonl")]
    first, second = (rows[n] | {"image_path": str(folder / rows[n]["image_path"])} for n in (292, 633))
    runkit.write_jsonl(exam := problems.with_name("exam.jsonl"), [first])
    assert read("p.jsonl", [second], [exam])[0]["drop"] == ["in a test set", "exam, problem 1 (292.png)"]


def test_a_number_that_may_count_the_choices_is_not_taken_as_a_value(read):
    [row] = read("p.jsonl", [GOOD | {"choices": ["2", "4", "6", "8"], "answer": 2}])
    assert "give the letter" in row["drop"][1]
    text = "image,question,choices,answer\n0.png,Find x.,2|4|6|8,2\n"
    assert "give the letter" in read("p.csv", text)[0]["drop"][1]
    assert [row["gold"] for row in read("p.csv", text + "1.png,Find y.,30|40,40\n")] == ["2", "40"]


def test_a_copy_of_the_diagram_and_loosely_named_columns_are_remarks(read):
    remarks = {"decoded_image": {"bytes": "AAAA"}, "answer_a": "7", "answer_b": "8"}
    assert read("p.jsonl", [GOOD | remarks]) == read("p.jsonl", [GOOD])
