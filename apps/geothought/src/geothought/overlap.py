"""The test sets, and whether a training question is one of theirs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageChops, ImageStat

import consensus
import lcbench
import runkit
import tracefmt
from geothought.rows import wording

BENCHMARKS = ("geoqa", "geometry3k")
# Thumbnails of one diagram, resized or saved as JPEG, differ by less than this mean grey level.
_SAME_DIAGRAM = 4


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
        self._by_wording: dict[str, list[tuple[str, str, Path]]] = defaultdict(list)
        contents = []
        for each in self.sets:
            for question in lcbench.load_questions(each.benchmark, each.data):
                image = question.images[0]
                if not image.is_file():
                    raise runkit.UserError(f"test set {each.name} lacks its diagram {image}")
                self._by_wording[wording(question.text)].append((each.name, str(question.answer), image))
                contents.append([question.text, question.answer, runkit.file_digest(image)])
        self.identity = runkit.fingerprint(contents)

    def holding(self, question: str, answer: str, image: Path) -> str | None:
        """The test set with a problem of the same words, answer and diagram.

        All three count: "Find x." recurs, and diagrams that differ only in a label look alike.
        """
        for name, gold, diagram in self._by_wording.get(wording(question), ()):
            if consensus.compare(answer, gold, rounding=True).verdict != "different":
                difference = ImageChops.difference(_thumbnail(image), _thumbnail(diagram))
                if ImageStat.Stat(difference).mean[0] < _SAME_DIAGRAM:
                    return name
        return None


def _thumbnail(path: Path) -> Image.Image:
    return tracefmt.load_picture(path, 512).convert("L").resize((24, 24), Image.Resampling.BOX)
