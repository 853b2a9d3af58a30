import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import runkit
import tracefmt
from tracefmt import Evidence, document_parts, escape, make_example, system_prompt, trace_v1, trace_v2

RANKED = [Evidence(page=3, score=9, evidence="Sales rose."), Evidence(page=1, score=2, evidence="A cover.")]
PIECES = ["<think>", "</think>", "<answer>", "</answer>", "<cot>", "<image>", "<|im_end|>", "[INST]"]
PIECES += ["Page 3:", "Page ", "7", ":", "\n", "\r", " ", "<", ">", "|", "think", "a_b", "[", "]", "x"]
awkward = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def example(question="Why?", answer="Demand.", ranked=RANKED):
    user = document_parts([Path(f"pages/{number}.jpg") for number in (1, 2, 3)], question)
    return make_example("a", system=system_prompt(True), user=user, answer=answer, thinking=trace_v2(ranked))


def test_the_two_trace_formats():
    assert trace_v2(RANKED) == "Page 3:\nSales rose.\n\nPage 1:\nA cover."
    assert trace_v1(RANKED, 3) == "Page 1:\nA cover.\n\nPage 2:\nirrelevant\n\nPage 3:\nSales rose."
    with pytest.raises(ValueError, match="page 3"):
        trace_v1(RANKED, 2)


def test_each_page_follows_its_label():
    assert document_parts([b"a", b"b"], "Q") == ["Page 1:", b"a", "Page 2:", b"b", "Q"]
    assert document_parts([b"a", b"b"], "Q", numbers=[9, 4]) == ["Page 9:", b"a", "Page 4:", b"b", "Q"]
    assert document_parts([b"a", b"b"], "Q", labels=False) == [b"a", b"b", "Q"]


def test_cot_goes_to_95_percent_by_seed():
    first, second = ([tracefmt.uses_cot(str(number), seed) for number in range(4000)] for seed in (0, 1))
    assert sum(first) / 4000 == pytest.approx(0.95, abs=0.01)
    assert first != second
    assert first[:50] == [tracefmt.uses_cot(str(number), 0) for number in range(50)]


@pytest.mark.parametrize(
    "text", ["a<b and c>d", "List<int> <td>", "[1] [note]", "see Page 3: x", "<a_b@c.org>"]
)
def test_ordinary_text_is_not_escaped(text):
    assert escape(text) == text


@given(awkward)
def test_escaping_twice_changes_nothing(text):
    assert escape(escape(text)) == escape(text)


@given(awkward, awkward, awkward)
def test_no_text_can_change_an_examples_structure(question, evidence, answer):
    made = example(question, f"A {answer}", [Evidence(page=2, score=5, evidence=evidence), *RANKED])
    text = "".join(message.text for message in made.messages)
    assert re.findall("|".join(map(re.escape, PIECES[:8])), text) == ["<cot>", "<think>", "</think>"]
    entries = tracefmt.parse_trace(made.reply.thinking)
    assert entries == [(2, escape(evidence).strip()), (3, "Sales rose."), (1, "A cover.")]


def test_a_parsed_reply_is_not_wrapped_twice():
    reply = tracefmt.parse_reply("sum is 180</think><answer>40</answer>")
    made = make_example(
        "a", system=None, user=["Q"], answer=reply.answer, thinking=reply.thinking, answer_tags=True
    )
    assert made.messages[-1].text == "<think>sum is 180</think>\n<answer>40</answer>"


@pytest.mark.parametrize(("answer", "thinking"), [("A", ""), ("A", " \n"), ("A", None), (" ", "T")])
def test_an_empty_trace_or_answer_is_refused(answer, thinking):
    with pytest.raises(runkit.Dropped, match="empty"):
        make_example("a", system=system_prompt(True), user=["Q"], answer=answer, thinking=thinking)


def test_the_no_think_variant_is_the_example_made_without_a_trace():
    user = document_parts([Path(f"pages/{number}.jpg") for number in (1, 2, 3)], "Why?")
    plain = make_example("a", system=system_prompt(False), user=user, answer="Demand.")
    assert tracefmt.without_thinking(example()) == plain
    assert (example().cot, plain.cot) == (True, False)


def test_format_1_is_read_and_written(tmp_path):
    stored = Path(__file__).parent / "fixtures/examples-v1.jsonl"
    assert list(tracefmt.read_examples(stored)) == [example()]
    tracefmt.write_examples(tmp_path / "new.jsonl", [example()])
    assert (tmp_path / "new.jsonl").read_bytes() == stored.read_bytes()


def test_other_peoples_rows_get_one_type_for_each_field(tmp_path):
    user = {"role": "user", "content": [{"type": "image", "text": None}]}
    row = {"messages": [user, {"role": "assistant", "content": "A"}], "images": "a.png", "source": "x"}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row))
    (read,) = tracefmt.read_examples(tmp_path / "rows.jsonl")
    assert read.to_row() == make_example("1", system=None, user=[Path("a.png")], answer="A").to_row()
