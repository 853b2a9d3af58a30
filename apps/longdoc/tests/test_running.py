"""A build as users meet it: their files, failures, second runs and mistakes."""

import json
import os
import shutil

import pytest

import tracefmt.prompts
from fake_server import Failure, FakeServer
from longdoc import holdout, prompts, student
from longdoc.arguments import RECIPES, Arguments, choose_recipe
from longdoc.corpus import Corpus
from longdoc.layout import Layout
from longdoc.recipe import Recipe
from made_pdfs import BLACK_SQUARE, page, pdf
from pagescore import Source
from pagescore.pool import Worker, WorkerLost
from runkit import UserError, write_jsonl
from teachers import role_of, teach, write_pdf


def roles(bench):
    return {role_of(chat) for chat in bench.server.requests} - {"probe"}


def test_a_finished_build_calls_nothing_and_renders_nothing(bench):
    bench.build()
    stamps = {path: path.stat().st_mtime_ns for path in (bench.out / "data").rglob("*.*")}
    bench.build()
    assert bench.server.requests == []
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps


def test_changing_top_k_scores_nothing_again(bench):
    bench.build()
    bench.build(recipe="[scoring]\ntop_k = 1")
    assert roles(bench) == {"text_teacher", "visual_teacher"}
    assert {len(row["ranked"]) for row in bench.rows("answers")} == {1}


def test_a_new_document_costs_only_its_own_calls(bench):
    bench.build()
    write_pdf(bench.pdfs / "0-new.pdf", pages=2)
    bench.build()
    assert sum(role_of(chat) != "probe" for chat in bench.server.requests) == 8 + 8 * 2 + 8


def test_stage_by_stage_gives_the_same_examples_and_takes_a_users_file(bench):
    bench.build()
    at_once = bench.rows("examples")
    shutil.rmtree(bench.out)
    bench.build(command="render")
    for command in ("questions", "score", "answer", "build"):
        assert bench.command(command, "--out", bench.out).exit_code == 0
    assert bench.rows("examples") == at_once
    (bench.out / "data/questions.jsonl").write_text(
        '{"doc_id": "b.pdf", "question": "Mine?", "source_pages": [2]}\n'
    )
    assert bench.command("build", "--out", bench.out).exit_code == 0
    assert [row["question"] for row in bench.rows("answers")] == ["Mine?"]


def test_an_outage_is_unfinished_and_a_page_that_never_scores_drops_only_its_question(bench):
    bench.build(command="questions")
    unlucky = bench.rows("questions")[0]

    def failing(failure):
        return lambda chat: failure if unlucky["question"] in chat.text else teach(chat)

    bench.server.respond = failing(Failure(503))
    assert "1 unfinished; run the same command again" in bench.build(exit_code=1).stderr
    assert not (bench.out / "data/examples.jsonl").exists()
    bench.server.respond = failing("Relevance: high")
    bench.build()
    assert all(
        unlucky["question"] in chat.text for chat in bench.server.requests if role_of(chat) == "extractor"
    )
    assert len(bench.rows("examples")) == 15
    assert [(row["item"], row["reason"]) for row in bench.rows("dropped/scores")] == [
        (unlucky["id"], "no usable reply")
    ]


def test_bad_files_copies_and_benchmark_pdfs_are_named_and_stop_nothing(bench):
    (bench.pdfs / "empty.pdf").touch()
    (bench.pdfs / "text.PDF").write_text("no PDF")
    shutil.copy(bench.pdfs / "a.pdf", bench.pdfs / "copy.pdf")
    shutil.copy(bench.pdfs / "b.pdf", bench.folder / "benchmark.pdf")
    result = bench.build("--exclude", bench.folder / "benchmark.pdf")
    assert {row["meta"]["doc_id"] for row in bench.rows("examples")} == {"a.pdf"}
    for line in (
        "b.pdf: excluded",
        "copy.pdf: duplicate",
        "empty.pdf",
        "text.PDF",
    ):
        assert f"Dropped {line}" in result.stderr


