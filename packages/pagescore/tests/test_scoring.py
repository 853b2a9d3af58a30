import io
import json
import re

import llguidance
import PIL.Image
import pytest
from hypothesis import given
from hypothesis import strategies as st

import runkit
import vlmcall
from fake_server import Completion, Failure, FakeServer
from pagescore import Question, Savings, Scoring, page_request, prompts, rank, score_pages
from tracefmt import Evidence

SCORES = {1: 0, 2: 9.5, 3: 2, 4: 7, 5: 0.5}


def picture(number):
    file = io.BytesIO()
    PIL.Image.new("RGB", (32 + number, 32)).save(file, "JPEG")
    return vlmcall.Image(file.getvalue())


IMAGES = [picture(number) for number in SCORES]


def page_of(chat):
    (image,) = chat.images
    return PIL.Image.open(io.BytesIO(image)).width - 32


def question_of(chat):
    return re.search("Question: (.*)", chat.text)[1]


def extract(chat):
    reply = {"evidence": f"{question_of(chat)} on {page_of(chat)}", "relevance_score": SCORES[page_of(chat)]}
    return json.dumps(
        {key: reply[key] for key in chat.body["response_format"]["json_schema"]["schema"]["required"]}
    )


@pytest.fixture
def score(tmp_path):
    async def run(server, questions, savings=None, texts=(), **settings):
        spec = vlmcall.ModelSpec(base_url=server.url, concurrency=1, tries=1, backoff_seconds=0)
        async with vlmcall.Models(tmp_path / "replies.sqlite") as models:
            client = await models.client(spec)
            return await score_pages(
                client, IMAGES, questions, Scoring(**settings), savings=savings, texts=texts
            )

    return run


async def test_a_pages_questions_go_together_and_share_all_but_their_end(score):
    with FakeServer(extract) as server:
        first, second = await score(server, [Question("A", (3,)), Question("B")])
    assert [(page_of(chat), question_of(chat)) for chat in server.requests] == [
        (n, q) for n in SCORES for q in "AB"
    ]
    assert {tuple(part["type"] for part in chat.parts) for chat in server.requests} == {("image_url", "text")}
    assert len({chat.text.partition("Question: ")[0] for chat in server.requests}) == 1
    assert second == [Evidence(page=n, score=score, evidence=f"B on {n}") for n, score in SCORES.items()]
    assert [item.page for item in rank(first, Scoring())] == [2, 4, 3]


@pytest.mark.parametrize(("hint", "expected"), [(True, [0, 9.5, 6, 7, 0.5]), (False, [0, 9.5, 2, 7, 0.5])])
async def test_source_pages_are_named_and_raised_to_six(score, hint, expected):
    with FakeServer(extract) as server:
        (result,) = await score(server, [Question("A", (2, 3))], source_hint=hint)
    assert [item.score for item in result] == expected
    assert [page_of(chat) for chat in server.requests if "from 6 to 10" in chat.text] == [2, 3] * hint


async def test_the_score_is_the_written_one_under_a_schema_that_servers_know(score):
    with FakeServer(extract) as server:
        await score(server, [Question("A")])
    body = server.requests[0].body
    assert not {"guided_json", "logprobs", "top_logprobs"} & body.keys()
    assert list(body["response_format"]["json_schema"]["schema"]["properties"]) == [
        "evidence",
        "relevance_score",
    ]


@pytest.mark.parametrize(
    ("evidence", "written", "accepted"),
    [
        *(("x" * 20, written, True) for written in ("0", "0.3", "8.5", "10")),
        *(("x", written, False) for written in ("11", "-1", "8.55", "1e1")),
        ("x" * 21, "5", False),
        ("", "5", False),
    ],
)
def test_a_real_grammar_engine_bounds_the_reply(evidence, written, accepted):
    scoring = Scoring(max_evidence_characters=20, stop_at_limit=True)
    schema = page_request(IMAGES[0], 1, Question("A"), scoring).schema
    grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema))
    matcher = llguidance.LLMatcher(llguidance.LLTokenizer("byte"), grammar, log_level=0)
    reply = f'{{"evidence":"{evidence}","relevance_score":{written}}}'
    assert (matcher.consume_tokens(list(reply.encode())) and matcher.is_accepting()) == accepted


@pytest.mark.parametrize(
    "bad", ["Relevance: high", Completion('{"evidence": "a", "relevance_score": 1}', finish="length")]
)
async def test_an_unusable_page_drops_only_its_question_after_its_attempts(score, bad):
    def respond(chat):
        return bad if (page_of(chat), question_of(chat)) == (1, "A") else extract(chat)

    with FakeServer(respond) as server:
        dropped, scored = await score(server, [Question("A"), Question("B")])
    assert isinstance(dropped, runkit.Dropped)
    assert dropped.detail.startswith("page 1: ")
    assert len(scored) == 5
    asked = [page_of(chat) for chat in server.requests if question_of(chat) == "A"]
    assert asked.count(1) == 3
    assert 5 not in asked


