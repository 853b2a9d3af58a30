"""Each known fault of an official rule, beside the strict rule that mends it."""

import re
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcbench.metrics import cued, tables
from lcbench.metrics.document_qa import document_qa_score
from lcbench.metrics.free_text import free_text_score
from lcbench.metrics.typed_official import official_score
from lcbench.metrics.typed_strict import strict_score
from lcbench.suite.longbench_v2 import official_letter, strict_letter


@pytest.mark.parametrize(
    ("gold", "pred", "kind", "official", "strict"),
    [
        ("3", "3.9", "Int", 1, 0),
        ("0.3", "0", "Float", 1, 0),
        ("30%", "3000", "Float", 1, 0),
        ("30%", "0.3", "Float", 1, 1),
        ("30%", "0.3%", "Float", 1, 0),
        ("increase", "decrease", "Str", 0.75, 0),
        ("Not answerable", "Answerable", "None", 0.71, 0),
        ("1200", "1,200", "Int", 0, 1),
        ("2.5", "2.5 million", "Float", 0, 1),
        ("2.5 million", "2.5 billion", "Str", 0.91, 0),
        ("2500000", "2.5 million", "Int", 0, 1),
        ("5 km", "5 kg", "Str", 0.75, 0),
        ("3", "3 or more", "Int", 0, 0),
        ("-3.65%", "3.65%", "Float", 0, 0),
        ("21%", "21", "Int", 0, 1),
        ("Table 12", "Table 13", "Str", 0.875, 0),
        ("Figure 1(a)", "Figure 1(b)", "Str", 1, 0),
        ("Plan A", "Plan B", "Str", 0.83, 0),
        ("Lisbon", "Lisbom", "Str", 0.83, 0.83),
        ("[]", "[]", "List", 0, 1),
        ("['the zoo', 'park']", "['zoo', 'the park']", "List", 0, 1),
        ("['2']", "[1+1]", "List", 0, 0),
        ("['a', 'b']", "[a, b]", "List", 0, 1),
        ("['a', 'b']", "['a', 'a']", "List", 0, 0),
    ],
)
def test_typed_answers(gold, pred, kind, official, strict):
    assert official_score(gold, pred, kind) == pytest.approx(official, abs=0.005)
    assert strict_score(gold, pred, kind) == pytest.approx(strict, abs=0.005)


def test_a_prediction_is_never_run(tmp_path):
    pred = f"[open({str(tmp_path / 'made')!r}, 'w')]"
    assert official_score("['x']", pred, "List") == strict_score("['x']", pred, "List") == 0
    assert not list(tmp_path.iterdir())


TEXT = st.text("ab 01.,%$-|[]()'\"\n\\é²٣", max_size=14)


@given(TEXT, TEXT, st.sampled_from(["Int", "Float", "Str", "List", "None"]))
def test_any_text_gets_a_score_and_strictly_equals_itself(gold, pred, kind):
    scores = [official_score(gold, pred, kind), strict_score(gold, pred, kind), tables.wtq_score(gold, pred)]
    scores += [free_text_score("?", gold, pred, kind), tables.fintabnet_strict(gold, pred)]
    assert all(0 <= score <= 1 for score in scores)
    assert strict_score(gold, gold, kind) == 1


@given(st.integers(-(10**12), 10**12), st.sampled_from(["{}", "{:,}", "${:,}", "{}.0", "about {} people"]))
def test_a_whole_number_in_any_notation_is_itself_and_not_its_neighbour(number, notation):
    assert strict_score(str(number), notation.format(number), "Int") == 1
    assert strict_score(str(number + 1), notation.format(number), "Int") == 0


@pytest.mark.parametrize(
    ("gold", "reply", "score"),
    [
        ("48", "In 2019 the harbour had 48 berths (page 3).", 1),
        ("48", "It is 12, 48 or 60.", 0),
        ("48", "It is 148.", 0),
        ("North Quay", "They are at the north quay.", 1),
        ("North Quay", "It is not North Quay.", 0),
        ("No", "Yes, there is no doubt.", 0),
        ("Not answerable", "That cannot be determined from these pages.", 1),
        ("The harbour had 48 berths in 2019.", "In 2019 it had 48.", 1),
        ("The harbour had 48 berths in 2019.", "The harbour had 50 berths in 2019.", 0),
        ("The harbour had 48 berths in 2019.", "", 0),
    ],
)
def test_free_text(gold, reply, score):
    assert free_text_score("How many berths had the harbour in 2019?", gold, reply) == score


