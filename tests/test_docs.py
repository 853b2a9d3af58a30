"""The manual's commands, settings and links. `tests/test_installs.py` has its install lines and Python."""

import re
import runpy
import shlex
import shutil
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import click
import pytest
from click.testing import CliRunner
from huggingface_hub.constants import HF_HOME

import cpsft
import doc_scene
import geothought
import longdoc
import runkit
import taskmerge
from manual import PAGES, ROOT, blocks, commands, inline_code, shell_lines, tokens

COMMANDS = commands()
SETTINGS = {
    "docs/geometry.md": geothought.Recipe,
    "docs/long-documents.md": longdoc.Recipe,
    "docs/training.md": cpsft.TrainConfig,
    "packages/cpsft/README.md": cpsft.TrainConfig,
    "packages/taskmerge/README.md": taskmerge.Recipe,
}
NEEDS_OUTSIDE_DATA = re.compile(r"lcbench run (?!.*--data)|cpsft ")
NEEDS_A_MODEL = re.compile(
    r"(longdoc|geothought) (run|train|merge|evaluate|ablate)"
    r"|(longdoc|geothought|pagescore rank|lcbench run) (?!.*--base-url)"
    r"|.*HuggingFaceTB/"
)


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def pages_with(find):
    return pytest.mark.parametrize("page", [page for page in PAGES if find(page)], ids=name_of)


def our_commands(lines):
    """Each call of one of our commands as its words, with all [optional parts] and no redirection."""
    start = re.compile(rf"(?:^|^uv run |torchrun .*-m )((?:{'|'.join(COMMANDS)}) .*)")
    found = (match[1] for line in lines if (match := start.search(line)))
    plain = (re.sub(r'[\[\]]| > \S+| "\$@"', "", line) for line in found)
    return [shlex.split(line, comments=True) for line in plain]


def runnable(page, with_models):
    # Only a model that was trained on the tags can continue a trace, so the scripted server stands in for it.
    lines = [
        re.sub(r"--model \S+(?=.*--continue-from)", "--base-url URL", line) for line in shell_lines(page)
    ]
    left_out = [NEEDS_OUTSIDE_DATA] if with_models else [NEEDS_OUTSIDE_DATA, NEEDS_A_MODEL]
    return [words for words in our_commands(lines) if not any(why.match(" ".join(words)) for why in left_out)]


def subcommand(name, word):
    assert word in COMMANDS[name].commands, f"{name} has no command '{word}'"
    return COMMANDS[name].commands[word]


@pages_with(lambda page: our_commands(shell_lines(page)))
def test_commands_in_blocks_parse(page):
    for name, word, *arguments in our_commands(shell_lines(page)):
        subcommand(name, word).make_context(word, arguments)


@pages_with(lambda page: our_commands(inline_code(page)))
def test_commands_in_prose_and_their_options_exist(page):
    for name, *words in our_commands(inline_code(page)):
        command = COMMANDS[name] if words[0].startswith("-") else subcommand(name, words[0])
        known = {
            flag
            for each in command.get_params(click.Context(command))
            for flag in each.opts + each.secondary_opts
        }
        assert {word for word in words if word.startswith("-")} <= known, [name, *words]


def test_the_named_sessions_and_scripts_exist():
    code = "\n".join(line for page in PAGES for line in shell_lines(page) + inline_code(page))
    assert set(re.findall(r"nox -s '?(\w+)", code)) <= runpy.run_path(ROOT / "noxfile.py").keys()
    scripts = re.findall(r"\b(?:packages/\w+/)?(?:benchmarks|tests)/\w+\.py", code)
    assert scripts
    assert [script for script in scripts if not (ROOT / script).exists()] == []


@pages_with(lambda page: blocks(page, "toml"))
def test_toml_blocks_load_as_their_settings(page):
    for block in blocks(page, "toml"):
        runkit.validate(SETTINGS[name_of(page)], tomllib.loads(block), name_of(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def relative_links(page):
    links = (token.attrGet("href") or token.attrGet("src") for token in tokens(page))
    return [link for link in map(urlsplit, filter(None, links)) if not link.scheme]


@pages_with(relative_links)
def test_relative_links_resolve(page):
    for link in relative_links(page):
        target = page.parent / link.path if link.path else page
        assert target.exists(), link.geturl()
        assert not link.fragment or link.fragment in anchors(target), link.geturl()


@pytest.fixture
def run(page, tmp_path, monkeypatch):
    """Runs a command among the files that the manual names, with a scripted server for the one it names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HOME", HF_HOME)  # which would move with the other caches
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    doc_scene.write_inputs(tmp_path)
    Path("recipe.toml").write_text("".join(blocks(page, "toml")[:1]))

    def run(name, *words):
        if name == "taskmerge":  # its examples are alternatives, with one --out
            shutil.rmtree("merged", ignore_errors=True)
        arguments = [server.url if word == "URL" or word.startswith("http://") else word for word in words]
        result = CliRunner().invoke(COMMANDS[name], arguments, catch_exceptions=False)
        assert result.exit_code == 0, f"{shlex.join([name, *words])}\n{result.output}"

    with doc_scene.scripted_server() as server:
        yield run


@pages_with(lambda page: runnable(page, with_models=False))
def test_commands_that_need_no_model_run(page, run):
    for words in runnable(page, with_models=False):
        run(*words)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pages_with(lambda page: runnable(page, with_models=True) != runnable(page, with_models=False))
def test_commands_run_with_models(page, run):
    for words in runnable(page, with_models=True):
        doc_scene.provide_models(words)
        is_a_run = words[0] in ("longdoc", "geothought") and "--out" in words
        run(*words, *(["--recipe", str(ROOT / "tests/recipes" / f"{words[0]}.toml")] if is_a_run else []))
