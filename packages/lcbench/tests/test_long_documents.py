"""Documents that are longer than the model's context, and a judge that comes after the model has gone."""

import re

import pytest

import lcbench
import runkit
import vlmcall
from fake_server import FakeServer, within_context
from teachers import write_pdf

LISTED = {"owned_by": "vllm", "root": "tests/fake", "max_model_len": 1000}


@pytest.fixture
def evaluate(tmp_path):
    """Asks about pages 2 and 29 of 30, which are 49 tokens each at 128 px and 12 at 64."""
    write_pdf(tmp_path / "a.pdf", pages=30)
    rows = [
        {"doc_id": "a.pdf", "question": f"On {n}?", "answer": "Yes", "source_pages": [n]} for n in (2, 29)
    ]
    runkit.write_jsonl(tmp_path / "questions.jsonl", rows)

    async def evaluate(server, work=lcbench.evaluate, **settings):
        model = vlmcall.ModelSpec(base_url=server.url)
        settings = lcbench.Evaluation(
            model=model, data=tmp_path, out=tmp_path / "out", max_side=128, **settings
        )
        async with vlmcall.Models(tmp_path / "replies.sqlite") as models:
            return await work("custom", models, settings)

    return evaluate


def reader(chat):
    return "Yes" if f"Page {re.search(r'On (.*)[?]', chat.text)[1]}:" in chat.text else "No"


async def test_a_document_is_lowered_to_fit_and_the_result_says_so(evaluate, tmp_path):
    with FakeServer(within_context(reader, 1000), card=LISTED) as server:
        result = await evaluate(server)
        assert (result.strict["accuracy"], result.protocol["questions_lowered"]) == (100, 2)
        assert "down to 96 px" in result.notes[-1]
        assert [row.lowered_to for row in lcbench.Result.load(tmp_path / "out").rows] == [96, 96]
        assert {(len(chat.images), chat.sizes[0][1]) for chat in server.requests} == {(30, 128), (30, 96)}
        server.requests.clear()
        assert (await evaluate(server)).to_json() == result.to_json()
        assert server.requests == []


async def test_past_the_lowest_resolution_there_is_no_score_unless_parts_are_asked_for(evaluate):
    with FakeServer(within_context(reader, 200)) as server:
        with pytest.raises(lcbench.Incomplete, match=r"2 of 2 rows .* too long"):
            await evaluate(server)
        result = await evaluate(server, parts=True)
    assert (result.strict["accuracy"], result.protocol["questions_cut"]) == (100, 2)
    assert "the model saw a part" in result.notes[-1]


@pytest.mark.parametrize(("parts", "accuracy"), [(False, 50), (True, 100)])
async def test_over_max_pages_a_part_has_its_true_page_numbers(parts, accuracy, evaluate):
    with FakeServer(reader) as server:
        result = await evaluate(server, max_pages=6, parts=parts)
    assert (result.strict["accuracy"], result.protocol["pages_cut"]) == (accuracy, 48)
    assert len({tuple(chat.images) for chat in server.requests}) == 1


async def test_replies_that_were_collected_are_scored_without_another_call(evaluate, tmp_path):
    with FakeServer(within_context(reader, 1000), card=LISTED) as server:
        await evaluate(
            server, lcbench.collect_replies, judge=vlmcall.ModelSpec(base_url="http://127.0.0.1:1")
        )
        assert not (tmp_path / "out/result.json").exists()
        server.requests.clear()
        assert (await evaluate(server)).strict["accuracy"] == 100
    assert server.requests == []
