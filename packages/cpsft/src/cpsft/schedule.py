"""The learning rate, by examples seen, so that uneven steps do not bend the schedule."""

import itertools
import math
from collections.abc import Sequence

from cpsft.config import Training


def learning_rates(step_sizes: Sequence[int], training: Training) -> list[float]:
    """Each step's rate. It rises by the end of a step and falls by its start, so no step's rate is zero."""
    total = sum(step_sizes)
    falling = training.decay if training.schedule == "wsd" else 1 - training.warmup
    rates = []
    for before, after in itertools.pairwise([0, *itertools.accumulate(step_sizes)]):
        rise = min(1, after / total / training.warmup) if training.warmup else 1
        fall = min(1, (1 - before / total) / falling) if falling and training.schedule != "constant" else 1
        if training.schedule == "cosine":
            fall = (1 - math.cos(math.pi * fall)) / 2
        rates.append(training.learning_rate * min(rise, fall))
    return rates
