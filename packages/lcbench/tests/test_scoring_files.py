"""`lcbench score` on files as users bring them."""

import hashlib
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

import runkit
from lcbench import Evaluation, load_questions, sources
from lcbench.benchmark import find_benchmark

GOLDS = [
    ("One?", "yes", "Int", "[0]"),
    ("Two?", "Not answerable", "None", "[4]"),
    ("Three?", "3", "Int", "[1]"),
]
SAMPLES = [
    {"doc_id": "a.pdf", "question": text, "answer": gold, "answer_format": kind, "evidence_pages": pages}
    for text, gold, kind, pages in GOLDS
]


@pytest.fixture
def score(lcbench):
    def invoke(predictions, samples=SAMPLES, code=0):
        runkit.write_json(Path("samples.json"), samples)
        runkit.write_jsonl(Path("p.jsonl"), predictions)
        return lcbench(
            "score", "mmlongbench-doc", "--data", ".", "--predictions", "p.jsonl", "--json", code=code
        )

    return invoke


def predicting(*preds):
    return [
        {"doc_id": "a.pdf", "question": text, "pred": pred}
        for (text, *_), pred in zip(GOLDS, preds, strict=False)
    ]


def test_faulty_golds_are_reported_and_unanswerable_comes_from_the_answer(score):
    result = score(predicting("yes", "Not answerable", 3)).json
    assert (result["official"]["accuracy"], result["strict"]["accuracy"]) == pytest.approx((200 / 3, 100))
    assert [row["question"] for row in result["differences"]] == ["One?"]
    assert (
        "against themselves: 1; rows that cite page 0: 1; unanswerable rows that cite pages: 1"
        in result["notes"][0]
    )
    assert result["slices"]["evidence: unanswerable"]["rows"] == 1


def test_f1_is_defined_when_nothing_is_answered(score):
    result = score(predicting(*["Not answerable"] * 3)).json
    assert result["official"]["f1"] == result["official"]["f1_vlmevalkit"] == result["strict"]["f1"] == 0


def test_the_three_f1_rules_differ_on_a_refusal_with_a_full_stop(score):
    result = score(predicting("Not answerable", "Not answerable.", "3")).json
    near, recall = 14 / 15, 1 / 2
    precisions = {"official": 1 / 2, "vlmevalkit": (1 + near) / 2, "strict": 1}
    f1 = {name: 200 * value * recall / (value + recall) for name, value in precisions.items()}
    found = result["official"]["f1"], result["official"]["f1_vlmevalkit"], result["strict"]["f1"]
    assert found == pytest.approx(tuple(f1.values()))


def test_missing_predictions_are_marked_and_an_empty_reply_is_wrong(score):
    outcome = score([{"doc_id": "a.pdf", "question": " Three? ", "response": ""}])
    assert (outcome.json["scored"], outcome.json["total"], outcome.json["complete"]) == (1, 3, False)
    assert outcome.json["official"]["accuracy"] == 0
    assert "Incomplete" in outcome.stderr


@pytest.mark.parametrize(("preds", "accuracy"), [(["3"], 50), (["3", "4"], 100)])
def test_a_question_that_the_data_holds_twice(score, preds, accuracy):
    samples = [SAMPLES[2], SAMPLES[2] | {"answer": "4"}]
    assert (
        score([SAMPLES[2] | {"pred": pred} for pred in preds], samples).json["official"]["accuracy"]
        == accuracy
    )


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        ([], "holds no predictions"),
        (predicting("1") * 2, "line 2 repeats"),
        ([{"doc_id": "a.pdf", "pred": "1"}], "give the fields doc_id, question"),
        ([{"doc_id": "b.pdf", "question": "One?", "pred": "1"}], "check --data"),
        ([{"doc_id": "a.pdf", "question": "One?", "output": "1"}], "has a 'response' or a 'pred'"),
        ([predicting("1")[0] | {"cut_off": "maybe"}], "'cut_off' must be of type bool"),
    ],
)
def test_bad_predictions_get_one_line(score, predictions, message):
    [line] = score(predictions, code=1).stderr.splitlines()
    assert message in line


