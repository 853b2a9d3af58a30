"""After a server's faults are mended, the next run gives a clean run's bytes, for the bad calls alone."""

import asyncio
import json
import subprocess
import sys
from collections import Counter

import pytest
from click.testing import CliRunner

import geothought.cli
import lcbench.cli
import longdoc.cli
import runkit
from fake_server import Completion, Failure, FakeServer, within_context
from geometry_teacher import write_problems
from teachers import role_of, teach, write_pdf

MODEL = "[model]\ntries = 1\n"
OUTPUTS = {
    "longdoc": "data/examples.jsonl",
    "geothought": "data/examples.jsonl",
    "lcbench": "predictions.jsonl",
}


def solve(chat):
    if "new problems" in chat.text:
        return json.dumps([{"question": f"How long is side {chat.body['seed']}, {n}?"} for n in range(2)])
    said = chat.text.partition("[say ")[2].partition("]")[0] or "1"
    return Completion(f"<answer>{said}</answer>", reasoning=f"Draw {chat.body['seed']}.")


def healthy(app, chat):
    reply = teach(chat) if app == "longdoc" else solve(chat)
    return Completion(reply) if isinstance(reply, str) else reply


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Runs an app's build, or lcbench, into a folder."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write_pdf(tmp_path / "pdfs/a.pdf", pages=6)
    problems = write_problems(tmp_path / "problems", 24)
    commands = {
        "longdoc": (longdoc.cli.main, ["build", tmp_path / "pdfs"], "[pages]\nmax_side = 256\n"),
        "geothought": (geothought.cli.main, ["build", problems], "[voting]\nsamples = 2\n"),
        "lcbench": (lcbench.cli.main, ["run", "geoqa", "--data", problems], ""),
    }

    def run(app, server, *options, out="run", recipe=""):
        main, arguments, settings = commands[app]
        (tmp_path / "recipe.toml").write_text(recipe + MODEL + settings)
        arguments = [*arguments, "--out", tmp_path / out, "--recipe", tmp_path / "recipe.toml", *options]
        server.requests.clear()
        result = CliRunner().invoke(
            main, [*map(str, arguments), "--base-url", server.url], catch_exceptions=False
        )
        output = tmp_path / out / OUTPUTS[app]
        result.written = output.exists() and output.read_bytes()
        result.calls = Counter(chat.body["seed"] for chat in server.requests if role_of(chat) != "probe")
        return result

    return run


def as_first_release(folder):
    """Its records said nothing of setbacks."""
    for path in (folder / ".stages").glob("*.json"):
        if "state" in (record := runkit.read_json(path)):
            runkit.write_json(
                path, {name: record[name] for name in ("inputs", "output", "state")} | {"format": 1}
            )


# Each turns a healthy reply into what a server may send for it. The first four lose nothing.
DIALECTS = [
    lambda good: Completion(good.text, good.reasoning, finish="eos"),
    lambda good: Completion([{"type": "text", "text": good.text}], good.reasoning),
    lambda good: Completion(f"<|begin_of_box|>{good.text}<|end_of_box|>", good.reasoning),
    lambda good: Completion(f"[THINK]{good.reasoning or ''}[/THINK]{good.text}"),
]
FAULTS = {
    "empty": lambda good: Completion(""),
    "only reasoning": lambda good: Completion(None, reasoning=good.text),
    "cut by the context": lambda good: Completion(good.text[:9], good.reasoning, finish="length"),
    "filtered": lambda good: Completion(good.text[:9], finish="content_filter"),
    "too long": lambda good: Failure(400, "This model's maximum context length is 32768 tokens."),
    "over the limit": lambda good: Completion(good.text, output_tokens=99_999),
    "broken off": lambda good: Completion(good.text[:9], finish="network_error"),
    "overloaded": lambda good: Failure(503),
}


