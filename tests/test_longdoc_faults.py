"""A build under failing requests, kills, a full disk and a second run, held to a clean build."""

import asyncio
import json
import random
import shutil
import subprocess
from collections import Counter

import pytest

from fake_server import Failure, FakeServer
from processes import command, started, wait_until
from teachers import role_of, teach, write_pdf

IN_FLIGHT = 6
RECIPE = f"""
[model]
concurrency = {IN_FLIGHT}
backoff_seconds = 0.01
timeout_seconds = 1
[pages]
max_side = 200
"""
FAULTS = [Failure(429), Failure(500), Failure(0), Failure(200, raw=b'{"choices": [{"mess'), "stall"]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for number in range(8):
        write_pdf(folder / "pdfs" / f"{number}.pdf", pages=3 + number)
    (folder / "recipe.toml").write_text(RECIPE)
    return folder


def build(corpus, server, out):
    options = ["--out", out, "--base-url", server.url, "--recipe", corpus / "recipe.toml"]
    return [command("longdoc"), "build", corpus / "pdfs", *options]


@pytest.fixture(scope="module")
def clean(corpus):
    with FakeServer(teach) as server:
        subprocess.run(build(corpus, server, corpus / "clean"), check=True)
    return (corpus / "clean/data/examples.jsonl").read_bytes(), server.count


def test_failing_requests_and_five_kills_change_no_byte(corpus, clean, tmp_path):
    examples, calls = clean
    luck, answered = random.Random(0), Counter()

    async def respond(chat):
        if luck.random() < 0.1:
            if (fault := luck.choice(FAULTS)) != "stall":
                return fault
            await asyncio.sleep(60)
        if role_of(chat) != "probe":
            answered[json.dumps(chat.body)] += 1
        return teach(chat)

    with FakeServer(respond) as server:
        for moment in sorted(random.Random(1).sample(range(1, calls - 50), 5)):
            with started(build(corpus, server, tmp_path), tmp_path / "log") as process:
                assert wait_until(lambda: len(answered) >= moment, process)  # noqa: B023
        subprocess.run(build(corpus, server, tmp_path), check=True)
    assert (tmp_path / "data/examples.jsonl").read_bytes() == examples
    assert answered.total() - len(answered) <= 5 * IN_FLIGHT
    assert not list((tmp_path / "data").glob("**/.*.jsonl.*.partial"))


def test_a_second_run_in_the_folder_is_refused_and_harms_nothing(corpus, clean, tmp_path):
    async def respond(chat):
        while second is None and role_of(chat) != "probe":
            await asyncio.sleep(0.05)
        return teach(chat)

    second = None
    patient = ["--recipe", tmp_path / "patient.toml"]
    (tmp_path / "patient.toml").write_text(RECIPE.replace("timeout_seconds = 1", ""))
    with (
        FakeServer(respond) as server,
        started([*build(corpus, server, tmp_path), *patient], tmp_path / "log") as first,
    ):
        assert wait_until(lambda: server.count, first)
        second = subprocess.run(build(corpus, server, tmp_path), capture_output=True, text=True)
        assert first.wait(120) == 0
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert "another run is using" in second.stderr
    assert (tmp_path / "data/examples.jsonl").read_bytes() == clean[0]


@pytest.mark.parametrize("kilobytes", [100, 700, 4500])
def test_a_full_disk_is_named_and_the_run_resumes(kilobytes, corpus, clean, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("a small private disk needs a mount namespace")
    script = f"""
        mount -t tmpfs -o size={kilobytes}k tmpfs disk || exit 99
        "$@" 2> errors; echo $? > status
        mount -o remount,size=100m disk && "$@" && cp disk/run/data/examples.jsonl .
    """
    (tmp_path / "disk").mkdir()
    with FakeServer(teach) as server:
        subprocess.run(
            [*private, "sh", "-c", script, "sh", *build(corpus, server, "disk/run")], cwd=tmp_path, check=True
        )
    errors = (tmp_path / "errors").read_text()
    assert (tmp_path / "status").read_text() == "1\n"
    assert "free some" in errors.splitlines()[-1]
    assert "Traceback" not in errors
    assert (tmp_path / "examples.jsonl").read_bytes() == clean[0]
