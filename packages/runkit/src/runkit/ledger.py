"""Writing one step's rows, and accounting for every item that did not become one."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runkit.console import note, print_table
from runkit.errors import Dropped, Unfinished, UserError, one_line
from runkit.files import atomic_text, json_line, read_jsonl, remove_partials
from runkit.run import Stage
from runkit.setbacks import Setbacks
from runkit.steps import Failure, Outcome, Step

# With this many items seen, a share of drops is no longer chance, and going on only spends more.
ENOUGH_TO_JUDGE = 1000
DROPS_SHOWN = 20


def drops_path(output: Path) -> Path:
    return output.parent / "dropped" / output.name


def set_drops_aside(output: Path) -> None:
    """They account for a file that the user has replaced."""
    if (drops := drops_path(output)).exists():
        drops.replace(drops.with_stem(f"{drops.stem}.replaced"))


class Ledger:
    """Collects a step's outcomes. Its output appears only through `publish`."""

    def __init__(self, step: Step[Any], stage: Stage, cleanup: ExitStack) -> None:
        self._step, self._stage = step, stage
        self._rows_file, self._drops_file = ExitStack(), ExitStack()
        for file in (self._rows_file, self._drops_file):
            cleanup.push(file)
        remove_partials(step.output)
        remove_partials(drops_path(step.output))
        self._rows = self._rows_file.enter_context(atomic_text(step.output))
        self._drops = self._drops_file.enter_context(atomic_text(drops_path(step.output)))
        self._kept = self._unfinished = 0
        self._first_unfinished: Failure | None = None
        self._reasons: Counter[str] = Counter()
        self._details: dict[str, str] = {}
        self._setbacks = Setbacks()

    def add(self, outcome: Outcome) -> None:
        self._rows.writelines(map(json_line, outcome.rows))
        self._kept += len(outcome.rows)
        self._setbacks.add(outcome.setbacks)
        for failure in outcome.failures:
            if isinstance(error := failure.error, Dropped):
                drop = {"item": failure.item, "reason": error.reason, "detail": error.detail}
                self._drops.write(json_line({"format_version": 1, **drop}))
                self._reasons[error.reason] += 1
                self._details.setdefault(error.reason, f"{failure.item}: {error}")
            else:
                self._unfinished += 1
                self._first_unfinished = self._first_unfinished or failure
        if self._kept + self._reasons.total() >= ENOUGH_TO_JUDGE:
            self._check_drops(is_final=False)

    def publish(self) -> None:
        if first := self._first_unfinished:
            raise Unfinished(
                f"{self._step.name}: {self._unfinished} unfinished; run the same command again to retry "
                f"only those. The first is {first.item}: {first.error}"
            )
        self._check_drops(is_final=True)
        self._stage.start()
        self._drops_file.close()
        self._rows_file.close()
        self._stage.finish(self._setbacks.limits)
        if reasons := self._setbacks.reasons:
            counts = ", ".join(f"{reason} ({count})" for reason, count in reasons.most_common())
            when = (
                "once the limit is larger" if all(self._setbacks.limits.values()) else "when it is next run"
            )
            note(f"{self._step.name}: {counts}. The same command asks for only those again, {when}.")

    def _check_drops(self, is_final: bool) -> None:
        dropped = self._reasons.total()
        seen = dropped + self._kept
        if dropped and ((is_final and not self._kept) or dropped > self._step.max_drop_share * seen):
            self._stage.invalidate()  # an earlier output is about to lose its own list of drops
            self._drops_file.close()
            commonest = self._details[self._reasons.most_common(1)[0][0]]
            if seen == 1:
                raise UserError(commonest)
            limit = f", over max_drop_share = {self._step.max_drop_share:g}" if self._kept else ""
            raise UserError(
                f"{self._step.name}: dropped {dropped} of {seen}{limit}; most like {commonest} "
                f"(all are in {drops_path(self._step.output)})"
            )


@dataclass(frozen=True)
class Tally:
    kept: int
    dropped: dict[str, int]
    """How many for each reason."""
    first_drops: list[str] = field(default_factory=list, compare=False)


def tally(output: Path) -> Tally:
    """What a finished step kept and dropped, read from its files."""
    with output.open("rb") as rows:
        kept = sum(1 for line in rows if line.strip())
    reasons: Counter[str] = Counter()
    first: list[str] = []
    for _, drop in read_jsonl(drops_path(output)) if drops_path(output).exists() else ():
        reasons[drop["reason"]] += 1
        if len(first) < DROPS_SHOWN:
            first.append(one_line(f"{drop['item']}: {Dropped(drop['reason'], drop['detail'])}", 200))
    return Tally(kept, dict(reasons.most_common()), first)


def print_tallies(tallies: dict[str, Tally]) -> None:
    rows = [
        (
            name,
            each.kept,
            sum(each.dropped.values()),
            "; ".join(f"{n} {why}" for why, n in each.dropped.items()),
        )
        for name, each in tallies.items()
    ]
    print_table("Kept and dropped", ["stage", "kept", "dropped", "reasons"], rows)
