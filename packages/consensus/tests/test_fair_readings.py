"""Answers match only when every fair reading of both agrees."""

import datetime
import random

import pytest

from consensus import Verdict, accuracy_reward, compare, equivalent, vote, why_unreadable


def pairs(text):
    return [tuple(cell.strip() for cell in line.split("¦")) for line in text.strip().splitlines()]


def verdicts(a, b, **options):
    return {compare(a, b, **options).verdict, compare(b, a, **options).verdict}


@pytest.mark.parametrize(
    ("a", "b"),
    pairs(r"""
    2019-2020 ¦ 2020-2021
    18-29 ¦ 19-30
    18-29 ¦ -11
    10%-20% ¦ 20%-30%
    \$5-\$10 ¦ \$10-\$15
    1/4-1/2 ¦ 1/2-3/4
    3-1 ¦ 4-2
    50k-60k ¦ 60k-70k
    50k-60k USD ¦ 60k-70k USD
    5K-10K ¦ 10K-15K
    1M-2M ¦ 2M-3M
    2x-3x ¦ 3x-4x
    1.5x - 2.5x ¦ 2x - 3x
    1990s ¦ 1990
    1980s-1990s ¦ 1980-1990
    5 mg ¦ 5 Mg
    5 mL ¦ 5 ML
    5 mm ¦ 5 Mm
    5 mm^2 ¦ 5 Mm^2
    5 mg/L ¦ 5 Mg/L
    5 nm ¦ 5 Nm
    5 mPa ¦ 5 MPa
    5 mWh ¦ 5 MWh
    (1-2)% ¦ (2-3)%
    3/4/2021 10:00 ¦ 6/8/2021 10:00
    10 to 20 ¦ 20 to 40
    3/4/2021 ¦ 6/8/2021
    03/04 ¦ 06/08
    4:30 ¦ 2:15
    4:30 ¦ 2/15
    01:03:00 ¦ 02:06:00
    2026-01-02 ¦ 2023
    1-1/8 ¦ 7/8
    (156) ¦ 156
    1R ¦ R
    AL ¦ LA
    The state is AL ¦ LA
    Junior High ¦ Junior
    March 4, 2021 and May 5, 2022 ¦ March 4, 2022 and May 5, 2021
    y ≤ 5 ¦ x ≤ 5
    diameter = 10 m ¦ radius = 10 m
    x = 2 or x = 8 ¦ y = 2 or y = 8
    x = ±3 ¦ y = ±3
    P(1, 2) ¦ Q(1, 2)
    5 m long ¦ 5 m wide
    The area of △ABC is 12 ¦ The area of △DEF is 12
    The distance between A and B is 5 ¦ The distance between C and D is 5
    |x| = 3 ¦ x = 3
    """),
)
def test_one_reading_that_agrees_is_no_match(a, b):
    for rounding in (False, True):
        assert verdicts(a, b, rounding=rounding) <= {Verdict.UNDECIDED, Verdict.DIFFERENT}


@pytest.mark.parametrize(
    ("a", "b"),
    pairs(r"""
    2019-20 ¦ from 2019 to 2020
    2019/2020 ¦ \boxed{2019\text{--}2020}
    5-10 million ¦ between 5 million and 10 million
    2022-07-15 ¦ The date is July 15, 2022.
    18:45 ¦ 6:45 p.m.
    2021-03-04T16:30 ¦ Thursday, March 4, 2021 at 4:30 in the afternoon
    Circumference = 8 cm ¦ C = 80 mm
    f(x) = |x - 3| ¦ y = |3 - x|
    5 = s ¦ 5
    2x < 6 ¦ x < 3
    -2 < -x ≤ 1 ¦ x ≥ -1 and x < 2
    x != 3 ¦ x \neq 3
    ±2, ±1/2 ¦ 2, -2, 1/2, -1/2
    3|x-3| ¦ |x-3| \cdot 3
    (p,q)=(3,2) ¦ q = 2, p = 3
    \{x \mid -2 \le x < 1\} ¦ [-2, 1)
    b > a > c ¦ c < a < b
    N 34° W ¦ 34° west of north
    Quadrant I ¦ \text{quadrant i}
    Q3 2021 ¦ Q3, 2021
    U.S. ¦ US
    [Spain, Italy] ¦ ['Spain', 'Italy']
    Spain|Italy ¦ Italy and Spain
    #### 72 ¦ 72
    $(16.7) million ¦ -16,700,000
    (G) 24 ¦ G
    50k-60k ¦ 50k to 60k
    1-2k ¦ -2k+1
    2x-3x^2 ¦ x(2-3x)
    1990's ¦ the 1990s
    5 ml ¦ 5 mL
    5 KM ¦ 5 km
    5 Mg ¦ 5
    """),
)
def test_other_spellings_are_equal(a, b):
    assert verdicts(a, b) == {Verdict.EQUAL}


@pytest.mark.parametrize(
    ("a", "b"),
    pairs(r"""
    -2x < 6 ¦ x < -3
    3|x-3| ¦ 3|x+3|
    (p,q)=(3,2) ¦ (q,p)=(3,2)
    b > a > c ¦ a > b > c
    N 34° W ¦ W 34° N
    Quadrant I ¦ Quadrant II
    Q3 2021 ¦ Q3 2022
    [Spain, Italy] ¦ [Spain, France]
    A+ ¦ A-
    1:58 am ¦ 1:58 pm
    """),
)
def test_their_near_misses_differ(a, b):
    assert verdicts(a, b) == {Verdict.DIFFERENT}


