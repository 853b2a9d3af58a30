"""Models in this process, of which only one may be in memory at a time."""

import json

import pytest

import vlmcall
import vlmcall.local.engine

TEACHERS = """
[roles.visual_teacher]
name = "seer"
base_url = []
[roles.text_teacher]
name = "reader"
base_url = []
"""


@pytest.fixture
def loads(monkeypatch):
    """What is in memory after each load. The seer refuses every fourth request."""
    loaded, history = [], []

    class Engine:
        concurrency, context_tokens = 4, None

        def __init__(self, spec):
            self.name = self.identity = spec.name
            self.calls = 0

        async def generate(self, request):
            if self.name not in loaded:
                loaded.append(self.name)
                history.append(list(loaded))
            self.calls += 1
            if request.schema:
                return vlmcall.Reply(json.dumps({"evidence": "A fact.", "relevance_score": 9}))
            if self.name == "seer" and self.calls % 4 == 0:
                raise vlmcall.RequestRefused("too long")
            return vlmcall.Reply(f"The {self.name} says so.")

        async def check_images(self, count):
            pass

        async def close(self):
            if self.name in loaded:
                loaded.remove(self.name)

    monkeypatch.setattr(vlmcall.local.engine, "TransformersEngine", Engine)
    return history


def test_two_teachers_are_loaded_once_each_and_answer_the_same_questions(bench, loads):
    bench.build()
    branches = {row["id"]: row["branch"] for row in bench.rows("answers")}
    bench.build(recipe=TEACHERS)
    assert loads == [["seer"], ["reader"]]
    answers, dropped = bench.rows("answers"), bench.rows("dropped/answers")
    assert [(branches[row["item"]], row["reason"]) for row in dropped] == [("visual", "too long")] * 2
    assert len(answers) == 14
    for row in answers:
        teacher = {"visual": "seer", "text": "reader"}[branches[row["id"]]]
        assert (row["branch"], row["teacher_answer"]) == (branches[row["id"]], f"The {teacher} says so.")


def test_ask_frees_the_extractor_before_it_loads_the_teacher(bench, loads):
    (bench.folder / "roles.toml").write_text(TEACHERS.replace("text_teacher", "extractor"))
    bench.command("ask", bench.pdfs / "b.pdf", "Why?", "--retrieve", "--recipe", bench.folder / "roles.toml")
    assert loads == [["reader"], ["seer"]]