@pytest.mark.parametrize("faults", [[*FAULTS], [*FAULTS][:5]], ids=["all", "no retry"])
@pytest.mark.parametrize("app", OUTPUTS)
def test_the_run_after_a_spell_of_faults_is_clean_and_repeats_no_good_call(app, faults, command):
    good, bad = set(), {}

    def faulty(chat):
        reply, seed = healthy(app, chat), chat.body["seed"]
        if role_of(chat) == "probe":
            return reply
        if "response_format" in chat.body and "chat_template_kwargs" in chat.body:
            return Failure(422, "Extra inputs are not permitted: chat_template_kwargs")
        if chat.limit > 8192 and seed % 2:
            return Failure(400, "The valid range of max_tokens is [1, 8192]")
        if seed in bad or (seed not in good and (len(good) + len(bad)) % 3 == 2):
            return FAULTS[bad.setdefault(seed, faults[len(bad) % len(faults)])](reply)
        good.add(seed)
        # lcbench keeps each reply as it came.
        return DIALECTS[seed % (2 if app == "lcbench" else 4)](reply)

    with FakeServer(lambda chat: healthy(app, chat)) as server:
        clean = command(app, server, out="clean", recipe="" if app == "lcbench" else "max_drop_share = 1\n")
        server.respond = faulty
        spoilt = command(app, server, recipe="" if app == "lcbench" else "max_drop_share = 1\n")
        server.respond = lambda chat: healthy(app, chat)
        mended, again = command(app, server), command(app, server)
    assert set(bad.values()) == set(faults)
    assert spoilt.written != clean.written
    assert (clean.exit_code, mended.exit_code) == (0, 0)
    assert mended.written == clean.written
    assert set(mended.calls.values()) == {1}
    assert not good & mended.calls.keys()
    assert (again.calls, server.requests) == ({}, [])


@pytest.mark.parametrize("fault", ["empty", "only reasoning", "cut by the context", "too long"])
@pytest.mark.parametrize("app", ["longdoc", "geothought"])
def test_a_finished_build_of_the_first_release_is_mended(app, fault, command, tmp_path):
    def faulty(chat):
        is_hit = (
            "What is item" in chat.text and not chat.images if app == "longdoc" else "angle 1" in chat.text
        )
        return FAULTS[fault](healthy(app, chat)) if is_hit else healthy(app, chat)

    with FakeServer(lambda chat: healthy(app, chat)) as server:
        clean = command(app, server, out="clean")
        server.respond = faulty
        spoilt = command(app, server)
        as_first_release(tmp_path / "run")
        server.respond = lambda chat: healthy(app, chat)
        mended = command(app, server)
    assert (spoilt.exit_code, spoilt.written == clean.written) == (0, False)
    assert mended.written == clean.written
    assert mended.calls.total() < clean.calls.total() / 2


def test_a_weak_models_unusable_text_is_paid_for_once(command, tmp_path):
    def weak(chat):
        looping = Completion("and so " * 50, finish="length", output_tokens=chat.limit)
        return looping if role_of(chat) == "text_teacher" else teach(chat)

    with FakeServer(weak) as server:
        assert command("longdoc", server).exit_code == 0
        made = (tmp_path / "run/data/answers.jsonl").stat().st_mtime_ns
        command("longdoc", server)
    assert runkit.tally(tmp_path / "run/data/answers.jsonl").dropped == {"no usable reply": 4}
    assert (server.requests, (tmp_path / "run/data/answers.jsonl").stat().st_mtime_ns) == ([], made)


def with_context(server, tokens, is_listed=True):
    """A page of 256 px is 197 tokens."""
    server.respond = within_context(teach, tokens)
    server.card |= {"max_model_len": tokens} if is_listed else {}
    return server


