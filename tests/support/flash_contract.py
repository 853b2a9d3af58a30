"""CPU stand-ins for torch's two CUDA flash operators. They demand of their inputs what the real ones do."""

import itertools
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import torch


def _sequences(query, key, value, query_bounds, key_bounds, most_queries, most_keys):
    assert query.dtype == key.dtype == value.dtype == torch.bfloat16
    assert query_bounds.dtype == key_bounds.dtype == torch.int32
    assert all(each.stride(-1) == 1 and each.data_ptr() % 16 == 0 for each in (query, key, value))
    assert query.shape[-1] % 8 == query.shape[1] % key.shape[1] == 0
    assert (query_bounds[-1], key_bounds[-1]) == (len(query), len(key))
    assert query_bounds.diff().max() <= most_queries
    assert key_bounds.diff().max() <= most_keys
    slices = (
        itertools.starmap(slice, itertools.pairwise(each.tolist())) for each in (query_bounds, key_bounds)
    )
    return zip(*slices, strict=True)


def _by_head(states, heads):
    return states.float().repeat_interleave(heads // states.shape[1], dim=1).transpose(0, 1)


def _scores(query, key, causal, scale):
    scores = query @ key.mT * scale
    # The last query sees the last key, unlike in the CPU's kernel.
    visible = torch.ones(scores.shape[1:], dtype=torch.bool).tril(key.shape[1] - query.shape[1])
    return scores.where(visible, -torch.inf) if causal else scores


def _forward(query, key, value, *options, scale, **_):
    *bounds, dropout, causal, _ = options
    assert dropout == 0
    heads = query.shape[1]
    out, lse = torch.empty_like(query), torch.empty(heads, len(query))
    for rows, keys in _sequences(query, key, value, *bounds):
        scores = _scores(_by_head(query[rows], heads), _by_head(key[keys], heads), causal, scale)
        out[rows] = (scores.softmax(-1) @ _by_head(value[keys], heads)).transpose(0, 1)
        lse[:, rows] = scores.logsumexp(-1)
    return out, lse, *torch.empty(3, 0)


def _backward(grad, query, key, value, out, lse, *options, scale, **_):
    *bounds, _, causal, _, _ = options
    heads = query.shape[1]
    assert grad.dtype == out.dtype == query.dtype
    assert (lse.dtype, lse.shape, lse.is_contiguous()) == (torch.float32, (heads, len(query)), True)
    query_grad, key_grad, value_grad = map(torch.empty_like, (query, key, value))
    for rows, keys in _sequences(query, key, value, *bounds):
        parts = grad[rows], query[rows], key[keys], value[keys], out[rows]
        upstream, queries, own_keys, values, outs = (_by_head(each, heads) for each in parts)
        # From the given `lse` and `out`, as the kernel does, so that they may cover more keys than these.
        weights = (_scores(queries, own_keys, causal, scale) - lse[:, rows, None]).exp()
        errors = weights * (upstream @ values.mT - (upstream * outs).sum(-1, keepdim=True)) * scale
        query_grad[rows] = (errors @ own_keys).transpose(0, 1)
        for total, part in ((key_grad, errors.mT @ queries), (value_grad, weights.mT @ upstream)):
            total[keys] = part.unflatten(0, (key.shape[1], -1)).sum(1).transpose(0, 1)
    return query_grad, key_grad, value_grad


@contextmanager
def cuda_branch():
    """Sends cpsft's attention down its GPU branch, and yields the count of each operator's calls."""
    calls = Counter()

    def counted(operator):
        def call(*arguments, **options):
            calls[operator.__name__.lstrip("_")] += 1
            return operator(*arguments, **options)

        return call

    with (
        torch.library._scoped_library("aten", "IMPL") as library,
        mock.patch("cpsft.attention.kernels._on_gpu", return_value=True),
    ):
        library.impl("_flash_attention_forward", counted(_forward), "CPU")
        library.impl("_flash_attention_backward", counted(_backward), "CPU")
        yield calls