@pytest.fixture
def score_table(lcbench):
    """On a benchmark that needs no judge, so that a response counts without a `pred`."""

    def invoke(name, text):
        golds = [{"split": "vwtq", "qa_id": n, "question": f"{n}?", "answer": f"{n}0"} for n in "123"]
        runkit.write_jsonl(Path("golds.jsonl"), golds)
        Path(name).write_text(text)
        result = lcbench("score", "tablevqa", "--data", "golds.jsonl", "--predictions", name, "--json").json
        return result["strict"]["accuracy"], result["scored"], " ".join(result["notes"])

    return invoke


TWO_ROWS = '{"qa_id": "1", "response": "10"}\n{"qa_id": "2", "response": "20"}\n'


@pytest.mark.parametrize("pred", ['""', '" "', "NaN"])
def test_a_blank_pred_is_no_pred(score_table, pred):
    last = f'{{"qa_id": "3", "response": "30", "pred": {pred}}}'
    assert score_table("p.jsonl", TWO_ROWS + last)[:2] == (100, 3)


@pytest.mark.parametrize(
    "bad",
    [
        '{"qa_id": "3", "response": NaN}',
        '{"qa_id": "3", "response": "3", "finish_reason": "content_filter"}',
        '{"qa_id": "3", "response": "", "error": "timed out"}',
        '{"qa_id": "3", "response": "30", "cut_off": "maybe"}',
        '{"response": "30"}',
        "{oops",
    ],
)
def test_one_bad_row_is_named_and_never_a_score(score_table, bad):
    accuracy, scored, notes = score_table("p.jsonl", f"{bad}\n{TWO_ROWS}")
    assert (accuracy, scored, "line 1" in notes) == (100, 2, True)


@pytest.mark.parametrize(
    ("column", "whole", "cut"),
    [
        ("cut_off", "FALSE", "true"),
        ("finish_reason", "eos", "length"),
        ("stop_reason", "151645", "max_tokens"),
    ],
)
def test_a_table_with_text_for_flags_and_a_blank_response(score_table, column, whole, cut):
    text = f"qa_id;response;{column};output_tokens\n1;10;{whole};7\n2;20;{cut};9\n3;;;\n"
    accuracy, scored, notes = score_table("p.csv", text)
    assert (accuracy, scored, "line 4" in notes) == (50, 2, True)


def test_truncated_may_speak_of_the_context_and_is_not_used(score_table):
    accuracy, scored, notes = score_table("p.csv", "qa_id,response,truncated\n1,10,true\n")
    assert (accuracy, scored, "'truncated' is not used" in notes) == (100, 1, True)


def test_a_smaller_draw_is_part_of_a_larger_one_and_the_same_at_each_length(data):
    def drawn(**settings):
        benchmark = find_benchmark("mmlongbench")(
            Evaluation(data=data / "mmlb", tasks=["viquae"], **settings)
        )
        return [question.group for question in benchmark.questions()]

    few, many = drawn(limit=3, lengths=["32k"]), drawn(lengths=["128k"])
    assert (len(few), len(many)) == (3 * 6, 20 * 6)
    assert set(few) < set(many)
    assert set(few) != set(drawn(limit=3, seed=1))


def test_a_download_is_checked_kept_and_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "cache_folder", lambda: tmp_path / "cache")
    (tmp_path / "rows.txt").write_text("rows")
    with tarfile.open(archive := tmp_path / "data.tar.gz", "w:gz") as file:
        file.add(tmp_path / "rows.txt", "data/rows.txt")
    md5 = hashlib.md5(archive.read_bytes()).hexdigest()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{host.server_port}/data.tar.gz"
        with pytest.raises(runkit.UserError, match="has changed"):
            sources.download(url, "0" * 32)
        with pytest.raises(runkit.UserError, match="could not be downloaded"):
            sources.download(f"{url}.gone")
        sources.download(url, md5)
        host.shutdown()
    assert (sources.unpack(sources.download(url, md5)) / "data/rows.txt").read_text() == "rows"


def test_without_data_the_hubs_layout_is_read(data, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "huggingface_hub.snapshot_download", lambda name, **_: asked.append(name) or data / "hub"
    )
    questions = load_questions("mmlongbench-doc")
    assert [question.document.exists() for question in questions] == [True] * 4
    assert set(asked) == {"yubo2333/MMLongBench-Doc"}