@pytest.mark.parametrize("is_listed", [True, False])
def test_answers_from_lowered_pages_are_announced_and_redone_when_the_context_grows(is_listed, command):
    with FakeServer(teach) as server:
        clean = command("longdoc", server, out="clean")
        small = command("longdoc", with_context(server, 900, is_listed))
        assert "cannot hold 24 pages of 256 px" in small.stderr
        assert small.written != clean.written
        assert command("longdoc", server).written == small.written
        assert bool(server.requests) != is_listed
        large = command("longdoc", with_context(server, 9000, is_listed))
    assert large.written == clean.written
    assert {role_of(chat) for chat in server.requests} == {"visual_teacher"} | (
        {"probe"} if is_listed else set()
    )


def test_a_build_that_only_asks_again_does_not_probe_again(command):
    def filters(chat):
        if role_of(chat) == "text_teacher" and not filtered:
            filtered.add(chat.body["seed"])
        return Completion("", finish="content_filter") if chat.body["seed"] in filtered else teach(chat)

    filtered = set()
    with FakeServer(filters) as server:
        command("longdoc", server)
        command("longdoc", server)
        assert [role_of(chat) for chat in server.requests] == ["text_teacher"]
        server.card |= {"max_model_len": 99_000}
        command("longdoc", server)
        assert "probe" in map(role_of, server.requests)


def test_a_context_that_cannot_hold_the_writers_pages_is_refused_unpaid(command):
    with FakeServer(teach) as server:
        result = command("longdoc", with_context(server, 500))
    assert (result.exit_code, result.calls) == (1, {})
    assert "the writer, cannot hold 3 pages of 256 px" in result.stderr


@pytest.mark.parametrize(("setting", "thinks"), [("", False), ("[roles.extractor]\nthinking = true\n", True)])
def test_pages_are_scored_without_thinking_unless_it_is_asked_for(setting, thinks, command):
    with FakeServer(teach) as server:
        command("longdoc", server, recipe=setting)
    sent = {
        (role_of(c), c.body.get("chat_template_kwargs", {}).get("enable_thinking")) for c in server.requests
    }
    assert {pair for pair in sent if pair[0] != "probe" and pair[1] is not None} == {("extractor", thinks)}


def test_an_empty_reply_scores_only_once_it_proves_to_be_the_models_own(command):
    with FakeServer(lambda chat: "" if "angle 3." in chat.text else solve(chat)) as server:
        first, second = command("lcbench", server, "--json"), command("lcbench", server, "--json")
    assert (first.exit_code, json.loads(first.stdout)["scored"]) == (1, 23)
    assert (second.exit_code, second.calls.total()) == (0, 1)
    assert "1 replies are empty" in json.loads(second.stdout)["notes"][-1]


@pytest.mark.parametrize(
    ("greeting", "scored", "accuracy"),
    [
        ("They greet me.</think>Hi.", 24, 0),
        (Completion("Hi.", reasoning="They greet me."), 24, 0),
        ("Hi.", 24, 100),
        (Completion("So", finish="length"), 0, None),
    ],
)
def test_thinking_that_a_template_opened_is_no_answer_when_every_reply_is_cut(
    greeting, scored, accuracy, command
):
    def respond(chat):
        said = chat.text.partition("[say ")[2].partition("]")[0]
        return (
            Completion(f"The answer is {said}", finish="length", output_tokens=chat.limit)
            if said
            else greeting
        )

    with FakeServer(respond) as server:
        result = json.loads(command("lcbench", server, "--json").stdout)
    assert (result["scored"], result["official"].get("accuracy")) == (scored, accuracy)


@pytest.mark.parametrize("app", OUTPUTS)
def test_a_run_notices_new_weights_behind_the_same_name(app, command):
    def tuned(chat):
        return Completion("Ahoy.") if chat.text == "Hello" else healthy(app, chat)

    with FakeServer(lambda chat: healthy(app, chat), card={"owned_by": "vllm", "root": "/model"}) as server:
        first, same = command(app, server), command(app, server)
        server.respond = tuned
        changed = command(app, server)
    assert same.calls.total() < 20 < first.calls.total()
    assert changed.calls.keys() == first.calls.keys()


