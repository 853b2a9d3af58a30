import itertools
import math
from pathlib import Path
from random import Random

from hypothesis import example, given
from hypothesis import strategies as st

import cpsft
from cpsft import first_release
from cpsft.corpus import Line
from cpsft.packing import Item, epoch_steps, form_groups, items_of, largest_group, pack_length, spread
from cpsft.sides import fewest_groups

LIMIT = 100
DOCUMENTS = st.lists(st.tuples(st.integers(1, 80), st.lists(st.integers(1, 20), min_size=1)), min_size=1)
STEP_SIZES = st.fixed_dictionaries(
    {"examples_per_step": st.none() | st.integers(1, 9), "packs_per_step": st.integers(1, 3)}
)


def items_for(documents):
    return [
        Item(Line(Path(), document, at), 0, 1400, False, prefix + own, own, str(document), prefix)
        for document, (prefix, questions) in enumerate(documents)
        for at, own in enumerate(questions)
    ]


@given(DOCUMENTS, STEP_SIZES, st.integers(10, 200), st.booleans(), st.integers(1, 4))
def test_steps_hold_every_example_once_in_whole_groups(documents, sizes, usual, share, replicas):
    items, training = items_for(documents), cpsft.Training(**sizes, share_prefixes=share)
    steps = epoch_steps(items, LIMIT, usual, training, Random(0))
    packs = [pack for step in steps for pack in spread(step, replicas, LIMIT)]
    assert all(steps)
    assert sorted(items_of(packs)) == items
    assert max(map(pack_length, packs)) <= LIMIT
    assert len(packs) % replicas == 0
    formed = form_groups(Random(0).sample(items, len(items)), LIMIT, largest_group(training))
    assert sorted(itertools.chain(*packs)) == sorted(formed)
    assert all(len({item.prefix for item in group}) == 1 for group in formed)
    for step in steps:
        assert all(len(pack) == 1 or pack_length(pack) <= usual for pack in step)
        if training.examples_per_step:
            assert len(items_of(step)) <= training.examples_per_step
        elif sum(map(len, step)) > 1:
            assert sum(item.tokens for item in items_of(step)) <= training.packs_per_step * usual


@given(DOCUMENTS, STEP_SIZES)
def test_without_sharing_the_steps_are_those_of_the_first_release(documents, sizes):
    items, training = items_for(documents), cpsft.Training(**sizes, share_prefixes=False)
    expected = first_release.epoch_steps(items, LIMIT, training, Random(0))
    assert epoch_steps(items, LIMIT, LIMIT, training, Random(0)) == expected


@given(DOCUMENTS, STEP_SIZES)
def test_a_higher_limit_that_no_group_needs_changes_no_step(documents, sizes):
    items, training = items_for(documents), cpsft.Training(**sizes)
    low, high = (epoch_steps(items, limit, 300, training, Random(0)) for limit in (300, 3000))
    assert low == high


def fewest_by_trying_all(lengths, room, most, groups=()):
    if not lengths:
        return len(groups)
    first, *rest = lengths
    joined = [
        (*groups[:at], (*group, first), *groups[at + 1 :])
        for at, group in enumerate(groups)
        if len(group) < most and sum(group) + first <= room
    ]
    return min(fewest_by_trying_all(rest, room, most, each) for each in [*joined, (*groups, (first,))])


@given(st.lists(st.integers(1, 12), max_size=7), st.integers(-2, 24), st.integers(1, 8))
@example([3, 3, 2, 2, 2], 6, 8)  # dealing the longest first takes three groups
def test_a_group_that_does_not_fit_is_split_as_little_as_can_be(lengths, room, most):
    assert len(fewest_groups(lengths, room, most)) == fewest_by_trying_all(lengths, room, most)


@given(st.lists(st.integers(1, 12), max_size=60), st.integers(-2, 40), st.integers(1, 8))
def test_split_groups_fit_and_lose_nothing(lengths, room, most):
    groups = fewest_groups(lengths, room, most)
    assert sorted(itertools.chain(*groups)) == list(range(len(lengths)))
    for group in groups:
        assert 1 <= len(group) <= most
        assert len(group) == 1 or sum(lengths[at] for at in group) <= room


def test_many_questions_on_one_document_make_full_groups():
    assert len(fewest_groups([10] * 1000, 85, 8)) == math.ceil(1000 / 8)
