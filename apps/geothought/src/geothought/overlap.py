"""The test sets, and whether a training question is one of theirs."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import consensus
import lcbench
import runkit
from geothought.diagrams import Ink, copies, ink
from geothought.golds import check_cell
from geothought.tables import named_rows
from runkit import Dropped

BENCHMARKS = ("geoqa", "geometry3k")


@dataclass(frozen=True)
class TestSet:
    __test__ = False

    name: str
    benchmark: str
    data: Path | None

    @classmethod
    def named(cls, text: str) -> "TestSet":
        if text in BENCHMARKS:
            return cls(text, text, None)
        path = Path(text)
        return cls(path.stem, "geometry3k" if path.name.startswith("geometry3k") else "geoqa", path)


class TestSets:
    __test__ = False

    def __init__(self, texts: Sequence[str]) -> None:
        self.sets = [TestSet.named(text) for text in texts]
        if len({each.name for each in self.sets}) < len(self.sets):
            raise runkit.UserError(f"two of the test sets {', '.join(texts)} have one name; rename one")
        self._by_numbers: dict[frozenset[float], list[tuple[str, str, Path]]] = defaultdict(list)
        self._inks: dict[frozenset[float], Ink] = {}
        contents = []
        for each in self.sets:
            if each.data and each.data.is_file():
                _check_file(each.data)
            for number, question in enumerate(lcbench.load_questions(each.benchmark, each.data), 1):
                image = question.images[0]
                if not image.is_file():
                    raise runkit.UserError(f"test set {each.name} lacks its diagram {image}")
                name = f"{each.name}, problem {number} ({image.name})"
                self._by_numbers[_numbers(question.text)].append((name, str(question.answer), image))
                contents.append([question.text, question.answer, runkit.file_digest(image)])
        self.identity = runkit.fingerprint(contents)

    def holding(self, question: str, answer: str, image: Path) -> str | None:
        """The name of a test problem with the same diagram, numbers and answer.

        The words do not count: translations of one problem differ, and "Find x." recurs.
        """
        if not (problems := self._by_numbers.get(numbers := _numbers(question))):
            return None
        if numbers not in self._inks:
            self._inks[numbers] = np.stack([ink(diagram) for _, _, diagram in problems])
        for place in copies(ink(image), self._inks[numbers]):
            name, gold, _ = problems[place]
            if consensus.compare(answer, gold, rounding=True).verdict != "different":
                return name
        return None


def _check_file(path: Path) -> None:
    """A test file is scored whole and as it is, so a row that would be misread refuses it."""
    for given in named_rows(str(path)):
        try:
            if isinstance(row := given.row, Dropped):
                raise row
            question, gold = str(row["question"]), str(row.get("answer", ""))
            if (choices := given.choices(row)) and choices.posed(question, gold)[0] != question:
                raise Dropped("the student would not see the choices", "write them into the question")
            if given.from_spreadsheet:
                check_cell(gold, question, from_spreadsheet=True, has_semicolons=given.has_semicolons)
        except Dropped as why:
            raise runkit.UserError(f"{path}, {given.name}: {why}") from why


def _numbers(question: str) -> frozenset[float]:
    return frozenset(map(float, re.findall(r"\d+(?:\.\d+)?", runkit.Choices.stem(question))))
