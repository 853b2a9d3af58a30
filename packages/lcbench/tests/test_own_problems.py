"""A user's own files, scored from predictions."""

from pathlib import Path

import runkit


def score(lcbench, benchmark, row, prediction, code=0):
    for name, content in (("data.jsonl", row), ("replies.jsonl", prediction)):
        runkit.write_jsonl(Path(name), [content])
    return lcbench(
        "score", benchmark, "--data", "data.jsonl", "--predictions", "replies.jsonl", "--json", code=code
    )


def test_a_geometry_problems_letter_becomes_its_value_and_no_column_is_passed_over(lcbench):
    key = {"image_path": "a.png", "question": "Find x."}
    row, reply = key | {"choices": ["30", "40"], "answer": "B"}, key | {"response": "<answer>40</answer>"}
    result = score(lcbench, "geoqa", row | {"level": 2}, reply).json
    assert result["strict"]["accuracy"] == 100
    assert any("not used: 'level'" in note for note in result["notes"])
    assert "would not see 'hint'" in score(lcbench, "geoqa", row | {"hint": "x > 35"}, reply, code=1).stderr


def test_a_prediction_names_its_document_in_any_letter_case(lcbench):
    row = {"doc_id": "D0.PDF", "question": "How many?", "answer": "3"}
    reply = {"doc_id": "d0.pdf", "question": "How many?", "response": "3"}
    assert score(lcbench, "custom", row, reply).json["strict"]["accuracy"] == 100
