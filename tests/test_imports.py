"""The import graph of docs/architecture.md, and what each member declares."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

MEMBERS = {
    path.parent.name: path.parent for path in sorted(Path(__file__).parents[1].glob("[ap]*/*/pyproject.toml"))
}
MAY_IMPORT = {
    "runkit": set(),
    "vlmcall": set(),
    "tracefmt": set(),
    "taskmerge": set(),
    "pagescore": {"vlmcall", "tracefmt"},
    "consensus": {"tracefmt"},
    "cpsft": {"tracefmt"},
    "lcbench": {"vlmcall", "tracefmt", "pagescore", "consensus"},
}
HEAVY = {"aiohttp", "datasets", "numpy", "pydantic", "pymupdf", "sympy", "torch", "transformers"}


def imports_of(member):
    names = set()
    for path in (MEMBERS[member] / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - {member} - sys.stdlib_module_names


def project(member):
    return tomllib.loads((MEMBERS[member] / "pyproject.toml").read_text())["project"]


def canonical(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.mark.parametrize("member", MEMBERS)
def test_a_member_imports_only_the_siblings_that_it_may(member):
    assert imports_of(member) & MEMBERS.keys() <= MAY_IMPORT.get(member, MAY_IMPORT.keys()) | {"runkit"}


@pytest.mark.parametrize("member", MEMBERS)
def test_a_member_declares_all_that_it_imports(member):
    extras = project(member).get("optional-dependencies", {}).values()
    declared = {canonical(each) for group in (project(member)["dependencies"], *extras) for each in group}
    providers = packages_distributions() | {name: [f"tracemill-{name}"] for name in MEMBERS}
    providers["pydantic_core"] = ["pydantic"]
    assert [
        name for name in imports_of(member) if not declared & set(map(canonical, providers.get(name, [name])))
    ] == []


@pytest.mark.parametrize("member", [member for member in MEMBERS if "scripts" in project(member)])
def test_help_loads_no_heavy_library(member):
    script = f"from {member}.cli import main; main(['--help'], standalone_mode=False); "
    script += "import sys; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "Usage:" in done.stdout
    assert not HEAVY & set(done.stdout.splitlines()[-1].split())
