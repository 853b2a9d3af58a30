"""One block's backward pass in tiles that fit the cache, for CPUs on which `product` beats torch's own."""

import torch
from torch import Tensor

from cpsft.linear import product

QUERIES, KEYS = 512, 1024


def tiled_backward(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    lse: Tensor,
    causal: bool,
    scale: float,
) -> list[Tensor]:
    """The query, key and value gradients. Shapes are as in `kernels`."""
    _, key_heads, width = key.shape
    group = query.shape[1] // key_heads
    step = max(1, QUERIES // group)
    query_grad = torch.empty_like(query)
    key_grad, value_grad = key.new_zeros(2, key_heads, width, len(key))
    expected = (grad * out).sum(-1)
    for head in range(key_heads):
        heads = slice(head * group, (head + 1) * group)
        keys, values = key[:, head].contiguous(), value[:, head].contiguous()
        for start in range(0, len(query), step):
            # The query heads that share these keys become rows of one matrix.
            rows, end = slice(start, start + step), min(start + step, len(query)) if causal else len(key)
            queries, grads = (query[rows, heads] * scale).flatten(0, 1), grad[rows, heads].flatten(0, 1)
            queries_across, grads_across = queries.T.contiguous(), grads.T.contiguous()
            norms, means = lse[heads, rows].T.reshape(-1, 1), expected[rows, heads].reshape(-1, 1)
            total = torch.zeros_like(queries)
            for first in range(0, end, KEYS):
                seen = slice(first, min(first + KEYS, end))
                weights = product(queries, keys[seen].T).sub_(norms).exp_()
                if causal and seen.stop > start:
                    weights.unflatten(0, (-1, group)).transpose(0, 1).tril_(start - first)
                errors = product(grads, values[seen].T).sub_(means).mul_(weights)
                value_grad[head, :, seen] += product(grads_across, weights)
                key_grad[head, :, seen] += product(queries_across, errors)
                total += product(errors, keys[seen])
            query_grad[rows, heads] = total.unflatten(0, (-1, group)) * scale
    return [query_grad, key_grad.permute(2, 0, 1), value_grad.permute(2, 0, 1)]
