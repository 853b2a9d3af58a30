"""Documents that are longer than `max_pages`, the student or a model's context."""

import json
from pathlib import Path

import pytest

import cpsft
import tracefmt
from fake_server import within_context
from longdoc.parts import fit_examples, within_max_pages
from teachers import role_of, teach, write_pdf
from tiny_models import tiny_model


@pytest.fixture
def long(bench):
    (bench.pdfs / "a.pdf").unlink()
    return write_pdf(bench.pdfs / "long.pdf", pages=40)


@pytest.fixture(scope="module")
def student(tmp_path_factory):
    return str(tiny_model("qwen3_vl", tmp_path_factory.mktemp("student")))


def check_parts(bench, name):
    """Pages have their true numbers, and traces hold the teacher's entries for pages that are shown."""
    answers = {row["id"]: row for row in bench.rows("answers")}
    examples = list(tracefmt.read_examples(bench.out / "data" / f"{name}.jsonl"))
    assert sorted(example.id for example in examples) == sorted(answers)
    for example in examples:
        answer, entries = answers[example.id], dict(tracefmt.parse_trace(example.reply.thinking))
        assert all(path.endswith(f"/{number:04}.jpg") for number, path in example.pages.items())
        assert entries.keys() <= example.pages.keys()
        assert set(answer["source_pages"]) <= example.pages.keys()
        assert (example.question, example.reply.answer) == (answer["question"], answer["teacher_answer"])
        evidence = {item["page"]: item["evidence"] for item in answer["ranked"]}
        assert all(text == evidence.get(page, "irrelevant") for page, text in entries.items())
        assert not example.cot or answer["ranked"][0]["page"] in entries
    return examples


@pytest.mark.parametrize("method", ["v2", "v1", "distillation"])
def test_a_document_over_max_pages_is_built_in_parts(method, bench, long):
    bench.build(recipe=f'method = "{method}"\n[scoring]\ntop_k = 4\n', pages="max_pages = 20")
    examples = check_parts(bench, "examples")
    assert {len(example.images) for example in examples} == {4, 20}
    assert max(len(chat.images) for chat in bench.server.requests) <= 20
    if method == "v2":  # nothing of any trace is lost, and questions share their parts
        assert {len(example.meta["ranked"]) for example in examples if len(example.images) == 20} == {4}
        assert len({tuple(example.images) for example in examples}) <= 3


@pytest.mark.parametrize("pack_tokens", [600, 1100])
@pytest.mark.parametrize("method", ["v2", "v1"])
def test_a_document_that_is_too_long_for_the_student_loses_no_example(
    method, pack_tokens, bench, long, student
):
    bench.build(recipe=f'method = "{method}"\n')
    training = cpsft.Training(pack_tokens=pack_tokens, max_side=128, min_side=96)
    source = bench.out / "data/examples.jsonl"

    def dropped(data):
        return cpsft.plan(cpsft.TrainConfig(model=student, data=data, out=bench.out, train=training)).drops

    assert len(dropped(source)) >= 7
    fitted = fit_examples(source, source.with_name("fitted.jsonl"), cpsft.fit(student, training))
    assert dropped(fitted) == []
    check_parts(bench, "fitted")


def test_documents_that_fit_are_trained_on_as_they_are(bench, student):
    bench.build()
    source = bench.out / "data/examples.jsonl"
    assert fit_examples(source, bench.out / "fitted.jsonl", cpsft.fit(student, cpsft.Training())) == source
    assert not (bench.out / "fitted.jsonl").exists()


def test_a_dry_run_shows_the_fit_and_a_student_that_holds_no_page_is_refused_unpaid(bench, long, student):
    recipe = "[train]\npack_tokens = 1200\nmax_side = 128\nmin_side = 96\n"
    report = json.loads(bench.build("--dry-run", "--json", "--student", student, recipe=recipe).stdout)
    short, long = report["fit"]["documents"]
    assert (report["fit"]["pack_tokens"], short["pages_shown"], long["pages"]) == (1200, 4, 40)
    assert 10 < long["pages_shown"] < 40
    assert "in parts" in bench.build("--dry-run", "--student", student, recipe=recipe, command="run").stdout
    refused = bench.build(
        "--student", student, recipe="[train]\npack_tokens = 20\n", command="run", exit_code=1
    )
    assert "a page and its answer need" in refused.stderr
    assert bench.server.requests == []


