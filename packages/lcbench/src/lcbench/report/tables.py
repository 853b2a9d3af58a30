"""The report's tables, the same in every form."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from lcbench.comparison import Comparison, Delta, compare
from lcbench.results import RULES, Result
from runkit import one_line


class Table(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]


def as_comparison(subject: Result | Comparison) -> Comparison:
    return compare({subject.model: subject}) if isinstance(subject, Result) else subject


def overview(comparison: Comparison) -> Iterator[Table]:
    averages = comparison.averages
    rows = [
        [label, name, *(f"{averages[rule][label][name]:.1f}" for rule in RULES)]
        for label, found in averages["official"].items()
        for name in found
    ]
    if rows:
        yield Table(
            "Averages, each column as a share of its best", ["Run", "Average", "Official", "Strict"], rows
        )


def benchmark_tables(comparison: Comparison, name: str, max_differences: int) -> Iterator[Table]:
    runs = comparison.results[name]
    tables = [
        _scores(name, runs, [delta for delta in comparison.deltas if delta.benchmark == name]),
        _replies(runs),
        _slices(runs),
        _differences(runs, max_differences),
        _protocol(runs, comparison.varied[name]),
    ]
    return (table for table in tables if table.rows)


def notes(comparison: Comparison, name: str) -> list[str]:
    runs = comparison.results[name]
    found = [
        f"INCOMPLETE: {label} has no score for {count} of {result.total} rows ({cause})."
        for label, result in runs.items()
        for cause, count in result.problems().items()
    ]
    for note in dict.fromkeys(note for result in runs.values() for note in result.notes):
        labels = [label for label, result in runs.items() if note in result.notes]
        found.append(note if len(labels) == len(runs) else f"{', '.join(labels)}: {note}")
    return found


def _scores(name: str, runs: Mapping[str, Result], deltas: list[Delta]) -> Table:
    changes = {(delta.run, delta.metric, delta.rule): delta for delta in deltas}
    metrics = dict.fromkeys(metric for result in runs.values() for metric in result.official)
    rows = []
    for metric in metrics:
        for label, result in runs.items():
            if metric in result.official:
                scores = [_ranged(getattr(result, r)[metric], result.intervals[r][metric]) for r in RULES]
                found = [changes.get((label, metric, rule)) for rule in RULES] if deltas else []
                moves = [_ranged(each.delta, each.interval, "+") if each else "" for each in found]
                rows.append([metric, label if result.complete else f"{label} (incomplete)", *scores, *moves])
    columns = ["Metric", "Run", "Official", "Strict", *(["Δ official", "Δ strict"] if deltas else [])]
    return Table(f"{name}: scores with 95% intervals", columns, rows)


def _replies(runs: Mapping[str, Result]) -> Table:
    rows = [
        [
            label,
            f"{result.scored} of {result.total}",
            _optional(result.mean_output_tokens, ".1f"),
            _optional(result.thinking_share, ".1%"),
            _optional(result.cut_off_share, ".1%"),
            str(sum(row.differs for row in result.rows)),
        ]
        for label, result in runs.items()
    ]
    return Table("Replies", ["Run", "Scored", "Mean tokens", "Think aloud", "Cut off", "Rules differ"], rows)


def _slices(runs: Mapping[str, Result]) -> Table:
    slices = [result.slices() for result in runs.values()]
    sizes = {name: each["rows"] for found in reversed(slices) for name, each in found.items()}
    rows = [
        [name, str(size)]
        + [
            f"{found[name]['official']:.1f} / {found[name]['strict']:.1f}" if name in found else ""
            for found in slices
        ]
        for name, size in sorted(sizes.items())
    ]
    return Table("Slices (official / strict)", ["Slice", "Rows", *runs], rows if len(rows) > 1 else [])


def _differences(runs: Mapping[str, Result], limit: int) -> Table:
    rows = []
    for label, result in runs.items():
        for row in [row for row in result.rows if row.differs][:limit]:
            texts = [
                one_line(text or "(nothing)", 50) for text in (row.question, str(row.answer), row.read_as)
            ]
            strict = f"{row.strict['score']:.2f}{' (cut off)' if row.cut_off else ''}"
            rows.append([label, *texts, f"{row.official['score']:.2f}", strict])
    total = sum(row.differs for result in runs.values() for row in result.rows)
    rest = f" ({len(rows)} of {total}; --json lists all)" if total > len(rows) else ""
    columns = ["Run", "Question", "Gold", "Read as", "Official", "Strict"]
    return Table(f"Where the two rules differ{rest}", columns, rows)


def _protocol(runs: Mapping[str, Result], varied: list[str]) -> Table:
    rows = []
    for name in dict.fromkeys(name for result in runs.values() for name in result.protocol):
        values = {label: result.protocol.get(name) for label, result in runs.items()}
        shown = {
            label: "none" if value in (None, "") else one_line(value, 80) for label, value in values.items()
        }
        if len(set(shown.values())) > 1:
            each = "; ".join(f"{label}: {value}" for label, value in shown.items())
            rows.append([f"{name} (varied)" if name in varied else name, each])
        elif name == "judge" or any(value is not None for value in values.values()):
            rows.append([name, next(iter(shown.values()))])
    return Table("Protocol", ["Setting", "Value"], rows)


def _ranged(value: float, interval: tuple[float, float], sign: str = "") -> str:
    return f"{value:{sign}.1f} [{interval[0]:{sign}.1f}, {interval[1]:{sign}.1f}]"


def _optional(value: float | None, style: str) -> str:
    return "unknown" if value is None else format(value, style)