@pytest.mark.parametrize(
    ("a", "b"),
    pairs(r"""
    3/4/2021 ¦ March 4, 2021
    4:30 ¦ 4:30 pm
    December 2006 ¦ December 27, 2006
    £4 ¦ $4
    x^2 < 9 ¦ -3 < x < 3
    [Spain, Italy] ¦ [Italy, Spain]
    3 losses ¦ 3
    """),
)
def test_what_depends_on_the_question_is_undecided(a, b):
    assert verdicts(a, b) == {Verdict.UNDECIDED}


@pytest.mark.parametrize(
    ("a", "b"),
    pairs(r"""
    x = 180 - 40 = 140 ¦ 140
    90° - 30° ¦ 60°
    1/2 - 1/4 ¦ 1/4
    (7-3)/2 ¦ 2
    The ratio is 9:25 ¦ 9/25
    AB:CD = 9:25 ¦ 9:25
    3 to 4 ¦ 3:4
    """),
)
def test_context_that_shows_arithmetic_keeps_it(a, b):
    assert verdicts(a, b) == {Verdict.EQUAL}


def test_a_condition_on_whole_numbers_is_no_interval():
    assert why_unreadable(r"\{x \in Z | x > 4\}")


def test_three_times_of_day_are_not_unanimous():
    assert vote(["4:30", "2:15", "6:45"]).agreement == 1


def test_a_percent_sign_may_be_left_out_against_a_gold_but_not_in_a_vote():
    assert compare(r"\boxed{25}", r"25\%", rounding=True).matches
    assert verdicts("25", r"25\%") == {Verdict.UNDECIDED}
    assert accuracy_reward([r"\boxed{25}", "0.25", "2500", "26"], answer=[r"25\%"] * 4) == [1, 1, 0, 0]


def test_a_list_of_accepted_golds():
    golds = ["U.S.", "United States", "\\frac{"]
    assert accuracy_reward(["the United States", "US", "Spain"], answer=[golds] * 3) == [1, 1, 0]
    assert not equivalent("3", [3, 4])


def check(spell, draw, near):
    """Any two spellings of one value are equal, and no spelling matches that of its near miss."""
    rng = random.Random(0)
    for _ in range(200):
        value = draw(rng)
        a, b, miss = (
            rng.choice(spell(*value)),
            rng.choice(spell(*value)),
            rng.choice(spell(*near(rng, *value))),
        )
        assert equivalent(a, b), (a, b)
        assert not equivalent(a, miss, rounding=True), (a, miss)


def test_ranges():
    forms = ["{}-{}", "{} – {}", "{} to {}", "between {} and {}", r"\boxed{{{}-{}}}", "Ages: {}~{}", "{}至{}"]
    check(
        lambda low, high: [form.format(low, high) for form in forms],
        lambda rng: sorted(rng.sample(range(1, rng.choice([30, 3000])), 2)),
        lambda rng, low, high: rng.choice([(low + 1, high + 1), (2 * low, 2 * high)]),
    )


def test_dates():
    forms = ["%Y-%m-%d", "%Y/%m/%d", "%B %d, %Y", "%d %b %Y", "%d-%b-%Y", "%Y年%m月%d日", "It is %B %d, %Y."]
    check(
        lambda *date: [datetime.date(*date).strftime(form) for form in forms],
        lambda rng: (rng.randint(1900, 2100), rng.randint(1, 6), rng.randint(1, 14)),
        lambda rng, y, m, d: rng.choice([(y + 1, m + 1, d), (y, m + 1, d + 1), (y, 2 * m, 2 * d)]),
    )


def test_dates_with_the_year_last():
    forms = ["{}/{}/{}", "{:02}/{:02}/{}", "{}-{}-{}", "{:02}.{:02}.{}"]
    check(
        lambda *date: [form.format(*date) for form in forms],
        lambda rng: (*rng.sample(range(1, 7), 2), rng.randint(1900, 2100)),
        lambda rng, a, b, year: rng.choice([(2 * a, 2 * b, year), (b, a, year), (a + 1, b + 1, year)]),
    )


def test_times():
    forms = ["{}:{:02}", "{:02}:{:02}", "{}:{:02}:00", "{}：{:02}", "The time is {}:{:02}.", "{}点{:02}分"]
    check(
        lambda *time: [form.format(*time) for form in forms],
        lambda rng: (rng.randint(1, 11), rng.randint(0, 29)),
        lambda rng, hour, minute: rng.choice([(2 * hour, 2 * minute), (hour + 12, minute)]),
    )


def test_labels():
    names = ["x", "y", "AB", "CD", "∠A", "∠B", "radius", "diameter", "area", "volume", "mean", "median"]
    values = ["5", "2√3 cm", "±4", "(1, 2)", "18-29", "4:30"]
    check(
        lambda name, value: [f"{name} = {value}", f"{name} is {value}.", rf"\boxed{{{name}={value}}}"],
        lambda rng: (rng.choice(names), rng.choice(values)),
        lambda rng, name, value: (rng.choice([other for other in names if other != name]), value),
    )


@pytest.mark.parametrize(("month", "quotient"), [("2020/10", "202"), ("10/2020", "1/202")])
def test_a_year_and_its_month_are_not_divided(month, quotient):
    assert not equivalent(month, quotient)
    assert equivalent(month, "October 2020")