def test_ask_and_solve_always_ask(command, tmp_path):
    asks = [(longdoc.cli.main, "ask", "pdfs/a.pdf"), (geothought.cli.main, "solve", "problems/0.png")]
    with FakeServer(None) as server:
        for main, name, path in asks:
            for answer in ("41", "42"):
                server.respond = lambda _, answer=answer: f"<answer>{answer}</answer>"
                result = CliRunner().invoke(
                    main, [name, str(tmp_path / path), "Why?", "--base-url", server.url]
                )
                assert answer in result.stdout


def keys_at(server):
    return {chat.headers.get("Authorization") for chat in server.requests}


@pytest.mark.parametrize("app", OUTPUTS)
def test_a_key_is_named_on_the_command_line_and_stays_with_its_server(app, command, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("OWN_KEY", "own")
    with FakeServer(lambda chat: healthy(app, chat)) as first, FakeServer(first.respond, model="b") as second:
        command(app, first, "--api-key-env", "OWN_KEY")
        command(app, second)
    assert (keys_at(first), keys_at(second)) == ({"Bearer own"}, {None})


def test_a_judge_gets_the_key_of_its_own_server(command, tmp_path, monkeypatch):
    def respond(chat):
        return "Red." if chat.images else '{"equivalent": true, "abstained": false}'

    def run(out, *options):
        arguments = ["run", "custom", "--data", tmp_path / "pdfs", "--out", tmp_path / out, "--max-side", 64]
        arguments += [
            "--recipe",
            tmp_path / "keyed.toml",
            "--base-url",
            model.url,
            "--judge",
            "fake",
            *options,
        ]
        assert CliRunner().invoke(lcbench.cli.main, [*map(str, arguments)]).exit_code == 0

    for name in ("OPENAI_API_KEY", "MODEL_KEY", "JUDGE_KEY"):
        monkeypatch.setenv(name, name.lower())
    (tmp_path / "keyed.toml").write_text('[model]\napi_key_env = "MODEL_KEY"')
    runkit.write_jsonl(
        tmp_path / "pdfs/questions.jsonl", [{"doc_id": "a.pdf", "question": "?", "answer": "red"}]
    )
    with FakeServer(respond) as model, FakeServer(respond) as judge:
        run("together")
        assert (model.count, keys_at(model)) == (2, {"Bearer model_key"})
        run("apart", "--judge-base-url", judge.url, "--judge-api-key-env", "JUDGE_KEY")
    assert (keys_at(model), keys_at(judge)) == ({"Bearer model_key"}, {"Bearer judge_key"})


@pytest.mark.slow
def test_128_questions_on_a_long_pdf_stay_under_a_gigabyte(shared_data, tmp_path):
    pdf = shared_data / "mmlongbench-doc/documents/3M_2018_10K.pdf"
    rows = ({"doc_id": pdf.name, "path": str(pdf), "question": f"{n}?", "answer": "7"} for n in range(128))
    runkit.write_jsonl(tmp_path / "questions.jsonl", rows)
    # A child's peak memory starts from its parent's, so the command reads its own from the kernel.
    script = """
import lcbench.cli, pathlib
lcbench.cli.main(standalone_mode=False)
print(pathlib.Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
"""
    with FakeServer(lambda _: asyncio.sleep(8, "7"), record=False) as server:
        arguments = [
            "--data",
            tmp_path / "questions.jsonl",
            "--out",
            tmp_path / "out",
            "--base-url",
            server.url,
        ]
        output = subprocess.check_output([sys.executable, "-c", script, "run", "custom", *arguments])
    megabytes = int(output.split()[-1]) * 1024 / 1e6
    print(f"{megabytes:.0f} MB at the peak, with {server.peak_in_flight} requests under way")
    # Three more calls measure what an image costs, as this server counts none.
    assert (server.count, megabytes < 1000) == (128 + 3, True)
