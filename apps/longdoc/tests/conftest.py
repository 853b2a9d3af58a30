import json

import pytest
from click.testing import CliRunner

from fake_server import FakeServer
from longdoc.cli import main
from teachers import teach, write_pdf

QUICK = """
[model]
backoff_seconds = 0
tries = 2
[pages]
max_side = 128
"""


class Workbench:
    """Two PDFs, a scripted server, and the command."""

    def __init__(self, folder, server):
        self.folder, self.server, self.out = folder, server, folder / "run"
        self.pdfs = folder / "pdfs"
        write_pdf(self.pdfs / "a.pdf", pages=6)
        write_pdf(self.pdfs / "b.pdf", pages=4)

    def command(self, *arguments):
        return CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)

    def build(self, *arguments, recipe="", pages="", command="build", exit_code=0):
        (self.folder / "recipe.toml").write_text(recipe + QUICK + pages)
        self.server.requests.clear()
        options = ["--out", self.out, "--base-url", self.server.url, "--recipe", self.folder / "recipe.toml"]
        result = self.command(command, self.pdfs, *options, *arguments)
        assert result.exit_code == exit_code, result.output
        return result

    def rows(self, name):
        return [json.loads(line) for line in (self.out / "data" / f"{name}.jsonl").read_text().splitlines()]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with FakeServer(teach) as server:
        yield Workbench(tmp_path, server)
