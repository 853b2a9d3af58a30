"""What a command says when it ends."""

from dataclasses import asdict, dataclass
from pathlib import Path

import lcbench
import runkit
import tracefmt
import vlmcall
from longdoc.layout import Layout

Results = dict[tuple[str, bool], "lcbench.Result"]
"""By model, and whether `<cot>` was on."""


@dataclass
class Summary:
    layout: Layout
    stages: dict[str, runkit.Tally]
    spending: dict[str, vlmcall.Spending]
    output: Path
    """The last file or folder that was made."""
    results: Results

    def to_json(self) -> runkit.Row:
        return {
            "output": str(self.output),
            "stages": {
                name: {"kept": each.kept, "dropped": each.dropped} for name, each in self.stages.items()
            },
            "spending": {role: asdict(each) for role, each in self.spending.items()},
            "measure": self._measure() if self.results else None,
            "results": [
                {**result.to_json(), "name": name, "cot": cot} for (name, cot), result in self.results.items()
            ],
        }

    def print(self, as_json: bool = False) -> None:
        if as_json:
            runkit.print_json(self.to_json())
            return
        for stage in ("sources", "documents"):
            for drop in self.stages[stage].first_drops if stage in self.stages else ():
                runkit.note(tracefmt.printable(f"Dropped {drop}"))
        runkit.print_tallies(self.stages)
        if any(tally.dropped for tally in self.stages.values()):
            print(f"Each drop is named in {self.layout.folder / 'data' / 'dropped'}.\n")
        if self.spending:
            vlmcall.print_spending("Model calls, over all runs in this folder", self.spending)
        if self.results:
            self._print_results()
        print(f"Done: {self.output}")

    def _held_out(self) -> runkit.Row:
        return next(runkit.read_jsonl(self.layout.data("held_out")))[1]

    def _measure(self) -> str:
        return (
            "agreement with the teacher" if self._held_out().get("answer_from") == "teacher" else "accuracy"
        )

    def _print_results(self) -> None:
        rows = []
        for (name, cot), result in self.results.items():
            low, high = result.intervals["strict"][result.headline] or (0, 100)
            rows.append(
                (
                    name,
                    "on" if cot else "off",
                    f"{result.strict[result.headline]:.1f}",
                    f"{low:.0f} to {high:.0f}",
                    f"{result.mean_output_tokens or 0:.0f}",
                    f"{result.thinking_share or 0:.0%}",
                    f"{result.cut_off_share or 0:.0%}",
                )
            )
        whole = self._held_out().get("held_out_by") != "question"
        title = f"Before and after, on {result.total} held-out questions" + (
            " about other documents" if whole else ""
        )
        columns = [
            "model",
            "<cot>",
            self._measure(),
            "95% interval",
            "output tokens",
            "thinks aloud",
            "cut off",
        ]
        runkit.print_table(title, columns, rows)
        for note in dict.fromkeys(note for result in self.results.values() for note in result.notes):
            print(note)
