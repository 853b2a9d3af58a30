"""Runs that release 0.1.0 finished stay finished: no model call, no training, and the same scores.

Never make these archives again. Their fingerprints cover absolute paths and modification times, so each is
unpacked where it was made, with its times.
"""

import json
import os
import shutil
import tarfile
from decimal import Decimal
from pathlib import Path

import filelock
import pytest
from click.testing import CliRunner

import cpsft.cli
import geothought.cli
import longdoc.cli
from fake_server import FakeServer

ARCHIVES = Path(__file__).parent / "formats" / "1" / "finished"
HOME = Path("/tmp/tracemill-finished-runs")
APPS = {"longdoc": longdoc.cli.main, "geothought": geothought.cli.main}


@pytest.fixture
def unpack():
    def unpack(name):
        with tarfile.open(ARCHIVES / f"{name}.tar.xz") as archive:
            archive.extractall(HOME, filter="data")
            for member in archive:
                nanoseconds = int(Decimal(member.pax_headers.get("mtime", member.mtime)) * 10**9)
                os.utime(HOME / member.name, ns=(nanoseconds, nanoseconds))
        return HOME / name

    with filelock.FileLock(f"{HOME}.lock"):
        shutil.rmtree(HOME, ignore_errors=True)
        yield unpack
        shutil.rmtree(HOME)


def finished_work(run):
    """Stored replies, stage files and models by their times, and each question's reply and marks."""
    patterns = ["replies.sqlite", "**/*.safetensors", "data/[!s]*.jsonl", "data/scores.jsonl"]
    times = {path: path.stat().st_mtime_ns for pattern in patterns for path in run.glob(pattern)}
    return times, {path: path.read_text() for path in run.glob("evaluation/**/predictions.jsonl")}


def invoke(main, *arguments):
    result = CliRunner().invoke(main, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@pytest.mark.parametrize("app", APPS)
def test_an_apps_run_stays_finished(app, unpack):
    run = unpack(app) / "run"
    before = finished_work(run)
    with FakeServer(lambda chat: "") as server:
        for _ in range(2):  # the second command reads what the first one recorded
            assert invoke(APPS[app], "run", "--out", run, "--base-url", server.url)["results"]
    assert server.requests == []
    assert finished_work(run) == before


def test_a_trained_model_stays_finished(unpack):
    folder = unpack("cpsft")
    before, record = finished_work(folder / "run"), json.loads((folder / "run/model/cpsft.json").read_text())
    assert invoke(cpsft.cli.main, "train", folder / "config.toml")["losses"] == record["losses"]
    assert finished_work(folder / "run") == before
