"""Totals with 95% intervals, for any total that is made of sums over rows.

A total is worked out on arrays: entry 0 uses every row, and each further entry leaves one question out.
The spread of those entries (the jackknife) gives the variance, with no random numbers.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Estimates = NDArray[np.float64]
Column = NDArray[np.float64]
Interval = tuple[float, float]

Z = 1.959964


class Sample:
    """The scored rows of a run. Rows with one value in `groups` are one question."""

    def __init__(self, marks: Sequence[Mapping[str, float]], tasks: Sequence[str], groups: Sequence[str]):
        numbers: dict[str, int] = {}
        self._groups = np.array([numbers.setdefault(group, len(numbers)) for group in groups])
        self._marks = marks
        self._columns: dict[str, Column] = {}
        self._task_of_row = np.array(tasks)
        self.tasks = sorted(set(tasks))

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = np.array([marks.get(name, 0.0) for marks in self._marks], dtype=float)
        return self._columns[name]

    def has(self, name: str) -> bool:
        return any(name in marks for marks in self._marks)

    def sum(self, column: Column) -> Estimates:
        return np.asarray(column.sum() - np.append(0.0, np.bincount(self._groups, column)))

    def mean(self, name: str = "score", task: str | None = None) -> Estimates:
        weights = np.ones(len(self._marks)) if task is None else (self._task_of_row == task).astype(float)
        return ratio(self.sum(self[name] * weights), self.sum(weights))

    def nested_mean(self, keep: Callable[[str], bool] = lambda _: True, depth: int = 0) -> Estimates:
        """Tasks are paths such as `32k/rag/nq`: the mean at each level, whatever the number of rows."""
        tasks = [task for task in self.tasks if keep(task)]
        if len(tasks) == 1:
            return self.mean(task=tasks[0])
        branches: dict[str, set[str]] = {}
        for task in tasks:
            branches.setdefault(task.split("/")[depth], set()).add(task)
        return np.asarray(
            np.mean([self.nested_mean(b.__contains__, depth + 1) for b in branches.values()], 0)
        )


def ratio(above: Estimates, below: Estimates) -> Estimates:
    """Over no rows, a ratio is 0. Where leaving a question out leaves none, the ratio stays as it was."""
    whole = above[0] / below[0] if below[0] else 0.0
    return np.asarray(np.divide(above, below, out=np.full(len(above), whole), where=below > 1e-9))


def f1(precision: Estimates, recall: Estimates) -> Estimates:
    return np.asarray(2 * precision * recall / np.maximum(precision + recall, 1e-12))


def percent(share: float) -> float:
    return round(100 * float(share), 8)


def interval(estimates: Estimates) -> Interval:
    """Wilson's interval at the number of right-or-wrong rows that would give the same variance."""
    share, variance = min(1.0, max(0.0, estimates[0])), _variance(estimates)
    size = share * (1 - share) / variance if variance > 1e-12 and 0 < share < 1 else len(estimates) - 1
    centre = (share * size + Z**2 / 2) / (size + Z**2)
    reach = Z * math.sqrt(share * (1 - share) * size + Z**2 / 4) / (size + Z**2)
    return percent(max(0.0, centre - reach)), percent(min(1.0, centre + reach))


def paired_interval(differences: Estimates) -> Interval:
    """Agresti and Min's interval: half a question more of each kind of pair, so few pairs prove little."""
    size, delta = len(differences) - 1, differences[0]
    squares = size**2 * _variance(differences) + size * delta**2 + 1
    centre = delta * size / (size + 2)
    reach = Z * math.sqrt(squares - (size + 2) * centre**2) / (size + 2)
    return percent(max(-1.0, min(delta, centre - reach))), percent(min(1.0, max(delta, centre + reach)))


def _variance(estimates: Estimates) -> float:
    size = len(estimates) - 1
    return float(np.var(estimates[1:]) * (size - 1) ** 2 / size)
