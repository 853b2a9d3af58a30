"""VA and LCA: each score as a share of its column's best, averaged over the columns."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from lcbench.results import Result, Rule

# A column's benchmark and metric.
COLUMNS = {
    "MMLBD": ("mmlongbench-doc", "f1_vlmevalkit"),
    "MMLBD-C": ("mmlbd-c", "f1_vlmevalkit"),
    "MMLB 128K": ("mmlongbench", "accuracy_128k"),
    "MMLB 32K": ("mmlongbench", "accuracy_32k"),
    "SlideVQA": ("slidevqa", "accuracy"),
    "DUDE": ("dude", "accuracy"),
    "HELMET": ("helmet", "accuracy"),
    "LongBench v2": ("longbench-v2", "accuracy"),
}
AVERAGES = {"VA": list(COLUMNS)[:6], "LCA": list(COLUMNS)}


def _is_whole(result: Result) -> bool:
    """MMLongBench has a column for each length; HELMET's one column needs both."""
    lacks_a_length = result.benchmark == "helmet" and "lengths" in result.protocol
    return result.complete and "tasks" not in result.protocol and not lacks_a_length


def columns_of(results: Sequence[Result], rule: Rule) -> dict[str, float]:
    scores = {result.benchmark: getattr(result, rule) for result in results if _is_whole(result)}
    return {
        column: scores[benchmark][metric]
        for column, (benchmark, metric) in COLUMNS.items()
        if metric in scores.get(benchmark, ())
    }


def normalised_averages(table: Mapping[str, Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """From each model's score by column. A model that lacks one of an average's columns does not get it."""
    best = {column: max((row.get(column, 0) for row in table.values()), default=0) for column in COLUMNS}
    return {
        model: {
            name: fmean(100 * row[column] / (best[column] or 1) for column in columns)
            for name, columns in AVERAGES.items()
            if all(column in row for column in columns)
        }
        for model, row in table.items()
    }
