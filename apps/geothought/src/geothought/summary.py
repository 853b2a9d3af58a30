"""What a command says when it ends."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

import lcbench
import runkit
import tracefmt
import vlmcall
from geothought.layout import Layout


@dataclass
class Summary:
    layout: Layout
    stages: dict[str, runkit.Tally]
    output: Path
    """The last file or folder that was made."""
    statistics: runkit.Row | None = None
    spending: dict[str, vlmcall.Spending] = field(default_factory=dict)
    results: dict[str, dict[str, lcbench.Result]] = field(default_factory=dict)
    """By model, then by test set."""

    def to_json(self) -> runkit.Row:
        return {
            "output": str(self.output),
            "stages": {name: {"kept": t.kept, "dropped": t.dropped} for name, t in self.stages.items()},
            "statistics": self.statistics,
            "spending": {role: asdict(each) for role, each in self.spending.items()},
            "results": [
                {**result.to_json(), "name": name, "test": test}
                for name, results in self.results.items()
                for test, result in results.items()
            ],
        }

    def print(self, as_json: bool = False) -> None:
        if as_json:
            runkit.print_json(self.to_json())
            return
        for drop in self.stages["problems"].first_drops:
            runkit.note(tracefmt.printable(f"Dropped {drop}"))
        runkit.print_tallies(self.stages)
        if self.statistics:
            runkit.print_table("The training set", ["", "count"], _statistics_rows(self.statistics))
        if self.spending:
            vlmcall.print_spending("Model calls, over all runs in this folder", self.spending)
        for test in next(iter(self.results.values()), ()):
            self._print_results(test)
        print(f"Done: {self.output}")

    def _print_results(self, test: str) -> None:
        rows = []
        for name, results in self.results.items():
            result = results[test]
            low, high = result.intervals["strict"]["accuracy"] or (0, 100)
            scores = [f"{rule['accuracy']:.1f}" for rule in (result.official, result.strict)]
            shares = [f"{share or 0:.0%}" for share in (result.thinking_share, result.cut_off_share)]
            rows.append(
                (name, *scores, f"{low:.0f} to {high:.0f}", f"{result.mean_output_tokens or 0:.0f}", *shares)
            )
        columns = ["model", "official", "strict", "95% interval", "output tokens", "thinks aloud", "cut off"]
        runkit.print_table(f"Accuracy on {test}, {result.total} questions", columns, rows)


def _statistics_rows(statistics: runkit.Row) -> list[tuple[str, str]]:
    def listed(counts: dict[str, object]) -> str:
        return ", ".join(f"{count} {name.replace('_', ' ')}" for name, count in counts.items())

    rows = [("traces against the gold", listed(statistics["verdicts"]))]
    if voting := statistics["voting"]:
        totals = {name: voting[name] for name in ("questions", "accepted", "stopped_early", "calls_saved")}
        levels = {f"at {level}": count for level, count in voting["agreement"].items()}
        rows += [("votes", listed(totals)), ("samples", listed(voting["ballots"]))]
        rows += [("agreement, where all were drawn", listed(levels) or "-")]
    return [
        *rows,
        ("examples", listed(statistics["origins"])),
        ("question types", listed(statistics["types"])),
        ("mean words", listed(statistics["mean_words"])),
    ]
