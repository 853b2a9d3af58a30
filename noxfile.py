"""`uv run nox` runs lint, types and every test. Slow sessions run by name: `uv run nox -l` lists them."""

import sys
from pathlib import Path

import nox

# The sessions share the workspace environment that `uv run` has just synced.
nox.options.default_venv_backend = "none"

MEMBERS = {path.parent.name: path.parent for path in sorted(Path().glob("[ap]*/*/pyproject.toml"))}


@nox.session
def lint(session: nox.Session) -> None:
    """Check style and formatting of all code."""
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """Check the types of the source."""
    session.run("mypy", *(str(folder / "src") for folder in MEMBERS.values()))


@nox.session
@nox.parametrize("member", list(MEMBERS), ids=list(MEMBERS))
def tests(session: nox.Session, member: str) -> None:
    """Run one package's or app's tests."""
    session.run("pytest", "-q", str(MEMBERS[member] / "tests"), *session.posargs)


@nox.session
def integration(session: nox.Session) -> None:
    """Run the tests that cross packages."""
    session.run("pytest", "-q", "tests", *session.posargs)


@nox.session(default=False)
def merge_models(session: nox.Session) -> None:
    """Merge SmolLM2 and a trained SmolVLM from the hub, then generate with them."""
    session.run("pytest", "-q", "-m", "slow", str(MEMBERS["taskmerge"] / "tests"), *session.posargs)


@nox.session(default=False, venv_backend="uv", reuse_venv=True)
def merge_benchmark(session: nox.Session) -> None:
    """Compare taskmerge's results, speed and memory with mergekit, in an environment of its own."""
    session.install("--no-config", "--compile-bytecode", "mergekit==0.1.5")
    mergekit = str(Path(session.bin) / "mergekit-yaml")
    session.run(
        sys.executable, "benchmarks/merge.py", "--mergekit", mergekit, *session.posargs, external=True
    )
