"""Any number of ranks and any lengths, without processes: the blocks must tile exactly the right mask."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cpsft.attention.kernels import attend, attend_backward
from cpsft.attention.layout import Layout, Segment

CPU = torch.device("cpu")
packs = st.lists(
    st.tuples(st.integers(1, 40), st.lists(st.integers(1, 9), max_size=3)), min_size=1, max_size=4
)


def segments_of(pack):
    return [each for length, rests in pack for each in (Segment(length, len(rests)), *map(Segment, rests))]


def expected_mask(pack):
    """Each example on its own is causal, over its prefix's places and then its own."""
    size, start = sum(length + sum(rests) for length, rests in pack), 0
    mask = np.zeros((size, size), int)
    for length, rests in pack:
        prefix, start = list(range(start, start + length)), start + length
        for rest in rests or [0]:
            places, start = prefix + list(range(start, start + rest)), start + rest
            mask[np.ix_(places, places)] = np.tri(len(places))
    return mask


def add_waves(mask, waves, queries, keys):
    for wave in waves:
        rows, columns = (
            np.split(torch.from_numpy(places)[side.index].numpy(), side.bounds[1:-1])
            for places, side in ((queries, wave.queries), (keys, wave.keys))
        )
        assert len(set(np.concatenate(rows))) == sum(map(len, rows))
        for block in zip(rows, columns, strict=True):
            assert min(map(len, block)) > 0
            mask[np.ix_(*block)] += np.tri(len(block[0]), dtype=int) if wave.causal else 1


@given(pack=packs, ranks=st.integers(1, 9))
def test_every_pair_that_may_meet_meets_once(pack, ranks):
    layout, expected = Layout(segments_of(pack), ranks), expected_mask(pack)
    held = [np.flatnonzero(layout.holder == rank) for rank in range(ranks)]
    ring, gathered = np.zeros_like(expected), np.zeros_like(expected)
    for rank, source in itertools.product(range(ranks), repeat=2):
        add_waves(ring, layout.ring_waves(rank, source, CPU), held[rank], held[source])
    for rank in range(ranks):
        add_waves(gathered, layout.gathered_waves(rank, CPU), held[rank], np.concatenate(held))
    assert (ring == expected).all()
    assert (gathered == expected).all()
    assert layout.pairs == expected.sum()


@pytest.mark.parametrize("ranks", [3, 4, 8])
def test_ranks_get_the_same_work_from_lengths_that_do_not_divide(ranks):
    pack = [(2999, []), (701, [150, 33, 97]), (5, [])]
    work = np.bincount(Layout(segments_of(pack), ranks).holder, expected_mask(pack).sum(axis=1))
    assert work.max() < 1.01 * work.mean()


def test_the_gpu_kernels_accept_our_arguments():
    """Meta tensors check the calls against the operators' schemas and shapes. Nothing is computed."""
    meta = torch.device("meta")
    (wave,) = Layout([Segment(5), Segment(7)], 1).ring_waves(0, 0, meta)
    query, key = (torch.empty(12, heads, 16, dtype=torch.bfloat16, device=meta) for heads in (4, 2))
    out, lse = attend(wave, query, key, key, 0.25)
    grads = attend_backward(wave, out, query, key, key, out, lse, 0.25)
    assert (out.shape, lse.shape) == (query.shape, (4, 12))
    assert [grad.shape for grad in grads] == [query.shape, key.shape, key.shape]