def test_the_users_questions_are_used_and_their_answers_are_the_references(bench):
    lines = [
        "Doc ID;Question;Answer;Source pages",
        "A;First?;4;1-2, 5",
        "pdfs/b.PDF;Second?;ten;",
        "b.pdf;Far?;x;9",
    ]
    (bench.folder / "q.csv").write_text("\n".join([*lines, "gone.pdf;Lost?;;"]))
    result = bench.build("--questions", bench.folder / "q.csv")
    got = [(row["doc_id"], row["question"], row["source_pages"]) for row in bench.rows("answers")]
    assert got == [("a.pdf", "First?", [1, 2, 5]), ("b.pdf", "Second?", [])]
    assert "writer" not in roles(bench)
    assert "gone.pdf: not among the PDFs" in result.stderr
    holdout.write_held_out(Recipe(), Layout(bench.out, bench.out))
    [row] = bench.rows("held_out")
    assert (row["answer"], row["answer_from"]) == ({"First?": "4", "Second?": "ten"}[row["question"]], "user")


@pytest.mark.parametrize("documents", [1, 2])
def test_nothing_that_is_held_out_is_trained_on(documents, bench):
    if documents == 1:
        (bench.pdfs / "b.pdf").unlink()
    bench.build()
    layout = Layout(bench.out, bench.out)
    holdout.write_held_out(Recipe(), layout)
    holdout.write_training_examples(layout)
    held_out, trained = bench.rows("held_out"), bench.rows("train")
    assert sorted(row["id"] for row in held_out + trained) == sorted(
        row["id"] for row in bench.rows("examples")
    )
    shared = {row["doc_id"] for row in held_out} & {row["meta"]["doc_id"] for row in trained}
    assert (len(held_out), shared) == ((2, {"a.pdf"}) if documents == 1 else (8, set()))


def test_a_dry_run_counts_the_calls_that_the_build_then_makes(bench):
    estimate = json.loads(bench.build("--dry-run", "--json").stdout)
    assert (bench.server.requests, bench.out.exists()) == ([], False)
    spent = json.loads(bench.build("--json").stdout)["spending"]
    assert {role: each["calls"] for role, each in estimate.items()} == {
        role: each["calls"] for role, each in spent.items()
    }


def test_each_role_can_have_its_own_server(bench):
    with FakeServer(teach, model="texts") as texts:
        bench.build(recipe=f'[roles.text_teacher]\nbase_url = "{texts.url}"')
    assert {role_of(chat) for chat in texts.requests} == {"text_teacher"}
    assert "text_teacher" not in roles(bench)


def test_a_server_that_takes_too_few_images_is_refused_before_any_work(bench):
    bench.server.respond = lambda chat: (
        Failure(400, "At most 3 image(s)") if len(chat.images) > 3 else teach(chat)
    )
    assert "--limit-mm-per-prompt" in bench.build(exit_code=1).stderr
    assert roles(bench) == set()


def test_mistakes_give_one_line_and_call_nothing(bench):
    with FakeServer(teach) as stopped:
        pass
    (bench.folder / "notes.pdf").write_text("no PDF")
    (bench.folder / "typo.toml").write_text("[scoring]\ntopk = 3")
    (bench.folder / "q.csv").write_text("doc_id,question,source_pages\na.pdf,Why?,0")
    live = ("--base-url", bench.server.url)
    for number, (arguments, words) in enumerate(
        [
            ((bench.folder / "missing.pdf", *live), "missing.pdf does not exist"),
            ((bench.folder / "notes.pdf", *live), "notes.pdf: not a PDF"),
            ((bench.pdfs, "--model", "./nothing"), "model './nothing' is not a folder"),
            ((bench.pdfs, "--base-url", stopped.url), "no server answers"),
            ((bench.pdfs, "--recipe", bench.folder / "typo.toml"), "did you mean 'scoring.top_k'"),
            ((bench.pdfs, "--recipe", "paper"), "paper-mistral, paper-qwen3-vl"),
            ((bench.pdfs, "--questions", bench.folder / "q.csv", *live), "line 2: 'source_pages'"),
        ]
    ):
        result = bench.command("build", *arguments, "--out", bench.folder / str(number))
        assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (1, "", 1)
        assert words in result.stderr
    assert roles(bench) == set()


