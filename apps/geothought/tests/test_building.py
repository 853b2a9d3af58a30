import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

import tracefmt
from fake_server import Completion, Failure, FakeServer
from geometry_teacher import Teacher, write_problems
from geothought import prompts, student
from geothought.cli import main
from geothought.examples import question_type

ALONE = "[questions]\nper_problem = 0"


def targets(result):
    return [row["messages"][-1]["content"][0]["text"] for row in result.rows("examples")]


def test_keeps_correct_traces_and_unanimous_questions(geothought, problems, tmp_path):
    built = geothought("build", problems)
    assert built.report["statistics"]["origins"] == {"given": 3, "generated": 12}
    assert [(row["answer"], row["verdict"]) for row in built.rows("traces") if not row["accepted"]] == [
        ("999", "different")
    ]
    assert {row["question"][-9:] for row in built.rows("votes") if row["accepted"]} == {"[agree 8]"}
    assert targets(built)[0] == "<think>It is 0.</think>\n<answer>0</answer>"
    assert not tracefmt.validate_file(tmp_path / "run/data/examples.jsonl").problems


def test_a_finished_build_calls_nothing_and_a_new_setting_only_what_it_needs(geothought, problems, server):
    early, calls = geothought("build", problems), server.count
    examples = early.rows("examples")
    geothought("build")
    assert server.count == calls
    full = geothought("build", recipe="[voting]\nearly_stop = false")
    assert server.count - calls == early.report["statistics"]["voting"]["calls_saved"] > 0
    assert full.rows("examples") == examples
    assert full.report["statistics"]["voting"]["agreement"] == {"8": 12, "7": 4, "2": 4}


def test_every_sample_is_an_independent_request(geothought, problems, server):
    geothought("build", problems)
    bodies = [chat.body for chat in server.requests if "angle 0 again, way 0" in chat.text]
    assert len({body["seed"] for body in bodies}) == len(bodies) == 8
    assert all(body.get("n", 1) == 1 and body["temperature"] > 0 and body["top_k"] == 0 for body in bodies)


def test_a_server_that_ignores_sampling_wins_no_vote(geothought, problems, server):
    teacher = Teacher()
    server.respond = lambda chat: (
        "<think>So.</think><answer>1</answer>" if "[agree" in chat.text else teacher(chat)
    )
    built = geothought("build", problems)
    assert built.report["statistics"]["origins"] == {"given": 3}
    assert "20 samples repeated another" in built.stderr
    assert "The vote kept no question" in built.stderr


def test_stops_when_nothing_is_kept(geothought, problems, server, tmp_path):
    server.respond = lambda chat: Completion("<think>So</think><answer>0</answer>", finish="length")
    assert "4 cut off" in geothought("build", problems, recipe=ALONE, fails=True).stderr
    assert not (tmp_path / "run/data/examples.jsonl").exists()


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (Completion("<answer>1°</answer>", reasoning="Alternate angles."), "equal"),
        (r"Alternate angles.</think>So it is $\boxed{1^\circ}$.", "equal"),
        ("<answer>1</answer>", "no thinking"),
        (r"<think>It is \boxed{1}.</think>", "unreadable"),
    ],
)
def test_thinking_inline_or_from_the_reasoning_field(geothought, problems, server, reply, verdict):
    server.respond = lambda chat: reply
    row = geothought("trace", problems).rows("traces")[1]
    assert (row["verdict"], row["accepted"]) == (verdict, verdict == "equal")
    assert row["thinking"] == "Alternate angles." or not row["accepted"]


def test_an_outage_is_no_rejection_and_no_lost_vote(geothought, problems, server):
    teacher = Teacher()
    server.respond = lambda chat: Failure(503) if "angle 1 again, way 0" in chat.text else teacher(chat)
    assert "1 unfinished" in geothought("build", problems, recipe="[model]\ntries = 1", fails=True).stderr
    server.respond, calls = teacher, server.count
    assert geothought("build").report["statistics"]["origins"] == {"given": 3, "generated": 12}
    assert server.count - calls == 8


LATEX = r"In $\triangle ABC$, $\angle A \neq \beta$ and $x = \frac{1}{2}\times\rho$. Find ∠B."


