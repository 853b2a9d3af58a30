"""Intervals, deltas, averages and the report."""

import random
from html.parser import HTMLParser
from pathlib import Path

import pytest

from lcbench import Outcome, Result, compare, markdown_report
from runkit import UserError

STORED = Path(__file__).parent / "stored" / "v1"


def result(scores, benchmark="geoqa", groups=None, task="", **protocol):
    rows = [
        Outcome({"id": str(n)}, "?", "!", task, group=groups[n] if groups else "") for n in range(len(scores))
    ]
    for row, score in zip(rows, scores, strict=True):
        row.official = row.strict = {"score": score, "answerable": 1, "answered": 1}
        row.problem = "the request failed" if score is None else ""
    return Result(benchmark, "model", protocol, rows)


# Newcombe (1998), "Two-sided confidence intervals for the single proportion", the score method.
@pytest.mark.parametrize(
    ("right", "size", "interval"), [(81, 263, (25.53, 36.62)), (15, 148, (6.24, 16.05)), (0, 20, (0, 16.11))]
)
def test_accuracy_gets_wilsons_interval(right, size, interval):
    found = result([1] * right + [0] * (size - right)).intervals["official"]["accuracy"]
    assert found == pytest.approx(interval, abs=0.005)


def test_a_question_at_six_depths_is_one_question():
    scores = [1, 0, 1, 1, 0]
    repeated = result(scores * 6, groups=list("abcde") * 6).intervals["official"]["accuracy"]
    assert repeated == pytest.approx(result(scores).intervals["official"]["accuracy"])


def test_paired_intervals_cover_the_true_gain_and_beat_unpaired_ones():
    chance, covered = random.Random(0), 0
    for _ in range(200):
        before = [int(chance.random() < 0.5) for _ in range(80)]
        after = [int(chance.random() < (0.95 if score else 0.15)) for score in before]
        low, high = compare({"a": result(before), "b": result(after)}).deltas[0].interval
        covered += low <= 5 <= high
        assert high - low < 24  # unpaired, it is 31
    assert 182 <= covered <= 198


def test_two_questions_prove_nothing():
    delta = compare({"a": result([0, 0]), "b": result([1, 1])}).deltas[0]
    assert delta.interval[0] < 0 < delta.delta


def test_a_delta_uses_only_rows_that_both_runs_scored():
    comparison = compare({"a": result([0, 1, 1]), "b": result([None, 1, 1])})
    assert (comparison.deltas[0].delta, comparison.deltas[0].rows) == (0, 2)
    assert "b (incomplete)" in markdown_report(comparison)


def test_protocols_differ_only_where_allowed():
    runs = {"a": result([1], judge="x"), "b": result([1], judge="y")}
    with pytest.raises(UserError, match="judge: x and y"):
        compare(runs, vary=["cot"])
    assert compare(runs, vary=["judge"]).varied == {"geoqa": ["judge"]}


def test_va_needs_all_its_columns():
    def suite(scores):
        lengths = [result(scores, "mmlongbench", task=f"{length}/rag/viquae") for length in ("32k", "128k")]
        both = Result("mmlongbench", "model", {}, [row for each in lengths for row in each.rows])
        return [both, *(result(scores, name) for name in ("mmlongbench-doc", "mmlbd-c", "slidevqa", "dude"))]

    averages = compare({"a": suite([1, 1]), "b": suite([1, 0]), "c": suite([1, 1])[1:]}).averages
    assert averages["official"] == {"a": {"VA": 100}, "b": {"VA": 50}, "c": {}}


def test_the_page_stands_alone_and_replies_stay_text(run, server):
    server.respond = lambda chat: "<b>bold</b> | [link](x)"
    run("tablevqa", "tables")
    page, tags = Path("out/report.html").read_text(), []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    assert not {"b", "script", "link"} & {tag for tag, _ in tags}
    assert [attributes["src"][:18] for tag, attributes in tags if tag == "img"] == ["data:image/svg+xml"]
    assert page.count("url(data:image/jpeg") == page.count("<article>") == 5
    assert "&lt;b&gt;bold" in page
    assert r"a\|\<b\>" in markdown_report(compare({"a|<b>": result([1])}))


def test_the_first_stored_format_still_opens(lcbench):
    assert Result.load(STORED).official["accuracy"] == 50
    assert "50.0" in lcbench("compare", STORED).stdout
