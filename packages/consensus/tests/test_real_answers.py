import json

import pytest

from consensus import Verdict, compare, equivalent


def rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_labelled_pairs_are_right_both_ways_round(shared_data):
    pairs = rows(shared_data / "answers/pairs.jsonl")
    wrong = [
        (a, b, rounding)
        for pair in pairs
        for a, b in [(pair["a"], pair["b"]), (pair["b"], pair["a"])]
        for rounding, expected in [(False, pair["equal"]), (True, pair["equal_with_rounding"])]
        if equivalent(a, b, rounding=rounding) != expected
    ]
    assert (len(pairs), wrong) == (65, [])


@pytest.mark.parametrize(("name", "count"), [("geoqa", 754), ("geometry3k", 601)])
def test_every_gold_is_read_and_equals_itself(shared_data, name, count):
    golds = [row["ground_truth"] for row in rows(shared_data / name / f"{name}_test_prompts.jsonl")]
    assert len(golds) == count
    assert [gold for gold in golds if compare(gold, gold).verdict is not Verdict.EQUAL] == []
