import io
import json

import pytest
from click.testing import CliRunner
from PIL import Image

import vlmcall
from fake_server import FakeServer
from made_pdfs import page, pdf
from pagescore.cli import main

EVIDENCE = "<script>alert(1)</script> [bold]\x9b"


def extract(chat):
    """A wider page is a better one."""
    image = Image.open(io.BytesIO(chat.images[0]))
    return json.dumps({"evidence": EVIDENCE, "relevance_score": round(image.width / image.height) - 1})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rank")
    (folder / "doc.pdf").write_bytes(pdf(*(page(box=(width, 100)) for width in (100, 300, 900, 300))))
    return folder


def rank(folder, server, *options, name="doc.pdf"):
    arguments = ["rank", str(folder / name), "--base-url", server.url, "--cache", str(folder / "cache")]
    return CliRunner().invoke(main, [*arguments, "--workers", "1", *options], catch_exceptions=False)


def test_json_table_and_web_page_from_one_set_of_calls(folder):
    with FakeServer(extract) as server:
        as_json = rank(folder, server, "-q", "Who?", "-q", "Why?", "--top-k", "2", "--json")
        table = rank(folder, server, "-q", "Who?", "--html", str(folder / "page.html"))
    pages = [{"page": 3, "score": 8, "evidence": EVIDENCE}, {"page": 2, "score": 2, "evidence": EVIDENCE}]
    assert json.loads(as_json.stdout) == [{"question": text, "pages": pages} for text in ("Who?", "Why?")]
    assert (as_json.exit_code, table.exit_code, server.count) == (0, 0, 8)
    assert max(Image.open(io.BytesIO(server.requests[0].images[0])).size) == 1400
    assert "[bold]\\x9b" in table.stdout
    html = (folder / "page.html").read_text(encoding="utf-8")
    assert (html.count("data:image/jpeg"), html.count("&lt;script&gt;"), html.count("<script")) == (3, 3, 0)


def test_the_small_model_gets_short_limits_unless_they_are_given(folder):
    with FakeServer(extract, model=vlmcall.SMALL_MODEL) as server:
        rank(folder, server, "-q", "Small?")
        rank(folder, server, "-q", "Small?", "--max-evidence", "77")
    assert "at most 200 characters" in server.requests[0].text
    assert "at most 77 characters" in server.requests[-1].text


def test_scores_first_reports_its_saving(folder):
    with FakeServer(extract) as server:
        result = rank(folder, server, "-q", "Lean?", "--scores-first", "--top-k", "1")
    assert "no evidence was written for 3 of 4 pairs" in result.stderr


def test_a_server_that_ignores_the_schema_is_quoted(folder):
    with FakeServer(lambda chat: "Relevance: high") as server:
        result = rank(folder, server, "-q", "Free?", "--json")
    (row,) = json.loads(result.stdout)
    assert (result.exit_code, row["pages"]) == (1, [])
    assert "ignores the schema" in row["error"]
    assert "Relevance: high" in result.stderr


def test_a_damaged_page_is_left_out_and_the_rest_keep_their_numbers(folder):
    (folder / "torn.pdf").write_bytes(pdf(page(stream_entries=b"/Filter /FlateDecode"), page(box=(500, 100))))
    with FakeServer(extract) as server:
        result = rank(folder, server, "-q", "Torn?", "--json", name="torn.pdf")
    (row,) = json.loads(result.stdout)
    assert (result.exit_code, [item["page"] for item in row["pages"]], list(row["failed_pages"])) == (
        1,
        [2],
        ["1"],
    )


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("missing.pdf", [], "does not exist"),
        ("notes.pdf", [], "not a PDF"),
        ("doc.pdf", ["--max-pages", "3"], "it has 4, and the limit is 3"),
        ("doc.pdf", ["--threshold", "11"], "threshold"),
        ("doc.pdf", ["--max-side", "0"], "max_side must be"),
        ("doc.pdf", ["--model", "other"], "other"),
        ("doc.pdf", ["-q", " "], "a question is empty"),
    ],
)
def test_mistakes_get_one_line_and_cost_no_call(folder, name, options, message):
    (folder / "notes.pdf").write_text("Some notes")
    with FakeServer(extract) as server:
        result = rank(folder, server, "-q", "Who?", *options, name=name)
    (line,) = result.stderr.splitlines()
    assert message in line
    assert (result.exit_code, server.count) == (1, 0)