@pytest.mark.parametrize("path", sorted(RECIPES.glob("paper-*.toml")), ids=lambda path: path.stem)
def test_the_papers_recipes_hold_the_papers_numbers(path):
    recipe = choose_recipe(Arguments(recipe=path.stem))
    assert (recipe.pages.max_side, recipe.scoring.top_k, recipe.merge.alpha) == (1400, 24, 0.25)
    assert (recipe.train.learning_rate, recipe.train.lora, recipe.train.share_prefixes) == (5e-6, None, False)
    assert [stage.max_pages for stage in recipe.train.stages] == [104, 336]
    assert [round(sum(source.weight for source in mix.sources)) for mix in recipe.train.mixes] == [100, 100]


def test_the_small_models_crutches_never_reach_a_server():
    assert choose_recipe(Arguments(model="HuggingFaceTB/SmolVLM-256M-Instruct")).grounded
    served = choose_recipe(Arguments(base_url="http://127.0.0.1:1/v1"))
    assert (served.questions, served.scoring, served.pages) == (
        Recipe().questions,
        Recipe().scoring,
        Recipe().pages,
    )


def test_ask_shows_the_document_as_training_did_or_retrieves_and_cites(bench):
    ask = ("ask", bench.pdfs / "b.pdf", "Why?", "--base-url", bench.server.url, "--json")
    assert json.loads(bench.command(*ask).stdout)["answer"].startswith("The visual_teacher says")
    [chat] = bench.server.requests
    assert chat.text.endswith("<cot>\nPage 1:\nPage 2:\nPage 3:\nPage 4:\nWhy?")
    cited = json.loads(bench.command(*ask, "--retrieve").stdout)
    assert cited["pages"] == [item["page"] for item in cited["evidence"]]
    assert bench.server.requests[-1].text == "".join(f"Page {page}:\n" for page in cited["pages"]) + "Why?"


def test_training_needs_no_server_unless_there_is_something_to_build(bench, monkeypatch):
    trained = []
    monkeypatch.setattr(student, "check", lambda *_: None)
    monkeypatch.setattr(student, "train", lambda *_: trained.append(True))
    with FakeServer(teach) as bench.server:
        bench.build()
    assert (bench.command("train", "--out", bench.out).exit_code, trained) == (0, [True])
    write_pdf(bench.pdfs / "new.pdf")
    assert "no server answers" in bench.command("train", "--out", bench.out).stderr
    assert trained == [True]


def test_a_file_that_changes_during_the_run_is_not_mixed_with_its_old_questions(bench):
    def respond(chat):
        if role_of(chat) == "writer":
            bench.server.respond = teach
            write_pdf(bench.pdfs / "a.pdf", pages=7)
        return teach(chat)

    (bench.pdfs / "b.pdf").unlink()
    bench.server.respond = respond
    assert "a.pdf: the file changed during the run" in bench.build(exit_code=1).stderr
    bench.build()
    assert {len(row["images"]) for row in bench.rows("examples")} == {7}


def test_a_file_that_becomes_readable_is_admitted(bench, monkeypatch):
    def digest(source, digest=Source.digest):
        if source.doc_id == "b.pdf":
            raise PermissionError
        return digest(source)

    with monkeypatch.context() as patch:
        patch.setattr(Source, "digest", digest)
        patch.setattr(os, "access", lambda path, _: not str(path).endswith("b.pdf"))
        assert "b.pdf: unreadable file" in bench.build(command="render").stderr
    bench.build(command="render")
    assert len(bench.rows("documents")) == 2


def test_a_page_that_may_be_incomplete_is_recorded(bench):
    (bench.pdfs / "torn.pdf").write_bytes(pdf(page(), page(BLACK_SQUARE + b" /Missing Do")))
    bench.build(command="render")
    assert [list(row.get("warnings", ())) for row in bench.rows("documents")] == [[], [], ["2"]]