async def test_an_outage_leaves_the_question_unfinished_and_only_that_page_is_asked_again(score):
    with FakeServer(lambda chat: Failure(500) if page_of(chat) == 3 else extract(chat)) as server:
        (result,) = await score(server, [Question("A")])
        assert isinstance(result, runkit.Unfinished)
        server.respond, server.requests = extract, []
        (result,) = await score(server, [Question("A")], top_k=2, threshold=3)
    assert [item.score for item in result] == list(SCORES.values())
    assert list(map(page_of, server.requests)) == [3]


async def test_scores_first_gives_the_same_ranking_and_counts_what_it_spared(score):
    savings, questions = Savings(), [Question("A", (1,)), Question("B")]
    with FakeServer(extract) as server:
        whole = await score(server, questions, top_k=3)
        server.requests = []
        lean = await score(server, questions, savings, top_k=3, scores_first=True)
    for full, short in zip(whole, lean, strict=True):
        assert rank(short, Scoring(top_k=3)) == rank(full, Scoring(top_k=3))
    assert [page_of(chat) for chat in server.requests if '"evidence"' in chat.text] == [1, 2, 2, 3, 4, 4]
    # The server counts four words in each reply with evidence.
    assert (savings.pages_spared, savings.evidence_calls, savings.output_tokens_saved) == (4, 6, 16)


async def test_quotes_come_from_the_page_or_the_reply_is_unusable(score):
    texts = ["A on 1", "A on 2", "", "A on\n4", "A on 5"]
    with FakeServer(extract) as server:
        quoted, invented = await score(server, [Question("A"), Question("B")], texts=texts, quotes=True)
        with pytest.raises(ValueError, match="each page's text"):
            await score(server, [Question("A")], quotes=True)
    assert [item.evidence for item in quoted] == [f"A on {page}" for page in SCORES]
    assert "none of the page's passages" in str(invented)
    schemas = {
        page_of(chat): chat.body["response_format"]["json_schema"]["schema"] for chat in server.requests
    }
    assert [schemas[page]["properties"]["evidence"].get("enum") for page in (3, 4)] == [None, ["A on 4"]]


def test_quote_choices_offers_the_passages_closest_to_the_question():
    text = "It rained all day. The harbour is old. Ships are slow. The harbour has berths."
    scoring = Scoring(quotes=True, quote_choices=3, max_evidence_characters=25)
    request = page_request(IMAGES[0], 1, Question("How many berths has the harbour?"), scoring, text=text)
    offered = request.schema["properties"]["evidence"]["enum"]
    assert offered == ["The harbour has berths.", "The harbour is old.", "It rained all day."]


def test_the_small_model_in_this_process_gets_a_short_prompt_and_whole_scores():
    scoring = Scoring.for_model(vlmcall.SMALL_MODEL, in_process=True, prompt="{x} {question}", top_k=None)
    request = page_request(IMAGES[0], 1, Question("Why?", (1,)), scoring)
    assert request.messages[0].parts[1].startswith("{x} Why?\nThe question was written from this page")
    assert request.schema["properties"]["relevance_score"]["enum"] == list(range(11))
    assert (scoring.quotes, Scoring.for_model(vlmcall.SMALL_MODEL).quotes) == (True, False)
    assert Scoring.for_model("other", in_process=True) == Scoring()
    with pytest.raises(runkit.UserError, match="must hold"):
        Scoring.for_model("other", prompt="Score it.")


def test_a_reworded_prompt_changes_scores(monkeypatch):
    before = Scoring().affects_scores()
    monkeypatch.setattr(prompts, "OPENING", "Other words.")
    assert Scoring().affects_scores() != before


def test_top_k_changes_scores_only_when_scores_come_first():
    assert Scoring(top_k=3).affects_scores() == Scoring().affects_scores()
    assert Scoring(top_k=3, scores_first=True).affects_scores() != Scoring(scores_first=True).affects_scores()


@given(st.lists(st.sampled_from([0, 0.9, 1, 5, 10]), max_size=60), st.randoms())
def test_ranking_keeps_the_best_24_at_or_over_one_with_ties_by_page(scores, random):
    evidence = [Evidence(page=page, score=score, evidence="") for page, score in enumerate(scores, 1)]
    expected = [item for score in (10, 5, 1) for item in evidence if item.score == score][:24]
    random.shuffle(evidence)
    assert rank(evidence, Scoring()) == expected
