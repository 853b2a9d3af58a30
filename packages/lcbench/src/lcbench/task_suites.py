"""What HELMET and MMLongBench share: tasks in categories, at two context lengths, 20 questions each."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import runkit
from lcbench.benchmark import Benchmark, Question
from lcbench.statistics import Estimates, Sample
from runkit import Row, UserError


class TaskSuite(Benchmark):
    """A task is named `length/category/data set`."""

    data_sets: ClassVar[dict[str, tuple[str, ...]]]
    """By category."""
    limit = 20
    has_cues = True
    cuts_replies = True

    @abstractmethod
    def load_task(self, task: str) -> Iterable[Question]: ...

    def load(self) -> list[Question]:
        return [question for task in self.tasks() for question in self.load_task(task)]

    def questions(self) -> list[Question]:
        return self.loaded()  # each task draws its own, so that a file of gigabytes is never in memory

    def tasks(self) -> list[str]:
        names = [f"{category}/{name}" for category, names in self.data_sets.items() for name in names]
        return [
            f"{length}/{name}" for length in sorted(set(self.settings.lengths)) for name in self.select(names)
        ]

    def draw(self, rows: Iterable[Row], group: Callable[[Row], object]) -> Iterator[tuple[str, int, Row]]:
        """The rows of the groups with the lowest lots, each with its group and its place in that group."""
        limit = self.settings.limit or self.limit or 0
        kept: dict[tuple[float, str], list[Row]] = {}
        for row in rows:
            kept.setdefault((self.lot(name := str(group(row))), name), []).append(row)
            if len(kept) > limit:
                del kept[max(kept)]
        return ((name, place, row) for (_, name), found in kept.items() for place, row in enumerate(found))

    def read(self, path: Path) -> Iterator[Row]:
        """Each row of a JSONL file, with its `line`."""
        return (row | {"line": number} for number, row in runkit.read_jsonl(self.existing(path)))

    def existing(self, path: Path) -> Path:
        if not path.exists():
            raise UserError(
                f"{path} does not exist; add it, or choose what you have with --task and --length"
            )
        return path

    @classmethod
    def totals(cls, sample: Sample) -> dict[str, Estimates]:
        """The mean of the lengths, each the mean of its categories, each the mean of its data sets."""

        def mean_of(part: str) -> Estimates:
            return sample.nested_mean(lambda task: part in task.split("/")[:2])

        lengths, categories = ({task.split("/")[level] for task in sample.tasks} for level in (0, 1))
        return {
            "accuracy": sample.nested_mean(),
            **{f"accuracy_{length}": mean_of(length) for length in sorted(lengths, key=len)},
            **{category: mean_of(category) for category in sorted(categories)},
        }


def task_question(task: str, group: str, depth: int, text: str, answer: Any, **details: Any) -> Question:
    length, _, name = task.split("/")
    key = {"dataset": name, "length": length, "id": group, "depth": str(depth)}
    return Question(key, text, answer, task, group, details=details)


def passages(contexts: Iterable[Row]) -> str:
    return "\n\n".join(f"Passage on {context['title']}: {context['text']}" for context in contexts)