def test_questions_about_a_namesake_in_another_folder_are_not_given_to_this_file(bench):
    path = bench.folder / "q.csv"
    path.write_text("File name,question,page\n2024/a.pdf,Why?,2\n./A,How?,\nall/2024/a.pdf,Who?,\n")
    rows = Corpus.find([bench.pdfs], path, []).questions["a.pdf"]
    assert [row["source_pages"] for row in rows] == [[2], [], []]
    path.write_text("doc_id,question\n2023/a.pdf,Why?\n2024/a.pdf,How?\n")
    with pytest.raises(UserError, match=r"line 3: '2023/a.pdf' and '2024/a.pdf' would both be a.pdf"):
        Corpus.find([bench.pdfs], path, [])


def test_mistakes_in_edited_files_are_named(bench):
    bench.build()
    layout = Layout(bench.out, bench.out)
    layout.data("answers").write_text('{"doc_id": "c.pdf", "question": "Why?", "teacher_answer": "So."}')
    with pytest.raises(UserError, match=r"'c.pdf', which is not among the PDFs"):
        holdout.write_held_out(Recipe(), layout)
    layout.data("held_out").write_text('{"question": "Why?"}')
    with pytest.raises(UserError, match="needs a doc_id"):
        holdout.write_training_examples(layout)
    layout.data("sources").write_text('{"doc_id": "c.pdf", "path": "c.pdf"}')
    assert "line 1 has no 'digest'" in bench.build(exit_code=1).stderr


def test_a_built_in_prompt_that_changes_redoes_its_stage(bench, monkeypatch):
    recipe = "[questions]\nunanswerable_share = 0.5\n[scoring]\nsource_floor = 10\n"
    bench.build(recipe=recipe)
    monkeypatch.setattr(tracefmt.prompts, "INSTRUCTION", "Read it.")
    bench.build(recipe=recipe)
    assert {row["messages"][0]["content"][0]["text"][:8] for row in bench.rows("examples")} == {"Read it."}
    monkeypatch.setattr(prompts, "NOT_ANSWERABLE", "No idea.")
    bench.build(recipe=recipe)
    assert {row["teacher_answer"] for row in bench.rows("answers") if row["branch"] == "none"} == {"No idea."}
    monkeypatch.setattr(prompts, "UNANSWERABLE", "Ask what is not there.")
    bench.build(recipe=recipe, command="questions")
    assert [role_of(chat) for chat in bench.server.requests].count("writer") == 8


def test_a_page_is_tried_three_times_before_its_document_is_dropped(bench, monkeypatch):
    (bench.pdfs / "a.pdf").unlink()
    write_pdf(bench.pdfs / "b.pdf", pages=1)
    losses = []

    async def receive(worker, receive=Worker.receive):
        answer = await receive(worker)
        if "bytes" in answer and losses:
            raise WorkerLost(losses.pop())
        return answer

    monkeypatch.setattr(Worker, "receive", receive)
    losses += ["took over 60 s"] * 5
    assert "b.pdf: a page failed: page 1 took over" in bench.build(command="render", exit_code=1).stderr
    assert len(losses) == 2
    bench.build(command="render")
    assert (len(bench.rows("documents")), losses) == (1, [])


def test_pages_that_a_users_file_lacks_or_invents_drop_their_question(bench):
    bench.build()
    layout = Layout(bench.out, bench.out)
    first, *rest = bench.rows("scores")
    write_jsonl(layout.data("scores"), [first | {"pages": [], "type": "unanswerable"}, *rest])
    bench.build()
    assert [row["reason"] for row in bench.rows("dropped/answers")] == ["no scored page"]
    first, *rest = bench.rows("answers")
    write_jsonl(layout.data("answers"), [first | {"ranked": [first["ranked"][0] | {"page": 9}]}, *rest])
    bench.build()
    assert [row["reason"] for row in bench.rows("dropped/examples")] == ["no such page"]


def test_an_answer_cannot_steer_the_terminal(bench):
    bench.server.respond = lambda chat: "Five.\x1b]0;title\x07"
    printed = bench.command("ask", bench.pdfs / "b.pdf", "Why?", "--base-url", bench.server.url).stdout
    assert printed == "Five.\\x1b]0;title\\x07\n"
