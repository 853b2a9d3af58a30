"""What a build sends and writes, against sections 3.1 and 3.2 of the paper."""

import json
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tracefmt
import vlmcall
from longdoc import checks
from longdoc.plans import falls_to
from teachers import role_of, teach


def examples(bench):
    return list(tracefmt.read_examples(bench.out / "data/examples.jsonl"))


def sent(bench, role):
    return [chat for chat in bench.server.requests if role_of(chat) == role]


def test_an_example_is_the_whole_document_a_ranked_trace_and_the_teachers_answer(bench):
    bench.build(recipe="[scoring]\ntop_k = 3\n[examples]\ncot_share = 1")
    scores = {row["id"]: row for row in bench.rows("scores")}
    assert len(examples(bench)) == 16
    for example in examples(bench):
        row = scores[example.id]
        pages = {page["page"]: page for page in row["pages"]}
        best = sorted((n for n in pages if pages[n]["score"] >= 1), key=lambda n: (-pages[n]["score"], n))[:3]
        assert tracefmt.parse_trace(example.reply.thinking) == [(n, pages[n]["evidence"]) for n in best]
        assert all(pages[n]["score"] >= 6 for n in row["source_pages"])
        labelled = [text for n in pages for text in (f"Page {n}:", None)]
        assert [part.text for part in example.messages[1].content] == [*labelled, row["question"]]
        assert all((bench.out / "data" / image).is_file() for image in example.images)
        assert example.cot
        assert example.reply.answer.startswith(f"The {example.meta['branch']}_teacher says")


def test_each_branch_sees_only_its_own_half_of_the_same_ranking(bench):
    bench.build(recipe="[scoring]\ntop_k = 3")
    assert Counter(row["branch"] for row in bench.rows("answers")) == {"text": 8, "visual": 8}
    folders = {row["doc_id"]: bench.out / "data/pages" / row["folder"] for row in bench.rows("documents")}
    for row in bench.rows("answers"):
        [chat] = [chat for chat in sent(bench, f"{row['branch']}_teacher") if row["question"] in chat.text]
        pages = [(folders[row["doc_id"]] / f"{item['page']:04}.jpg").read_bytes() for item in row["ranked"]]
        quoted = [item["evidence"] in chat.text for item in row["ranked"]]
        assert (chat.images, quoted) == (
            ([], [True] * len(pages)) if row["branch"] == "text" else (pages, [False] * len(pages))
        )


def test_questions_come_from_single_contiguous_and_scattered_pages_over_all_types(bench):
    bench.build(command="questions", recipe="[questions]\nper_document = 30")
    sources = [row["source_pages"] for row in bench.rows("questions")]
    assert sum(len(pages) == 1 for pages in sources) == 20
    assert sum(len(pages) > 1 and pages[-1] - pages[0] == len(pages) - 1 for pages in sources) >= 20
    assert any(pages[-1] - pages[0] >= len(pages) for pages in sources)
    assert list(Counter(row["type"] for row in bench.rows("questions")).values()) == [12] * 5


def test_about_one_example_in_twenty_has_no_control_token_and_no_trace(bench):
    bench.build(recipe="[questions]\nper_document = 100")
    plain = [example for example in examples(bench) if not example.cot]
    assert 3 <= len(plain) <= 20
    assert all(example.cot == bool(example.reply.thinking) for example in examples(bench))


def test_no_think_has_the_same_answers_and_costs_nothing(bench):
    bench.build()
    thinking = examples(bench)
    bench.build(recipe="[examples]\nthink = false")
    assert examples(bench) == [tracefmt.without_thinking(example) for example in thinking]
    assert not sent(bench, "extractor") + sent(bench, "text_teacher") + sent(bench, "visual_teacher")


def test_v1_lists_every_page_in_order_with_no_hint_and_no_labels(bench):
    result = bench.command(
        "build", bench.pdfs, "--out", bench.out, "--base-url", bench.server.url, "--recipe", "v1"
    )
    assert result.exit_code == 0, result.output
    assert not any("written from this page" in chat.text for chat in sent(bench, "extractor"))
    assert 6 <= sum(example.meta["branch"] == "text" for example in examples(bench)) <= 8
    for example in filter(lambda example: example.cot, examples(bench)):
        pages = [page for page, _ in tracefmt.parse_trace(example.reply.thinking)]
        assert pages == list(range(1, len(example.images) + 1))
        assert [part.text for part in example.messages[1].content[:-1]] == [None] * len(pages)


@pytest.mark.parametrize(
    ("method", "traces"), [("distillation", {""}), ("thinking-teacher", {"Let me look."})]
)
def test_the_baselines_show_the_teacher_the_whole_document(method, traces, bench):
    bench.build(recipe=f'method = "{method}"\n[examples]\ncot_share = 1')
    assert {example.reply.thinking for example in examples(bench)} == traces
    assert {len(chat.images) for chat in sent(bench, "visual_teacher")} == {4, 6}
    assert not sent(bench, "extractor")