@pytest.mark.parametrize(
    ("gold", "right", "wrong"),
    [
        ("48", "共有48个泊位", "共有148个泊位"),
        ("48", "共有四十八个泊位", "不是48个"),
        ("48", "バースは４８か所（第3页）", "48个以上"),
        ("48", "มีท่าเทียบเรือ48ท่า", "선석은 148개입니다"),
        ("250", "收入为250万元", "收入为1,250万元"),
        ("1250万", "收入为12,500,000元", "收入为1亿1250万元"),
        ("是", "是的，它增长了。", "不是"),
        ("否", "不，没有增长", "是否增长还不清楚"),
        ("ใช่", "ใช่ครับ", "ไม่ใช่ครับ"),
        ("增加", "收入不断增加", "收入没有明显增加"),
        ("東京", "本社は東京にあります", "東京ではありません"),
        ("一月", "发生在1月", "发生在十一月"),
        ("上海", "总部在上海", "总部在海口"),
        ("30", "At 4:15 there were 30.", "It was at 4:30."),
        ("5", "気温は5度", "マイナス5度"),
        ("5", "气温是五度", "零下5度"),
        ("-5", "气温是零下五度", "5度"),
        ("-5", "It was minus 5.", "It was 5."),
        ("105", "一百零五", "一百五"),
        ("150", "一百五", "一百零五"),
        ("12000", "一万二", "一万零二"),
        ("305", "三百五です", "三百五十です"),
        ("250万元", "2500000元", "250元"),
        ("250万元", "250", "收入为250元。"),
        ("250元", "价格是250元", "价格是250万元"),
        ("3 million people", "3 million", "There were 3 people there."),
        ("正确", "非常正确", "不太正确"),
        ("正确", "完全正确", "不一定正确"),
        ("accurate", "It is very accurate.", "It is not very accurate."),
        ("增长", "持续增长", "负增长"),
        ("负增长", "出现负增长", "增长"),
        ("2019-2020", "It was in 2019–2020.", "2020-2021"),
        ("2019-2020", "2019-2020年", "2020-2019"),
        ("Q3 2021", "It was Q3 2021.", "Q3 2022"),
    ],
)
def test_free_text_without_spaces(gold, right, wrong):
    assert (free_text_score("?", gold, right), free_text_score("?", gold, wrong)) == (1, 0)


def test_an_extracted_answer_without_spaces():
    assert (strict_score("符合要求", "不符合要求"), strict_score("是", "是的")) == (0, 1)
    assert cued.recall(["a1b2"], "密钥是a1b2。", whole_words=True) == 1
    assert not cued.word_match("是", "Answer:", "不是")


@pytest.mark.parametrize("filler", ["\n", "(", "*", " (a)", "[a]"])
def test_long_replies_take_linear_time(filler):
    reply, start = "a" + filler * (200_000 // len(filler)), time.process_time()
    scores = [strict_score("['x', 'y']", f"{reply}b"), official_score("x", f"{reply}b", "Str")]
    scores += [tables.wtq_score("x", f"{reply}b{end}") for end in "])"]
    assert not any(scores)
    assert time.process_time() - start < 3


@given(st.text("a1 []()*+", max_size=12))
def test_citations_and_asides_go_as_in_the_published_scorer(text):
    expected, previous = text, None
    while expected != previous:
        previous = expected
        expected = re.sub(r"(?:(?<!^)\[[^\]]*\]|^\[\d+\]|[*+])*$", "", expected.strip()).strip()
        expected = re.sub(r"(?<!^)(?: \([^)]*\))*$", "", expected).strip()
    assert tables.normalise(text) == " ".join(expected.split())


def test_listing_numbers_passes_only_the_official_document_rule():
    assert document_qa_score("7", "5, or 7, or 9", "Integer") == 1
    assert free_text_score("?", "7", "5, or 7, or 9") == 0


@pytest.mark.parametrize(
    ("gold", "reply", "official", "strict"),
    [
        (["Rome", "Paris"], " Paris.", True, True),
        (["art"], " a party", True, False),
        (["the"], " anything", True, False),
        (["1.5"], " 15", True, False),
        (["U.S."], " the US", True, True),
    ],
)
def test_the_best_reference_counts(gold, reply, official, strict):
    assert cued.substring_match(gold, "Answer:", reply, one_line=True) == official
    assert cued.word_match(gold, "Answer:", reply) == strict


def test_a_label_after_a_new_line():
    assert cued.after_cue("label:", "\n12", one_line=True) == ""
    assert cued.stated_label("label:", "\n12") == "12"


def test_ndcg():
    ranking = cued.read_ranking("Of 3: [ID: 2] > 9 > 2 > 1")
    assert ranking == ["2", "9", "1"]
    assert cued.ndcg({"1": 2, "2": 1, "3": 0}, ranking) == pytest.approx(
        (1 + 2 / 2) / (2 + 1 / 1.58496), abs=1e-5
    )


def test_tables():
    assert tables.tabfact_score("1", "That is not true")
    assert not tables.tabfact_score("1", "That is not true", strict=True)
    assert tables.wtq_score("nan", "NaN", strict=True)
    assert tables.fintabnet_scores("$(156)", "156") == (True, True)
    assert [tables.fintabnet_strict("$(156)", pred) for pred in ("156", "-156 million")] == [False, True]


@pytest.mark.parametrize(
    ("reply", "official", "strict"),
    [
        ("The correct answer is **(C)**", "C", "C"),
        ("The correct answer is: C", None, "C"),
        ("The correct answer is Both of them", "B", None),
        ("The correct answer is (A) or (B)", "A", None),
        ("The correct answer is (A). No, the answer is D.", "A", "D"),
        ("A long story.", None, None),
    ],
)
def test_choices(reply, official, strict):
    assert (official_letter(reply), strict_letter(reply)) == (official, strict)
