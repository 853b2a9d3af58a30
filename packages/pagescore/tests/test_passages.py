import pytest
from hypothesis import given
from hypothesis import strategies as st

from pagescore import sentences, support
from pagescore.passages import passages


def test_a_passage_starts_at_every_sentence_and_ends_with_one():
    text = "Results\n\nSales in the U.S. were 4.2 mil-\nlion. Costs  fell. "
    text += "We thank the Saint-\nMalo office.\n\n7"
    assert passages(text, 50) == (
        "Results Sales in the U.S. were 4.2 million.",
        "Sales in the U.S. were 4.2 million. Costs fell.",
        "Costs fell. We thank the Saint-Malo office. 7",
        "We thank the Saint-Malo office. 7",
    )


def test_words_are_mended_across_columns_and_compounds_keep_their_hyphen():
    text = "One fact needs check-\n\ning, so\n\nwe do fact-\nfinding by finding it."
    assert passages(text, 80) == ("One fact needs checking, so we do fact-finding by finding it.",)


def test_sentences():
    text = "Results\n\nThe U.S. sold 4.2 mil-\nlion. Why?  Costs\nfell.\n"
    assert sentences(text) == ["Results", "The U.S. sold 4.2 million.", "Why?", "Costs fell."]


def test_a_table_is_quoted_by_lines():
    assert passages("North 120\nSouth 340\nEast 560", 20) == (
        "North 120 South 340",
        "South 340 East 560",
        "East 560",
    )


@given(st.lists(st.sampled_from(["Word", "and", "4.2", "end.", "\n", "\n\n", "\t"])), st.integers(5, 80))
def test_passages_are_verbatim_within_the_limit_and_leave_no_word_out(words, limit):
    text = " ".join(words)
    found = passages(text, limit)
    assert all(0 < len(passage) <= limit and passage in " ".join(text.split()) for passage in found)
    assert set(" ".join(found).split()) == set(text.split())


@pytest.mark.parametrize(
    ("claim", "share"),
    [
        ("What does QA-check verify?", 1),
        ("Which claim was verified?", 1),
        ("The price is 1200.50", 1),
        ("It has 3 hops", 1),
        ("multihop prices", 1),
        ("The price is 1200.5 or 50", 1 / 3),
        ("The harbour has 48 berths", 0),
        ("What is it?", None),
    ],
)
def test_support_counts_content_words_and_whole_numbers(claim, share):
    assert support(claim, "QACheck veri-\nfies 3 multi-hop claims, priced at $1,200.50.") == share
