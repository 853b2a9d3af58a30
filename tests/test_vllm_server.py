"""Every kind of request that the apps and benchmarks send, put to real vLLM's render server."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import transformers

import geometry_teacher
import pagescore
from fake_server import FakeServer
from processes import command, serving
from teachers import teach, write_pdf
from vlmcall import SMALL_MODEL, Image, ModelSpec, Request, Sampling, assistant, user
from vlmcall.server.failures import failure_of
from vlmcall.server.replica import Replica
from vlmcall.server.uploads import Upload
from vlmcall.server.wire import Dialect, request_body

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif("VLLM_COMMAND" not in os.environ, reason="run `nox -s vllm`"),
]

CONTEXT, IMAGES = 8192, 4


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    arguments = [os.environ["VLLM_COMMAND"], "launch", "render", SMALL_MODEL, "--max-model-len", CONTEXT]
    arguments += ["--limit-mm-per-prompt", json.dumps({"image": IMAGES})]
    with serving(arguments, tmp_path_factory.mktemp("vllm") / "log") as running:
        yield running


def render(origin, body):
    path = "/v1/completions/render" if "prompt" in body else "/v1/chat/completions/render"
    data = json.dumps(body if "prompt" in body else body | {"mm_payload": "none"}).encode()
    try:
        with urllib.request.urlopen(
            urllib.request.Request(origin + path, data, {"Content-Type": "application/json"})
        ) as reply:
            rendered = json.load(reply)
            return rendered[0] if "prompt" in body else rendered
    except urllib.error.HTTPError as error:
        raise failure_of(origin, error.code, {}, error.read(), "KEY") from error


@pytest.fixture(scope="module")
def sent(tmp_path_factory):
    """One request of each shape."""
    folder = tmp_path_factory.mktemp("requests")
    pdf = write_pdf(folder / "a.pdf", pages=3)
    (folder / "r.toml").write_text(
        "[pages]\nmax_pages = 4\n[questions]\ncheck_multi_page = true\n[scoring]\nscores_first = true"
    )
    (folder / "plain.toml").write_text("[pages]\nmax_pages = 4\n[scoring]\nquotes = true")
    (folder / "q.csv").write_text("doc_id,question,answer\na.pdf,Why?,Because")
    problems = geometry_teacher.write_problems(folder / "problems", 2)
    jobs = [
        (teach, ["longdoc", "build", pdf, "--out", "one", "--recipe", "r.toml"]),
        (teach, ["longdoc", "build", pdf, "--out", "two"]),
        (teach, ["longdoc", "build", pdf, "--out", "three", "--recipe", "plain.toml"]),
        (teach, ["longdoc", "ask", pdf, "Why?"]),
        (
            teach,
            [
                "lcbench",
                "run",
                "custom",
                "--data",
                "q.csv",
                "--out",
                "bench",
                "--cot",
                "--judge",
                SMALL_MODEL,
            ],
        ),
        (geometry_teacher.Teacher(), ["geothought", "build", problems, "--out", "four"]),
        (lambda _: "1</think>2", ["geothought", "solve", "problems/0.png", "Why?", "--continue-from", "So"]),
    ]
    requests = []
    for respond, (name, *arguments) in jobs:
        with FakeServer(
            respond, model=SMALL_MODEL, card={"owned_by": "vllm", "max_model_len": CONTEXT}
        ) as server:
            options = ["--model", SMALL_MODEL, "--base-url", server.url]
            own_cache = os.environ | {"XDG_CACHE_HOME": str(folder)}
            subprocess.run([command(name), *arguments, *options], cwd=folder, env=own_cache, check=True)
        requests += server.requests

    def shape(chat):
        schema = chat.body.get("response_format", {}).get("json_schema", {}).get("schema", {})
        fields = [(name, *field) for name, field in schema.get("properties", {}).items()]
        return str([sorted(chat.body), [part["type"] for part in chat.parts], fields, chat.text[:20]])

    return list({shape(chat): chat for chat in requests if chat.text != "Hello"}.values())


def test_every_request_is_accepted_with_its_labels_and_images_in_order(origin, sent):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    assert len(sent) >= 12
    for chat in sent:
        rendered = render(origin, chat.body)
        marks = r"Page \d+:|<global-img>"
        meant = "".join(part.get("text", "<global-img>") for part in chat.parts)
        assert re.findall(marks, tokenizer.decode(rendered["token_ids"])) == re.findall(marks, meant)
        sampling = rendered["sampling_params"]
        assert (sampling["seed"], sampling.get("top_k", 0)) == (chat.body["seed"], 0)
        assert sampling.get("temperature", 1) == chat.body["temperature"]
        is_constrained = bool({"response_format", "structured_outputs"} & chat.body.keys())
        assert bool(sampling.get("structured_outputs")) == is_constrained


def test_prefills_patterns_and_raw_completions_are_rendered_as_meant(origin):
    tokenizer, dialect = (
        transformers.AutoTokenizer.from_pretrained(SMALL_MODEL),
        Dialect(SMALL_MODEL, "vllm", CONTEXT),
    )
    prefilled = render(
        origin, request_body(Request((user("Solve"), assistant("<think>So")), regex="[ab]"), dialect)
    )
    assert tokenizer.decode(prefilled["token_ids"]).endswith("Assistant: <think>So")
    assert prefilled["sampling_params"]["structured_outputs"]["regex"] == "[ab]"
    raw = render(origin, request_body(Request(prompt="Q:", sampling=Sampling(stop=("\n",))), dialect))
    assert (tokenizer.decode(raw["token_ids"]), raw["sampling_params"]["stop"]) == ("Q:", ["\n"])


def test_vllms_own_errors_are_told_apart(origin, sent):
    page = Image(next(chat.images[0] for chat in sent if chat.images))
    for parts, words in [
        ([page] * (IMAGES + 1), "--limit-mm-per-prompt"),
        (["word " * CONTEXT], "^too long"),
    ]:
        body = request_body(Request((user(*parts),)), Dialect(SMALL_MODEL, "vllm", CONTEXT))
        with pytest.raises(Exception, match=words):
            render(origin, json.loads(Upload(body).decode()))


async def test_vllm_is_recognised_and_so_is_its_moving_of_images(origin, sent, tmp_path):
    async def moves_images(url):
        replica = Replica(url, ModelSpec(name=SMALL_MODEL))
        try:
            await replica.discover()
            assert (replica.dialect.kind, replica.dialect.context_tokens, replica.weights) == (
                "vllm",
                CONTEXT,
                SMALL_MODEL,
            )
            return await replica.moves_images_first(
                Image(next(chat.images[0] for chat in sent if chat.images))
            )
        finally:
            await replica.close()

    assert not await moves_images(origin)
    arguments = [
        os.environ["VLLM_COMMAND"],
        "launch",
        "render",
        SMALL_MODEL,
        "--chat-template-content-format",
        "string",
    ]
    with serving(arguments, tmp_path / "log") as flattening:
        assert await moves_images(flattening)


def test_vllms_grammar_lets_evidence_hold_quotes_lines_and_latex():
    schema = pagescore.page_request(Image(b""), 1, pagescore.Question("Why?"), pagescore.Scoring()).schema
    reply = json.dumps({"evidence": 'A "title",\nand \\frac', "relevance_score": 8.3})
    script = """
import sys, xgrammar, xgrammar.testing
assert xgrammar.testing._is_grammar_accept_string(xgrammar.Grammar.from_json_schema(sys.argv[1]), sys.argv[2])
"""
    python = Path(os.environ["VLLM_COMMAND"]).with_name("python")
    assert not subprocess.run([python, "-c", script, json.dumps(schema), reply]).returncode
