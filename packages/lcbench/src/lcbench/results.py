"""One evaluation's rows and totals, and the two files that hold them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

import runkit
from lcbench.benchmark import Marks, find_benchmark
from lcbench.statistics import Estimates, Interval, Sample, interval, percent
from runkit import Row, Unfinished, UserError

FORMAT_VERSION = 1
RESULT_FILE, ROWS_FILE = "result.json", "predictions.jsonl"

Rule = Literal["official", "strict"]
RULES: tuple[Rule, Rule] = ("official", "strict")


@dataclass(slots=True)
class Outcome:
    """What became of one question. With a `problem`, it has no marks and is in no total."""

    key: dict[str, str]
    question: str
    answer: Any
    task: str = ""
    group: str = ""
    slices: Sequence[str] = ()
    response: str | None = None
    reasoning: str = ""
    cut_off: bool = False
    output_tokens: int | None = None
    thinks: bool = False
    verdict: Row | None = None
    read_as: str = ""
    official: Marks = field(default_factory=dict)
    strict: Marks = field(default_factory=dict)
    problem: str = ""
    pages_cut: int = 0
    text_cut: bool = False
    pictures: Sequence[str] = ()
    lowered_to: int | None = None
    """The side, in pixels, that the pages were lowered to so that they fit. Stored only where they were."""

    @property
    def differs(self) -> bool:
        return not self.problem and abs(self.official["score"] - self.strict["score"]) > 1e-5

    @property
    def judged(self) -> str:
        """Ties a verdict to all that the judge was shown."""
        return runkit.fingerprint(self.question, self.answer, self.response)[:16]

    def to_row(self) -> Row:
        """A row that `lcbench score` takes as a prediction."""
        row = {"format_version": FORMAT_VERSION, **self.key, **{n: getattr(self, n) for n in _OUTCOME_FIELDS}}
        if self.lowered_to:
            row["lowered_to"] = self.lowered_to
        if self.verdict is not None:
            row["verdict_for"] = self.judged
        return row


_OUTCOME_FIELDS = [each.name for each in fields(Outcome) if each.name != "lowered_to"]


@dataclass
class Result:
    """Scores are on 0 to 100, over the rows that were scored."""

    benchmark: str
    model: str
    protocol: Row
    rows: list[Outcome] = field(repr=False)
    notes: list[str] = field(default_factory=list)
    folder: Path | None = None

    def __post_init__(self) -> None:
        self.headline = find_benchmark(self.benchmark).headline
        self.scored_rows = [row for row in self.rows if not row.problem]
        self.scored, self.total = len(self.scored_rows), len(self.rows)
        self.complete = self.scored == self.total
        totals = {rule: estimates(self.benchmark, self.scored_rows, rule) for rule in RULES}
        self.official, self.strict = ({n: percent(e[0]) for n, e in totals[rule].items()} for rule in RULES)
        self.intervals: dict[str, dict[str, Interval]] = {
            rule: {name: interval(values) for name, values in totals[rule].items()} for rule in RULES
        }
        replies = [row for row in self.rows if row.response is not None]
        self.output_lengths = [row.output_tokens for row in replies if row.output_tokens is not None]
        self.mean_output_tokens = _mean(self.output_lengths)
        # From 0 to 1.
        self.thinking_share = _mean([row.thinks for row in replies])
        self.cut_off_share = _mean([row.cut_off for row in replies])

    def slices(self) -> dict[str, Row]:
        """The mean row score of each slice, with the interval of the official one."""
        members: dict[str, list[Outcome]] = {}
        for row in self.scored_rows:
            for name in (*row.slices, f"task: {row.task}") if row.task else row.slices:
                members.setdefault(name, []).append(row)
        table = {}
        for name, rows in sorted(members.items()):
            official, strict = (_sample(rows, rule).mean() for rule in RULES)
            scores = {"official": percent(official[0]), "strict": percent(strict[0])}
            table[name] = {"rows": len(rows), **scores, "interval": interval(official)}
        return table

    def problems(self) -> Counter[str]:
        return Counter(row.problem.partition(":")[0] for row in self.rows if row.problem)

    def to_json(self) -> Row:
        differences = [
            {**row.key, "answer": row.answer, "read_as": row.read_as}
            | {"official": row.official["score"], "strict": row.strict["score"]}
            for row in self.rows
            if row.differs
        ]
        scores = ("benchmark", "model", "headline", "official", "strict", "intervals", "scored", "total")
        context = ("complete", "mean_output_tokens", "thinking_share", "cut_off_share", "protocol", "notes")
        return {
            "format_version": FORMAT_VERSION,
            **{name: getattr(self, name) for name in (*scores, *context)},
            "problems": dict(self.problems()),
            "slices": self.slices(),
            "differences": differences,
        }

    def save(self, folder: Path) -> None:
        self.folder = folder
        runkit.write_jsonl(folder / ROWS_FILE, (row.to_row() for row in self.rows))
        runkit.write_json(folder / RESULT_FILE, self.to_json())

    @classmethod
    def load(cls, folder: Path) -> Result:
        if not (folder / RESULT_FILE).is_file():
            raise UserError(f"{folder} has no {RESULT_FILE}; give the --out folder of `lcbench run`")
        stored = runkit.read_json(folder / RESULT_FILE)
        try:
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(f"{folder} was written by a later lcbench; upgrade to read it")
            rows = [
                Outcome(**{name: row[name] for name in _OUTCOME_FIELDS}, lowered_to=row.get("lowered_to"))
                for _, row in runkit.read_jsonl(folder / ROWS_FILE)
            ]
            return cls(
                stored["benchmark"], stored["model"], stored["protocol"], rows, stored["notes"], folder
            )
        except (KeyError, TypeError) as error:
            raise UserError(f"{folder} is not as lcbench wrote it ({error!r}); run it again") from error


class Incomplete(Unfinished):
    """Some rows have no score. `result` holds those that do."""

    def __init__(self, result: Result, problem: str = "") -> None:
        first = problem or next(row.problem for row in result.rows if row.problem)
        super().__init__(
            f"{result.total - result.scored} of {result.total} rows of {result.benchmark} have no score "
            f"(the first: {first}); the same command tries them again"
        )
        self.result = result


def check_folder(folder: Path, benchmark: str) -> None:
    """Refuse to write over what is not an earlier result of this benchmark."""
    if (folder / RESULT_FILE).exists():
        stored = runkit.read_json(folder / RESULT_FILE)
        if not isinstance(stored, dict) or stored.get("benchmark") != benchmark:
            raise UserError(
                f"{folder} holds a {RESULT_FILE} that is not of {benchmark}; choose another --out"
            )
    elif (folder / ROWS_FILE).exists():
        _, first = next(runkit.read_jsonl(folder / ROWS_FILE), (0, {}))
        if "format_version" not in first:
            raise UserError(f"{folder / ROWS_FILE} would be written over; choose another --out")


def estimates(benchmark: str, rows: Sequence[Outcome], rule: Rule) -> dict[str, Estimates]:
    return find_benchmark(benchmark).totals(_sample(rows, rule)) if rows else {}


def _sample(rows: Sequence[Outcome], rule: Rule) -> Sample:
    # The last part of a task is its data set, whose questions recur at every context length.
    groups = [
        f"{row.task.rpartition('/')[2]} {row.group}" if row.group else str(n) for n, row in enumerate(rows)
    ]
    return Sample([getattr(row, rule) for row in rows], [row.task for row in rows], groups)


def _mean(values: Sequence[float]) -> float | None:
    return sum(values) / len(values) if values else None
