"""Runs side by side, with paired deltas, and only under one protocol."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from lcbench.averages import columns_of, normalised_averages
from lcbench.results import FORMAT_VERSION, RESULT_FILE, RULES, Outcome, Result, Rule, estimates
from lcbench.statistics import Interval, paired_interval, percent
from runkit import Row, UserError

# These follow from the data, the caps and the model's context.
_CONSEQUENCES = {"pages_cut", "questions_cut", "questions_lowered"}
# What a setting changes with it.
_IMPLIED = {
    "cot": {"max_tokens", "chat"},
    "judge": {"judge_revision"},
    "data": {"documents"},
    "limit": {"data", "documents", "seed"},
    "seed": {"data", "documents"},
}


@dataclass(frozen=True)
class Delta:
    """A run's score less the baseline's, over the rows that both have scored."""

    run: str
    baseline: str
    benchmark: str
    rule: Rule
    metric: str
    delta: float
    interval: Interval
    rows: int


@dataclass(frozen=True)
class Comparison:
    results: dict[str, dict[str, Result]]
    """By benchmark, then by run. Each benchmark's first run is its baseline."""
    deltas: list[Delta]
    averages: dict[str, dict[str, dict[str, float]]]
    """VA and LCA, by rule and then by run."""
    varied: dict[str, list[str]]
    """The parts of each benchmark's protocol that differ between its runs."""

    def to_json(self) -> Row:
        return {
            "format_version": FORMAT_VERSION,
            "results": [
                {"run": label, **result.to_json()}
                for runs in self.results.values()
                for label, result in runs.items()
            ],
            "deltas": [asdict(delta) for delta in self.deltas],
            "averages": self.averages,
            "varied": self.varied,
        }


def compare(runs: Mapping[str, Result | Sequence[Result]], *, vary: Collection[str] = ()) -> Comparison:
    """`runs` gives each label's results, the baseline first. Protocols may differ only in `vary`."""
    listed = {label: [each] if isinstance(each, Result) else each for label, each in runs.items()}
    results: dict[str, dict[str, Result]] = {}
    for label, own in listed.items():
        for result in own:
            if results.setdefault(result.benchmark, {}).setdefault(label, result) is not result:
                raise UserError(
                    f"'{label}' has two results of {result.benchmark}; name their folders one by one"
                )
    allowed = {*vary, *(implied for name in vary for implied in _IMPLIED.get(name, ()))}
    varied = {name: _check_protocols(name, by_run, allowed) for name, by_run in results.items()}
    deltas = [
        delta for by_run in results.values() for label in list(by_run)[1:] for delta in _deltas(by_run, label)
    ]
    averages: dict[str, dict[str, dict[str, float]]] = {
        rule: normalised_averages({label: columns_of(own, rule) for label, own in listed.items()})
        for rule in RULES
    }
    return Comparison(results, deltas, averages, varied)


def load_runs(folders: Sequence[Path]) -> dict[str, list[Result]]:
    """A folder of result folders is one run. Single results are one run if they share a model and `<cot>`."""
    runs: dict[str, list[Result]] = {}
    for folder in folders:
        if inner := [] if (folder / RESULT_FILE).exists() else sorted(folder.glob(f"*/{RESULT_FILE}")):
            found, label = [Result.load(path.parent) for path in inner], str(folder)
            if len({result.benchmark for result in found}) == len(found):
                runs[label] = found
            else:
                runs |= {str(result.folder): [result] for result in found}
            continue
        result = Result.load(folder)
        label = result.model + (" <cot>" if result.protocol.get("cot") else "")
        if any(other.benchmark == result.benchmark for other in runs.get(label, ())):
            label = str(folder)
        runs.setdefault(label, []).append(result)
    return runs


def _check_protocols(benchmark: str, runs: Mapping[str, Result], allowed: set[str]) -> list[str]:
    (first, baseline), *others = runs.items()
    varied: set[str] = set()
    for label, result in others:
        ours, theirs = baseline.protocol, result.protocol
        differing = {name for name in {*ours, *theirs} - _CONSEQUENCES if ours.get(name) != theirs.get(name)}
        if refused := sorted(differing - allowed):
            causes = [name for name in refused if not any(name in _IMPLIED.get(n, ()) for n in refused)]
            details = "; ".join(
                f"{name}: {ours.get(name)!s:.60} and {theirs.get(name)!s:.60}" for name in refused
            )
            raise UserError(
                f"'{first}' and '{label}' ran {benchmark} under different protocols ({details}); "
                f"if that is what you are comparing, add {' '.join(f'--vary {name}' for name in causes)}"
            )
        varied |= differing
    return sorted(varied)


def _deltas(runs: Mapping[str, Result], label: str) -> list[Delta]:
    first, name = next(iter(runs)), runs[label].benchmark
    before, after = _by_identity(runs[first]), _by_identity(runs[label])
    shared = [identity for identity in before if identity in after]
    deltas = []
    for rule in RULES:
        old, new = (estimates(name, [rows[each] for each in shared], rule) for rows in (before, after))
        for metric in [metric for metric in old if metric in new]:
            change = new[metric] - old[metric]
            deltas.append(
                Delta(
                    label, first, name, rule, metric, percent(change[0]), paired_interval(change), len(shared)
                )
            )
    return deltas


def _by_identity(result: Result) -> dict[object, Outcome]:
    seen: Counter[object] = Counter()
    rows: dict[object, Outcome] = {}
    for row in result.rows:
        key = tuple(row.key.values())
        seen[key] += 1
        if not row.problem:
            rows[key, seen[key]] = row
    return rows
