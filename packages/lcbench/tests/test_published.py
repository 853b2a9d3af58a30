"""Scores that others have published, row for row."""

import pytest

import runkit
from lcbench import Evaluation, normalised_averages, score
from lcbench.averages import COLUMNS
from lcbench.metrics.typed_official import official_score
from lcbench.metrics.typed_strict import strict_score
from lcbench.metrics.verifier import verified
from lcbench.suite.longbench_v2 import official_letter

# Table 4 of "Internalized Reasoning for Long-Context Visual Document Understanding": VA, LCA, then COLUMNS.
TABLE_4 = [
    (98.4, 98.5, 54.8, 56.2, 78.6, 82.4, 84.5, 59.1, 67.6, 50.0),
    (95.0, 94.4, 55.8, 58.2, 75.7, 78.6, 75.4, 55.1, 68.5, 43.0),
    (94.0, 92.4, 53.6, 56.4, 75.6, 78.4, 75.5, 56.0, 62.9, 42.0),
    (93.7, 92.1, 51.8, 53.8, 70.4, 78.9, 77.2, 61.8, 63.0, 42.0),
    (92.0, 91.8, 54.9, 57.3, 73.8, 77.0, 66.8, 54.8, 65.7, 44.0),
    (91.7, 91.9, 52.2, 54.5, 72.0, 77.7, 74.2, 55.3, 65.9, 45.0),
    (87.8, 87.9, 47.5, 49.3, 75.4, 75.0, 69.7, 54.1, 62.6, 43.0),
    (84.4, 82.4, 46.6, 47.4, 65.7, 71.3, 71.2, 54.0, 53.1, 38.0),
    (82.6, 82.7, 45.0, 45.5, 60.6, 74.2, 69.4, 54.0, 64.1, 37.0),
    (80.2, 76.6, 39.9, 41.4, 66.4, 72.9, 67.8, 52.8, 37.0, 39.0),
    (77.9, 77.7, 43.0, 44.3, 49.2, 72.2, 68.4, 51.4, 55.8, 37.0),
]


def rows_of(path):
    return [row for _, row in runkit.read_jsonl(path)]


def test_the_papers_averages():
    found = normalised_averages(
        {n: dict(zip(COLUMNS, row[2:], strict=True)) for n, row in enumerate(TABLE_4)}
    )
    assert [each["VA"] for each in found.values()] == pytest.approx([row[0] for row in TABLE_4], abs=0.1)
    assert [each["LCA"] for each in found.values()] == pytest.approx([row[1] for row in TABLE_4], abs=0.2)


def test_mmlongbench_doc(shared_data):
    rows = rows_of(shared_data / "mmlongbench-doc/official-scores.jsonl")
    assert len(rows) == 469
    for row in rows:
        assert official_score(row["answer"], row["pred"], row["answer_format"]) == row["score"], row
        assert strict_score(row["answer"], row["answer"], row["answer_format"]) == 1, row


async def test_tablevqa(shared_data):
    path = shared_data / "model-outputs/tablevqa-gpt4v.jsonl"
    result = await score("tablevqa", path, Evaluation(data=path))
    assert [round(result.official[name], 2) for name in ("vwtq", "vtabfact", "fintabnetqa")] == [
        42.53,
        68,
        79.6,
    ]
    published = [[value or 0 for value in row["published_scores"].values()] for row in rows_of(path)]
    assert [list(row.official.values()) for row in result.rows] == published


async def test_longbench_v2(shared_data, tmp_path):
    published = rows_of(path := shared_data / "model-outputs/longbench-v2-llama-3.1-8b.jsonl")
    runkit.write_jsonl(replies := tmp_path / "replies.jsonl", [row | {"pred": None} for row in published])
    result = await score("longbench-v2", replies, Evaluation(data=path))
    assert result.official["accuracy"] == pytest.approx(100 * 91 / 288)
    assert result.strict["accuracy"] == pytest.approx(100 * 91 / 288)
    assert [row.official["score"] for row in result.rows] == [row["judge"] for row in published]
    assert [official_letter(row["response"]) for row in published] == [row["pred"] for row in published]


def test_geoqa_when_the_thinking_is_left_in_as_its_publisher_did(shared_data):
    for row in rows_of(shared_data / "model-outputs/geoqa-qwen2-vl-7b.jsonl"):
        assert verified(row["ground_truth"], row["response"]) == row["published_correct"], row
