import json

import pytest
from click.testing import CliRunner

from fake_server import FakeServer
from geometry_teacher import Teacher, write_problems
from geothought.cli import main


@pytest.fixture
def server():
    with FakeServer(Teacher()) as server:
        yield server


@pytest.fixture
def problems(tmp_path):
    return write_problems(tmp_path / "problems", 4, wrong={2})


@pytest.fixture
def geothought(tmp_path, server):
    """Runs a stage command into tmp_path/run. `.report` is its JSON, and `.rows(name)` reads a data file."""

    def invoke(command, *arguments, recipe=None, fails=False):
        options = ["--out", tmp_path / "run", "--base-url", server.url, "--json"]
        if recipe is not None:
            (tmp_path / "recipe.toml").write_text(recipe)
            options += ["--recipe", tmp_path / "recipe.toml"]
        result = CliRunner().invoke(
            main, [command, *map(str, [*arguments, *options])], catch_exceptions=False
        )
        assert result.exit_code == fails, result.output
        result.report = None if fails else json.loads(result.stdout)
        result.rows = lambda name: [
            json.loads(line) for line in (tmp_path / f"run/data/{name}.jsonl").read_text().splitlines()
        ]
        return result

    return invoke
