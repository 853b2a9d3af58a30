"""How long `--help` takes, for every command and subcommand.

    python benchmarks/startup.py [--rounds 5] [--json]

Each time is the median of whole processes, after one run that fills the caches.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

import click

import runkit

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from manual import commands
from processes import command

TARGET_SECONDS = 0.5


def help_seconds(name: str, *subcommand: str) -> float:
    start = time.perf_counter()
    subprocess.run([command(name), *subcommand, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


@click.command(help=__doc__)
@click.option("--rounds", type=click.IntRange(1), default=5, show_default=True)
@runkit.json_option
def main(rounds: int, as_json: bool) -> None:
    seconds = {}
    for name, group in commands().items():
        help_seconds(name)
        for words in [[name], *([name, subcommand] for subcommand in group.commands)]:
            median = statistics.median(help_seconds(*words) for _ in range(rounds))
            seconds[" ".join(words)] = round(median, 3)
    slowest = max(seconds, key=seconds.__getitem__)
    if as_json:
        runkit.print_json({"seconds": seconds, "slowest": slowest, "target_seconds": TARGET_SECONDS})
    else:
        runkit.print_table(f"--help, against {TARGET_SECONDS} s", ["command", "seconds"], seconds.items())
    sys.exit(seconds[slowest] >= TARGET_SECONDS)


if __name__ == "__main__":
    main()
