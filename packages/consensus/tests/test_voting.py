import asyncio
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from consensus import Sample, equivalent, histogram, sample_and_vote, vote


def draw(answers, quorum=None, **options):
    asked = []

    async def sampler(place):
        asked.append(place)
        return answers[place]

    return asyncio.run(sample_and_vote(sampler, len(answers), quorum, **options)), asked


def test_spellings_of_one_value_agree():
    result = vote(["2√3", r"2\sqrt{3}", "√12", "√12 cm", "√12"])
    assert (result.accepted, result.agreement, result.answer) == (True, 5, "√12")


def test_rounded_values_do_not():
    assert vote(["2√3", "3.46"]).agreement == 1


def test_a_bare_number_does_not_bridge_two_units():
    for order in itertools.permutations(["5 cm", "5", "5 m"]):
        result = vote(order, quorum=2)
        assert (result.agreement, result.is_tied, result.accepted) == (2, True, False)


def test_bad_samples_stay_in_the_denominator():
    result = vote(["5"] * 5 + ["", "cannot be determined", Sample("5", cut_off=True)])
    assert (result.agreement, result.samples, result.accepted) == (5, 8, False)
    assert (result.count("unreadable"), result.count("cut_off")) == (2, 1)
    assert vote([""] * 8).agreement == vote(["Cannot be determined."] * 8).agreement == 0


@pytest.mark.parametrize("trace", ["<think>3 + 2</think><answer>5</answer>", Sample("5", reasoning="3 + 2")])
def test_identical_traces_are_one_vote(trace):
    result = vote([trace] * 8)
    assert (result.agreement, result.count("identical"), result.accepted) == (1, 7, False)


answers = st.lists(
    st.sampled_from(["5", "5", "5.0", "5 cm", "50 mm", "5 m", "50", "7", "?"]), min_size=1, max_size=8
)


@given(answers, st.integers(1, 8), st.randoms())
def test_matches_brute_force_in_any_order_and_with_early_stopping(samples, quorum, rng):
    largest = max(
        size
        for size in range(len(samples) + 1)
        for group in itertools.combinations(samples, size)
        if all(equivalent(a, b) for a, b in itertools.combinations_with_replacement(group, 2))
    )
    result, shuffled = vote(samples, quorum), vote(rng.sample(samples, len(samples)), quorum)
    assert result.agreement == shuffled.agreement == largest
    assert result.answer == shuffled.answer == draw(samples, quorum)[0].answer


def test_stops_as_soon_as_the_quorum_is_out_of_reach():
    samples = ["5", "5", "7", "8", "9", "5", "5", "5"]
    assert draw(samples)[1] == [0, 1, 2]
    assert draw(samples, quorum=7)[1] == [0, 1, 2, 3]
    assert draw(samples, early_stop=False)[1] == list(range(8))


def test_histogram_needs_whole_votes():
    assert histogram([vote(["1", "1"]), vote(["1", "2"]), vote(["2", "2"])]) == {2: 2, 1: 1, 0: 0}
    with pytest.raises(ValueError, match="stopped early"):
        histogram([draw(["1", "2", "1"])[0]])


def test_a_failed_call_is_not_a_vote():
    async def sampler(place):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        asyncio.run(sample_and_vote(sampler))
