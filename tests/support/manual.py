"""The members of the workspace, and the code in the pages that describe them."""

import pkgutil
import re
import tomllib
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
MEMBERS = {path.parent.name: path.parent for path in sorted(ROOT.glob("[ap]*/*/pyproject.toml"))}
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *(each / "README.md" for each in MEMBERS.values()),
]


def project(member):
    return tomllib.loads((MEMBERS[member] / "pyproject.toml").read_text())["project"]


def tokens(page):
    for token in MarkdownIt().enable("table").parse(page.read_text()):
        yield token
        yield from token.children or ()


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def commands():
    """Each console script's click group, by name."""
    scripts = {
        name: target for member in MEMBERS for name, target in project(member).get("scripts", {}).items()
    }
    return {name: pkgutil.resolve_name(target) for name, target in scripts.items()}


def shell_lines(page):
    """The lines of the `sh` blocks. One goes on after a backslash, or where the next starts with [option]."""
    return re.sub(r"\\\n|\n(?= +\[)", " ", "".join(blocks(page, "sh"))).splitlines()


def inline_code(page):
    return [token.content for token in tokens(page) if token.type == "code_inline"]
