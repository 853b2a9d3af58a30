"""A server and the student that cannot have the GPU together. The work itself is done on the CPU."""

import contextlib
import json

import pytest

import cpsft
import runkit
from fake_server import Completion, FakeServer
from teachers import role_of, teach
from tiny_models import tiny_model
from vlmcall.local.loading import LoadedModel

RECIPE = """
questions = { per_document = 2 }
train = { max_steps = 1 }
evaluation = { max_tokens = 2, cot_max_tokens = 2 }
"""


@contextlib.contextmanager
def full_gpu():
    def fit(*arguments, when_free=False, real=cpsft.fit, **options):
        return real(*arguments, **options) if when_free else refuse()

    def refuse(*_):
        raise runkit.GpuInUse("the GPU has 8 of 80 GB free; stop what holds it")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpsft, "fit", fit)
        patch.setattr(LoadedModel, "__init__", refuse)
        yield


def test_the_server_and_the_student_take_turns_and_the_command_says_whose_it_is(bench):
    student = tiny_model("qwen3_vl", bench.folder / "student")
    with FakeServer(teach) as bench.server, full_gpu():
        said = bench.build("--student", student, recipe=RECIPE, command="run", exit_code=1).stderr
    assert said.index("Keep the server running") < said.index(f"stop the server at {bench.server.url}")
    assert len(bench.rows("examples")) == 4

    waiting = bench.command("run", "--out", bench.out)
    assert waiting.exit_code == 1
    assert f"start the judge's server at {bench.server.url}" in waiting.stderr
    assert not list(bench.out.glob("evaluation/*/result.json"))

    with FakeServer(teach, port=bench.server.port) as judge, full_gpu():
        results = json.loads(bench.command("run", "--out", bench.out, "--json").stdout)["results"]
    assert [result["scored"] for result in results] == [2] * 4
    assert not any(chat.images for chat in judge.requests)
    # Once it is finished, it needs neither.
    with full_gpu():
        assert json.loads(bench.command("run", "--out", bench.out, "--json").stdout)["results"] == results


def test_a_blank_reply_is_asked_again_only_after_the_judges_turn(bench):
    def blank_once(chat):
        return blanks.pop() if blanks and role_of(chat).endswith("teacher") else mended(chat)

    def mended(chat):
        reply = teach(chat)
        is_teacher = role_of(chat).endswith("teacher")
        return Completion(f"{reply.text} {chat.body['seed']}", reply.reasoning) if is_teacher else reply

    blanks = [Completion("")]
    student = tiny_model("qwen3_vl", bench.folder / "student")
    with FakeServer(blank_once) as bench.server, full_gpu():
        bench.build("--student", student, recipe=RECIPE, command="run", exit_code=1)
    trained_on = bench.rows("examples")
    assert "start the judge's server" in bench.command("run", "--out", bench.out).stderr

    with FakeServer(mended, port=bench.server.port) as server, full_gpu():
        judged = bench.command("run", "--out", bench.out, "--json")
        assert (judged.exit_code, len(json.loads(judged.stdout)["results"])) == (0, 4)
        assert "the next run asks for those replies again" in judged.stderr
        assert bench.rows("examples") == trained_on
        server.requests.clear()
        bench.command("run", "--out", bench.out)
    assert sum(role_of(chat).endswith("teacher") for chat in server.requests) == 1
    assert bench.rows("examples") != trained_on


def test_a_server_that_is_already_stopped_is_not_blamed_for_a_full_gpu(bench):
    with FakeServer(teach) as bench.server:
        bench.build()
    with full_gpu():
        refused = bench.command(
            "run", "--out", bench.out, "--student", tiny_model("qwen3_vl", bench.folder / "s")
        )
    assert refused.stderr.splitlines()[-1] == "Error: the GPU has 8 of 80 GB free; stop what holds it"


def test_a_gpu_that_no_server_of_the_run_explains_is_refused_before_the_build(bench, monkeypatch):
    monkeypatch.setattr(runkit.Turns, "__init__", lambda self, _: setattr(self, "local_servers", []))
    student = tiny_model("qwen3_vl", bench.folder / "student")
    with full_gpu():
        refused = bench.build("--student", student, command="run", exit_code=1)
    assert refused.stderr.splitlines()[-1] == "Error: the GPU has 8 of 80 GB free; stop what holds it"
    assert {role_of(chat) for chat in bench.server.requests} <= {"probe"}