@pytest.mark.parametrize(
    "reply",
    [
        json.dumps([{"question": LATEX, "answer": "no question"}]),
        '```json\n[{"question": "' + LATEX + '"}]\n```',
        '<think>["a draft"]</think>{["question": "' + LATEX + '"]}',
        json.dumps({"questions": [LATEX]}),
    ],
)
def test_new_questions_keep_their_latex(geothought, problems, server, reply):
    server.respond = lambda chat: reply
    assert [row["question"] for row in geothought("questions", problems).rows("questions")] == [LATEX] * 4


def test_repeats_and_proofs_are_left_out(geothought, problems, server):
    written = [
        "If AB = 3, find BC.",
        "if AB=3.0 find BC",
        "If AB = 4, find BC.",
        "Prove that AB = BC.",
        "PA touches the circle at A. PB touches it at B. PO meets it at C. Find angle ACB.",
    ]
    server.respond = lambda chat: json.dumps(written)
    report = geothought("questions", problems).report
    assert report["stages"]["questions"] == {
        "kept": 12,
        "dropped": {"duplicate": 4, "a proof or a choice": 4},
    }


def test_a_weak_teachers_pattern(geothought, problems, server):
    server.respond = lambda chat: "The angle is 3."
    built = geothought("build", problems, recipe=ALONE + "\n[traces]\npattern = 'The angle is (\\d+)\\.'")
    assert targets(built) == ["<think>The angle is 3.</think>\n<answer>3</answer>"]


def test_ablation_recipes(geothought, problems):
    assert geothought("build", problems, "--recipe", "unfiltered").report["statistics"]["examples"] == 23
    assert geothought("build", "--recipe", "given-only").report["statistics"]["examples"] == 3
    assert targets(geothought("build", "--recipe", "no-cot"))[:2] == [
        "<answer>0</answer>",
        "<answer>1</answer>",
    ]


def test_dry_run_counts_the_calls_and_makes_none(geothought, problems, server, tmp_path):
    estimate = geothought("build", problems, "--dry-run").report
    assert (server.count, (tmp_path / "run").exists()) == (0, False)
    spent = geothought("build", problems, recipe="[voting]\nearly_stop = false").report["spending"]
    assert (
        [estimate[role]["calls"] for role in spent] == [each["calls"] for each in spent.values()] == [164, 4]
    )


def test_files_of_format_1_still_open(geothought, problems, server, tmp_path):
    shutil.copytree(Path(__file__).parent / "format-1", tmp_path / "run/data")
    assert targets(geothought("build", problems)) == [
        "<think>Half of 80 is 40.</think>\n<answer>40</answer>",
        "<think>Twice 3 is 6.</think>\n<answer>6</answer>",
    ]
    assert server.count == 0


def test_question_types_follow_what_is_asked():
    assert question_type("In triangle ABC, angle A = 30°, then the length of BC is ()") == "length"
    assert question_type("The area of triangle ABC is 6. Find ∠B.") == "angle"
    assert question_type("Find the ratio of the areas.") == "similarity"


def test_a_system_prompt_that_changes_redoes_the_examples(geothought, problems, monkeypatch):
    geothought("build", problems, "--recipe", "no-cot")
    monkeypatch.setattr(prompts, "SOLVE_DIRECTLY", "Just answer.")
    rows = geothought("build").rows("examples")
    assert {row["messages"][0]["content"][0]["text"] for row in rows} == {"Just answer."}


def test_training_needs_no_server_and_takes_the_users_file(problems, tmp_path, monkeypatch):
    def command(*arguments):
        return CliRunner().invoke(main, [*map(str, arguments), "--out", str(tmp_path / "run")])

    def train(config):
        trained.append(config.data.read_text().splitlines())
        (config.out / "model").mkdir(parents=True, exist_ok=True)

    trained = []
    monkeypatch.setattr(student, "check", lambda *_: None)
    monkeypatch.setattr(student, "cpsft", SimpleNamespace(train=train, TrainConfig=SimpleNamespace))
    with FakeServer(Teacher()) as server:
        assert command("build", problems, "--base-url", server.url).exit_code == 0
    assert command("train", "--student", problems.parent).exit_code == 0
    (tmp_path / "run/data/train.jsonl").write_text(trained[0][0])
    assert command("train").exit_code == 0
    assert trained[1] == trained[0][:1] != trained[0]
    assert "no server answers" in command("train", write_problems(tmp_path / "more", 5)).stderr
