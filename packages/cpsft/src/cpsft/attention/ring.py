"""Ring attention: keys and values travel from rank to rank while blocks are merged by log-sum-exp in fp32."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from cpsft.attention.kernels import attend, attend_backward
from cpsft.attention.layout import Layout, Wave
from cpsft.world import Ring, exchange


class PackAttention:
    """One rank's attention over one pack. States are (tokens, heads, width)."""

    calls = 0

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        raise NotImplementedError


class RingAttention(PackAttention):
    def __init__(self, layout: Layout, ring: Ring, device: torch.device) -> None:
        sources = [(ring.rank - hop) % ring.size for hop in range(ring.size)]
        self._hops = _Hops(
            ring,
            [layout.ring_waves(ring.rank, source, device) for source in sources],
            [layout.counts[source] for source in sources],
        )

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        out: Tensor = _Blockwise.apply(query, torch.stack([key, value], dim=1), self._hops, scale)
        return out


class GatheredAttention(PackAttention):
    """Each rank holds a layer's keys and values whole, so a query's result has three parts at most."""

    def __init__(self, layout: Layout, ring: Ring, device: torch.device) -> None:
        self._ring, self._counts = ring, layout.counts
        self._hops = _Hops(Ring(), [layout.gathered_waves(ring.rank, device)], [sum(layout.counts)])

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        copies = torch.stack([key, value], dim=1).repeat(self._ring.size, 1, 1, 1)
        gathered = exchange(copies, [len(key)] * self._ring.size, self._counts, self._ring)
        out: Tensor = _Blockwise.apply(query, gathered, self._hops, scale)
        return out


class _Hops:
    """For each hop, the waves to compute and the number of keys that have arrived."""

    def __init__(self, ring: Ring, waves: list[list[Wave]], counts: list[int]) -> None:
        self.ring, self.waves, self.counts = ring, waves, counts

    def pass_on(self, states: Tensor, hop: int, tag: int) -> Callable[[], Tensor]:
        """Start sending to the next rank. The result waits for what the previous one sends."""
        ring = self.ring
        if ring.size == 1:
            return lambda: states
        incoming = states.new_empty(self.counts[(hop + 1) % ring.size], *states.shape[1:])
        transfers = dist.batch_isend_irecv(
            [
                dist.P2POp(dist.isend, states, ring.neighbour(1), ring.group, tag),
                dist.P2POp(dist.irecv, incoming, ring.neighbour(-1), ring.group, tag),
            ]
        )

        def wait() -> Tensor:
            for transfer in transfers:
                transfer.wait()
            return incoming

        return wait

    def circulate(self, states: Tensor) -> Iterator[tuple[list[Wave], Tensor]]:
        """Each rank's keys and values in turn, with the next on their way meanwhile."""
        for hop, waves in enumerate(self.waves[:-1]):
            arrival = self.pass_on(states, hop, tag=0)
            yield waves, states
            states = arrival()
        yield self.waves[-1], states


class _Blockwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, keys_values: Tensor, hops: _Hops, scale: float) -> Tensor:
        out = lse = None
        for waves, states in hops.circulate(keys_values):
            for wave in waves:
                rows = wave.queries.index
                key, value = states[wave.keys.index].unbind(1)
                part, part_lse = attend(wave, query[rows], key, value, scale)
                if out is None or lse is None:
                    out, lse = part, part_lse  # the first wave is the rank's own tokens, all of them
                    continue
                out, before = out.float(), lse[:, rows]
                out[rows] = torch.lerp(out[rows], part.float(), torch.sigmoid(part_lse - before).T[..., None])
                lse[:, rows] = torch.logaddexp(before, part_lse)
        assert out is not None and lse is not None  # noqa: PT018
        out = out.to(query.dtype)
        ctx.save_for_backward(query, keys_values, out, lse)
        ctx.hops, ctx.scale = hops, scale
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        query, keys_values, out, lse = ctx.saved_tensors
        query_grad = torch.zeros_like(query, dtype=torch.float32)
        # The gradients of keys and values follow them round the ring, one hop behind, and so end at home.
        arrival = None
        for hop, (waves, states) in enumerate(ctx.hops.circulate(keys_values)):
            states_grad = torch.zeros_like(states, dtype=torch.float32)
            for wave in waves:
                rows, keys = wave.queries.index, wave.keys.index
                key, value = states[keys].unbind(1)
                parts = attend_backward(
                    wave, grad[rows], query[rows], key, value, out[rows], lse[:, rows], ctx.scale
                )
                _add(query_grad, rows, parts[0])
                _add(states_grad[:, 0], keys, parts[1])
                _add(states_grad[:, 1], keys, parts[2])
            if arrival:
                states_grad += arrival()
            arrival = ctx.hops.pass_on(states_grad, hop, tag=1)
        assert arrival is not None
        return query_grad.to(query.dtype), arrival().to(keys_values.dtype), None, None


def _add(total: Tensor, rows: Tensor | slice, part: Tensor) -> None:
    if isinstance(rows, slice):
        total[rows] += part
    else:
        total.index_add_(0, rows, part.float())