@pytest.mark.parametrize(
    ("method", "context", "saw"), [("v2", 700, (88, 24)), ("distillation", 300, (64, 17))]
)
def test_a_teacher_gets_as_much_as_its_context_holds(method, context, saw, bench, long):
    bench.server.respond = within_context(teach, context)
    result = bench.build(recipe=f'method = "{method}"\n', pages="max_pages = 40\n")
    assert len(bench.rows("examples")) == 16
    assert {tuple(row["teacher_saw"].values()) for row in bench.rows("answers") if "teacher_saw" in row} == {
        saw
    }
    assert "smaller or fewer pages" in result.stderr


@pytest.mark.parametrize(
    ("context", "said"), [(40_000, "lowered from 1024 to 512 px"), (9000, "are retrieved")]
)
def test_ask_lowers_the_resolution_and_then_retrieves(context, said, bench, long):
    bench.server.respond = within_context(teach, context)
    result = bench.command("ask", long, "Why?", "--base-url", bench.server.url, "--json")
    answer, last = json.loads(result.stdout), bench.server.requests[-1]
    assert said in result.stderr
    assert role_of(last) == "visual_teacher"
    labels = "".join(f"Page {page}:\n" for page in sorted(answer["pages"]) or range(1, 41))
    assert last.text.endswith(f"<cot>\n{labels}Why?")
    assert bool(answer["evidence"]) == (context == 9000)


def test_ask_retrieves_from_a_document_over_max_pages(bench):
    (bench.folder / "recipe.toml").write_text("[pages]\nmax_pages = 3")
    options = ("--base-url", bench.server.url, "--recipe", bench.folder / "recipe.toml")
    assert "are retrieved" in bench.command("ask", bench.pdfs / "b.pdf", "Why?", *options).stderr
    assert 0 < len(bench.server.requests[-1].images) <= 3


@pytest.mark.parametrize(
    ("thinking", "shown"),
    [
        ("See pages 2, 17 and 39, and p. 8.", {2, 8, 17, 39}),
        ("Pages 1, 3, 5, 7, 9, 11 or 13.", set(range(1, 41))),
    ],
    ids=["its pages fit", "left whole"],
)
def test_a_part_holds_every_page_that_a_thinking_teacher_names(thinking, shown):
    user = tracefmt.document_parts([Path(f"{number}.jpg") for number in range(1, 41)], "Why?")
    example = tracefmt.make_example("e", system="<cot>", user=user, thinking=thinking, answer="So.")
    [part] = within_max_pages([example], 4)
    assert (part.pages.keys(), part.reply.thinking) == (shown, thinking)


def test_training_that_began_on_whole_documents_goes_on_with_them(bench, long, student, monkeypatch):
    recipe = "[train]\npack_tokens = 1500\nmax_side = 128\nmin_side = 96\nmax_steps = 1\n"
    (bench.pdfs / "b.pdf").unlink()
    with monkeypatch.context() as patch:
        patch.setattr("longdoc.parts.fit_examples", lambda source, *_: source)
        bench.build("--student", student, recipe=recipe, command="train")
    trained = (bench.out / "train/model").stat().st_mtime_ns
    record = json.loads((path := bench.out / ".stages/train.json").read_text())
    path.write_text(json.dumps(record | {"state": "started"}))
    bench.build(recipe=recipe, command="train")
    assert (bench.out / "train/model").stat().st_mtime_ns == trained
    fit = cpsft.fit(student, cpsft.Training(pack_tokens=1500, max_side=128, min_side=96))
    assert fit_examples(bench.out / "data/train.jsonl", bench.out / "cut.jsonl", fit).name == "cut.jsonl"