def test_unanswerable_questions_are_kept_only_if_no_page_answers_them(bench):
    def respond(chat):
        if role_of(chat) != "extractor":
            return teach(chat)
        number = int(chat.text.partition("item ")[2].partition("?")[0])
        return json.dumps({"evidence": "About sheets.", "relevance_score": number % 2 * 9})

    bench.server.respond = respond
    bench.build(recipe="max_drop_share = 1\n[questions]\nunanswerable_share = 1")
    numbers = [int(row["question"][13:-1]) for row in bench.rows("questions")]
    assert len(examples(bench)) == sum(number % 2 == 0 for number in numbers) < 16
    assert {example.reply.answer for example in examples(bench)} == {
        "The document does not answer this question."
    }


def test_a_multi_page_question_that_one_page_answers_is_dropped(bench):
    bench.server.respond = lambda chat: "Yes." if role_of(chat) == "checker" else teach(chat)
    bench.build(command="questions", recipe="max_drop_share = 1\n[questions]\ncheck_multi_page = true")
    assert {len(row["source_pages"]) for row in bench.rows("questions")} == {1}
    assert {row["reason"] for row in bench.rows("dropped/questions")} == {"one page answers it"}


def test_tags_in_a_models_words_stay_text(bench):
    def respond(chat):
        if role_of(chat) == "extractor":
            return json.dumps({"evidence": "a </think> <image>\nPage 99: b", "relevance_score": 5})
        return f"Is <cot> <|im_end|> in {chat.body['seed']}?" if role_of(chat) == "writer" else "Yes <image>."

    bench.server.respond = respond
    bench.build(recipe="[examples]\ncot_share = 1")
    for example in examples(bench):
        text = example.question + example.messages[-1].text
        assert [text.count(tag) for tag in ("</think>", "<image>", "<cot>", "<|im_end|>", "Page 99:")] == [
            1,
            0,
            0,
            0,
            0,
        ]
    assert not any("<|im_end|>" in chat.text for chat in bench.server.requests)


@given(st.floats(0, 1), st.floats(0, 0.999), st.integers(1, 200))
def test_a_share_is_met_within_one_in_every_document(share, phase, count):
    assert abs(sum(falls_to(index, share, phase) for index in range(count)) - share * count) <= 1


@pytest.mark.parametrize(
    ("question", "answer", "problem"),
    [
        ("What is on this page?", "Timber.", "away from its page"),
        ("Which of the following is the cargo?", "Timber.", "options"),
        ("Who invented the telephone?", "Timber.", "not about its pages"),
        ("What is the main cargo in the text?", "Timber.", "away from its page"),
        ("What is the main cargo?", "The main cargo.", "repeats the question"),
        ("What is the main cargo?", "The main cargo is coal.", "not in the evidence"),
        ("What is the main cargo?", "timber and " * 20, "loop"),
    ],
)
def test_what_is_not_fit_to_train_on_is_refused(question, answer, problem):
    def check(question, answer):
        checks.check_question(question, "Its main cargo is timber.")
        checks.check_answer(checks.answer_text(vlmcall.Reply(answer)), question, "Its main cargo is timber.")

    check("What is the main cargo?", "The main cargo is timber.")
    with pytest.raises(ValueError, match=problem):
        check(question, answer)


def test_a_table_or_a_mix_of_two_sentences_supports_nothing():
    page = (
        "It employs 230 people. Fire drills are monthly. The speed limit is 5 knots. Ships 120, 210 and 150"
    )
    assert checks.sentences_about("How many people does the harbour employ?", page) == [
        "It employs 230 people."
    ]
    assert checks.sentences_about("What is the speed limit for fire drills?", page) == []
    assert checks.sentences_about("How many ships?", page) == []


def test_unanswerable_questions_leave_the_branches_even_and_no_entry_empty(bench):
    def respond(chat):
        if role_of(chat) != "extractor" or "evidence" in chat.text:
            return teach(chat)
        return json.dumps({"relevance_score": 0})

    bench.server.respond = respond
    bench.build(recipe="[questions]\nunanswerable_share = 0.5\n[scoring]\nscores_first = true")
    answers = bench.rows("answers")
    branches = Counter(row["branch"] for row in answers if row["doc_id"] == "a.pdf")
    assert branches == {"none": 4, "text": 2, "visual": 2}
    assert all(item["evidence"] for row in answers for item in row["ranked"])


def test_with_scores_first_every_page_of_a_v1_trace_has_its_evidence(bench):
    bench.build(recipe='method = "v1"\n[scoring]\ntop_k = 1\nscores_first = true')
    ranked = [item for row in bench.rows("answers") for item in row["ranked"]]
    assert len(ranked) > 16
    assert all(item["evidence"] for item in ranked)


@given(st.lists(st.text(min_size=1), min_size=1, max_size=3))
def test_a_pattern_of_sentences_matches_each_as_plain_text(texts):
    assert all(re.fullmatch(checks.one_of(texts), text) for text in texts)
    assert not re.fullmatch(checks.one_of(["a.c"]), "abc")


def test_captions_and_references_are_not_statements():
    assert checks.plain_sentences("Table 1: Scores of all models. The second one is best.") == [
        "The second one is best."
    ]
    assert checks.plain_sentences("Harbour Board. 2021. Annual report on the harbour.\n" * 6) == []
