"""Cases in which a score would look whole and be wrong."""

import io
from pathlib import Path

import pytest
from PIL import ExifTags, Image

import runkit
from fake_server import Completion, Failure, FakeServer
from lcbench import Result
from lcbench.averages import columns_of
from lcbench.metrics.typed_strict import strict_score


@pytest.fixture
def judged(run, lcbench, data):
    """Scores a judged `custom` run again, against the golds that it is given."""
    rows = [
        {"doc_id": "a.pdf", "path": str(data / "doc/documents/a.pdf"), "question": f"{n}? SAY[red]"}
        for n in "12"
    ]

    def write(gold):
        runkit.write_jsonl(Path("q.jsonl"), (row | {"answer": gold} for row in rows))

    def start(code=0):
        write("red")
        return run("custom", Path("q.jsonl").absolute(), "--judge", "fake", code=code)

    def again(*options, gold="red", code=0):
        write(gold)
        files = ["--data", "q.jsonl", "--predictions", "out/predictions.jsonl"]
        return lcbench("score", "custom", *files, "--json", *options, code=code)

    return start, again


def test_a_verdict_holds_only_for_its_own_gold_and_judge(judged):
    start, again = judged
    assert start().json["strict"] == again().json["strict"] == {"accuracy": 100}
    assert "no judge" in again(gold="blue", code=1).stderr
    with FakeServer(lambda _: '{"equivalent": false, "abstained": false}', model="stern") as stern:
        result = again("--judge", "stern", "--base-url", stern.url).json
    assert (result["strict"], result["protocol"]["judge"]) == ({"accuracy": 0}, "stern")


def test_no_rule_stands_in_for_a_judge_that_failed(judged, server):
    start, again = judged
    scripted = server.respond
    server.respond = lambda chat: Failure(500) if not chat.images and "2?" in chat.text else scripted(chat)
    start(code=1)
    assert "1 of 2 rows" in again(code=1).stderr


def test_cut_off_thinking_that_the_template_opened_is_no_answer(run, server):
    server.respond = lambda chat: (
        Completion("so 140", finish="length") if "140" in chat.text else "hmm</think>2"
    )
    result = run("geoqa", "geoqa").json
    assert (result["official"]["accuracy"], result["thinking_share"]) == (50, 1)


def test_replies_filed_as_reasoning_are_not_wrong_answers(run, server):
    server.respond = lambda _: Completion(None, reasoning="140")
    assert "filed the whole reply as reasoning" in run("geoqa", "geoqa", code=1).stderr


def test_geometry_rows_are_neither_guessed_at_nor_marked_against_an_unreadable_gold(lcbench):
    rows = [
        {"image_path": f"{n}.png", "question": "Find x.", "ground_truth": gold}
        for n, gold in enumerate(["1", "\\frac{"])
    ]
    runkit.write_jsonl(Path("q.jsonl"), rows)
    for fields, words in [(["question"], "does not say which question"), (["image_path"], "unreadable gold")]:
        runkit.write_jsonl(
            Path("p.jsonl"), ({name: row[name] for name in fields} | {"response": "1"} for row in rows)
        )
        assert (
            words in lcbench("score", "geoqa", "--data", "q.jsonl", "--predictions", "p.jsonl", code=1).stderr
        )


def test_a_run_of_some_tasks_fills_no_column_of_the_averages(run):
    assert run("mmlongbench", "mmlb", "--task", "icl").json["complete"]
    assert columns_of([Result.load(Path("out"))], "official") == {}


@pytest.mark.parametrize(
    ("gold", "pred", "score"),
    [
        ("$5 million", "$5B", 0),
        ("$5 million", "5 bn", 0),
        ("$5M", "$5 billion", 0),
        ("5 million", "5B", 0),
        ("$5 million", "$5M", 1),
        ("5 million", "5M", 1),
        ("5000", "5k", 1),
        ("5", "5 m", 1),
        ("5", "5 km", 1),
    ],
)
def test_short_scales_are_read(gold, pred, score):
    assert strict_score(gold, pred, "Float") == score


def test_a_small_diagram_reaches_the_model_as_a_person_sees_it(run, server):
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Image.new("L", (40, 20), 100).save("turned.jpg", exif=turned)
    Image.new("I;16", (20, 40), 100 * 257).save("deep.png")
    rows = ({"image": name, "question": name, "answer": "1"} for name in ("turned.jpg", "deep.png"))
    runkit.write_jsonl(Path("own.jsonl"), rows)
    run("geoqa", Path("own.jsonl").absolute())
    seen = [Image.open(io.BytesIO(image)).convert("L") for chat in server.requests for image in chat.images]
    assert [each.size for each in seen] == [(20, 40), (20, 40)]
    assert [each.getpixel((5, 5)) for each in seen] == pytest.approx([100, 100], abs=2)
