"""The calls that early stopping saves, in two geothought builds against a scripted loopback server.

    python benchmarks/voting.py [--problems 200] [--json]

The server's agreement follows Table 3 of the GeoThought paper, scaled to 100%, with the dissenting samples
at random places. Both builds must write the same examples.
"""

import random
import sys
import tempfile
import time
from pathlib import Path

import click

import runkit
from geothought import Pipeline

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from fake_server import FakeServer
from geometry_teacher import Teacher, write_problems

TABLE_3 = {8: 58.4, 7: 10.2, 6: 7.5, 5: 7.4, 4: 5.9, 3: 3.2, 2: 1.5, 1: 0.6}


def levels(question: str) -> list[int]:
    return random.Random(question).choices(list(TABLE_3), list(TABLE_3.values()), k=5)


def build(problems: Path, out: Path, early_stop: bool) -> runkit.Row:
    recipe = out.with_suffix(".toml")
    recipe.write_text(f"[voting]\nearly_stop = {str(early_stop).lower()}\n")
    with FakeServer(teacher := Teacher(levels), record=False) as server:
        start = time.perf_counter()
        summary = Pipeline(problems, out=out, recipe=recipe, base_url=server.url).run("examples")
        seconds = time.perf_counter() - start
    assert summary.statistics is not None
    return {
        "voting_calls": teacher.calls["vote"],
        "calls_per_second": round(teacher.calls.total() / seconds),
        "examples": runkit.file_digest(summary.output),
        **summary.statistics["voting"],
    }


@click.command(help=__doc__)
@click.option("--problems", default=200, show_default=True)
@runkit.json_option
def main(problems: int, as_json: bool) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        table = write_problems(Path(scratch) / "problems", problems)
        full, early = (build(table, Path(scratch) / str(stop), stop) for stop in (False, True))
    report = {
        "questions": full["questions"],
        "accepted": full["accepted"],
        "agreement": full["agreement"],
        "same_examples": full["examples"] == early["examples"],
        "calls_without_early_stop": full["voting_calls"],
        "calls_with_early_stop": early["voting_calls"],
        "percent_saved": round(100 * (1 - early["voting_calls"] / full["voting_calls"]), 1),
        "calls_per_second": early["calls_per_second"],
    }
    if as_json:
        runkit.print_json(report)
    else:
        runkit.print_table("Early stopping", ["measure", "value"], report.items())
    sys.exit(not report["same_examples"])


if __name__ == "__main__":
    main()
