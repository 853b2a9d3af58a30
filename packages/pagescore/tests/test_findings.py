import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pagescore.extractor import Ask
from pagescore.findings import read_finding
from vlmcall import Reply

GOOD = '{"evidence": "Sales rose.", "relevance_score": 8.5}'


def read(text, **options):
    return read_finding(Reply(text), Ask.BOTH, **options)[:2]


def with_evidence(raw):
    return f'{{"evidence": "{raw}", "relevance_score": 5}}'


@pytest.mark.parametrize(
    "text",
    [
        GOOD,
        f"```json\n{GOOD}\n```",
        f"Here it is: {GOOD} I hope that helps.",
        f'<think>Perhaps {{"relevance_score": 1}}?</think>\n{GOOD}',
        GOOD.replace("8.5", '"8.5"'),
        '{"relevance_score": 8.50, "evidence": " Sales rose. ", "more": 1}',
    ],
)
def test_replies_as_unconstrained_models_write_them(text):
    assert read(text) == ("Sales rose.", 8.5)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Relevance: high", "not JSON"),
        ("", "no answer"),
        (GOOD[:-10], "broken JSON"),
        ('{"evidence": "x"}', "no 'relevance_score'"),
        ('{"relevance_score": 0}', "no 'evidence'"),
        *(
            (GOOD.replace("8.5", bad), "not a number from 0 to 10")
            for bad in ("85", "-1", "NaN", "true", "null")
        ),
        (GOOD.replace("8.5", '"high"'), "not a number from 0 to 10"),
        (with_evidence(" "), "no evidence"),
        (with_evidence(r"a\u0000b"), "control character"),
        (with_evidence(r"half \ud83d"), "control character"),
        ('{"evidence": ["a"], "relevance_score": 5}', "not text"),
        (f"<think>{GOOD}", "never closes"),
    ],
)
def test_an_unreadable_reply_is_never_a_score(text, problem):
    with pytest.raises(ValueError, match=problem):
        read(text)


def test_a_source_page_needs_evidence_even_when_scored_zero():
    text = '{"evidence": "", "relevance_score": 0}'
    assert read(text) == ("", 0)
    with pytest.raises(ValueError, match="no evidence"):
        read(text, floor=6)


@pytest.mark.parametrize(
    "latex",
    [
        r"\triangle ABC, \frac{1}{2}",
        r"\theta is \beta \times \rho, and \tau is small",
        r"\alpha \neq \nu_1, 5\% \underline{x} \( \left( x \right) \)",
        r"x \to \infty, \text{kg}, \tan x, \nabla f",
    ],
)
def test_latex_survives_whether_or_not_its_backslashes_are_doubled(latex):
    assert read(with_evidence(latex))[0] == latex
    assert read(with_evidence(latex.replace("\\", "\\\\")))[0] == latex


@pytest.mark.parametrize(
    "text", ["one\nnumber\ne.g. two\nuser\ni) three", "a\ttotal\ttop ten", '"é" 😀 </think> x']
)
def test_true_escapes_are_kept(text):
    assert read(json.dumps({"evidence": text, "relevance_score": 5}))[0] == text


@given(
    st.text(st.sampled_from('\\"/{}<>tnrbfu0aé ₂\n'), min_size=1).filter(
        lambda text: re.fullmatch(r"\S.*\S", text)
    )
)
def test_correct_json_is_read_as_json_reads_it(text):
    assert read(json.dumps({"evidence": text, "relevance_score": 5}))[0] == text


@pytest.mark.parametrize(
    ("cut", "kept"),
    [("Sales were 4.2 million. Costs were 31", "Sales were 4.2 million."), ("Costs were 31", "Costs were")],
)
def test_evidence_at_the_limit_loses_its_half_word(cut, kept):
    assert read(with_evidence(cut), limit=len(cut))[0] == kept
    assert read(with_evidence(f"{cut}5 million."), limit=len(cut))[0] == kept
    assert read(with_evidence(cut), limit=len(cut) + 1)[0] == cut
