"""The import graph of docs/architecture.md, and what each member declares."""

import ast
import re
import subprocess
import sys
from importlib.metadata import packages_distributions

import pytest

from manual import MEMBERS, commands, project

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
LIGHT = {"click", "lazy_loader"}
ALL_HELP = """
import pkgutil, sys
before = set(sys.modules)
main = pkgutil.resolve_name(sys.argv[1])
for words in [[], *([name] for name in main.commands)]:
    main([*words, "--help"], standalone_mode=False)
print(*sys.modules.keys() - before)
"""


def imports_of(member):
    names = set()
    for path in (MEMBERS[member] / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names} - {member} - sys.stdlib_module_names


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


@pytest.mark.parametrize("member", commands())
def test_no_help_loads_a_heavy_library(member):
    target = project(member)["scripts"][member]
    done = subprocess.run(
        [sys.executable, "-c", ALL_HELP, target], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("Usage:") == 1 + len(commands()[member].commands)
    loaded = {name.partition(".")[0] for name in done.stdout.splitlines()[-1].split()}
    assert loaded - sys.stdlib_module_names - MEMBERS.keys() <= LIGHT
