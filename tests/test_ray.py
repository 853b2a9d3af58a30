import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from runkit.cluster import _Workers

# Its own network has only loopback, and its own process list ends with it.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


def test_two_workers_one_of_them_killed_give_the_single_process_examples(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("Ray probes outside addresses, and no loopback-only network namespace can be had here")
    scenario = Path(__file__).parent / "support/ray_scenario.py"
    done = subprocess.run([*ISOLATED, sys.executable, scenario, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    outcome, log = json.loads(done.stdout.splitlines()[-1]), (tmp_path / "log").read_text()
    assert (outcome["status"], outcome["workers"]) == (0, 2), log
    assert "A Ray worker was lost" in log
    assert not outcome["uploaded"]
    assert json.loads((tmp_path / "summary.json").read_text())
    assert 0 <= outcome["repeated"] <= 16
    assert (tmp_path / "ray/data/examples.jsonl").read_bytes() == (
        tmp_path / "alone/data/examples.jsonl"
    ).read_bytes()


async def test_a_worker_that_ray_kills_for_memory_is_replaced():
    from ray.exceptions import OutOfMemoryError

    started = []

    class Worker:
        def __init__(self):
            started.append(self)
            self.execute = SimpleNamespace(remote=self._execute)

        async def _execute(self, unit):
            if self is started[0]:
                raise OutOfMemoryError("the node ran low on memory")
            return [unit]

    assert await _Workers(Worker, 1, 1).execute("unit") == ["unit"]
