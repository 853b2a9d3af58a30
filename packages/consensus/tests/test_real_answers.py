import json

import pytest

from consensus import Verdict, compare, equivalent, final_answer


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


# Each row where the publisher's verdict on a real reply is wrong, counted from 0.
CUT_OFF = {74, 116, 133, 751}
ANOTHER_VALUE = {132, 258, 283, 526, 538, 541, 546, 555, 560, 564, 590}
RIGHT_AFTER_ALL = {128, 161, 173, 185, 306, 348, 361, 531, 534, 556, 702, 741, 745}


def test_real_replies_differ_from_the_published_verdict_only_where_it_is_wrong(shared_data):
    replies = rows(shared_data / "model-outputs/geoqa-qwen2-vl-7b.jsonl")
    published = {n for n, row in enumerate(replies) if row["published_correct"]}
    ours = {
        n
        for n, row in enumerate(replies)
        if equivalent(final_answer(row["response"]), row["ground_truth"], rounding=True)
    }
    assert (published - ours, ours - published) == (CUT_OFF | ANOTHER_VALUE, RIGHT_AFTER_ALL)


def test_public_golds_have_no_false_match(shared_data):
    pairs = rows(shared_data / "answers/public-golds.jsonl")
    matched = [pair["equal"] for pair in pairs if equivalent(pair["a"], pair["b"])]
    assert all(matched)
    assert len(matched) >= 0.95 * sum(pair["equal"] for pair in pairs)


def test_tablevqas_golds_are_read(shared_data):
    golds = [row["answer"] for row in rows(shared_data / "model-outputs/tablevqa-gpt4v.jsonl")]
    assert sum(equivalent(gold, gold) for gold in golds) >= 0.99 * len(golds)
