"""Each package and app as a stranger gets it: built, installed elsewhere, and with no pins of ours."""

import subprocess
import zipfile

import pytest

from environments import UV, Environment
from manual import MEMBERS, ROOT, blocks, inline_code, project, shell_lines

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

PACKAGES = [name for name, folder in MEMBERS.items() if folder.parent.name == "packages"]
INSTALLERS = ("uv add ", "pip install ")
EXAMPLE_EXTRAS = {"vlmcall": "transformers"}
# vLLM has a session of its own, and pagescore's extra only names vlmcall's.
EXTRAS_WITHOUT_FLOORS = {("vlmcall", "vllm"), ("pagescore", "transformers")}
TEST_TOOLS = ["hypothesis", "pytest", "pytest-asyncio", "pytest-timeout"]
MORE_TEST_TOOLS = {"tracefmt": ["datasets"], "pagescore": ["llguidance", "pypdfium2"], "taskmerge": ["torch"]}
# These hand our files to transformers, peft and TRL, which need newer libraries than we do.
PEER_TESTS = ["packages/taskmerge/tests/test_models.py", "packages/tracefmt/tests/test_trainers.py"]

TRAINED_MODELS = {"longdoc": "merged", "geothought": "train/model"}


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """Each is built from its source distribution, so that is checked too."""
    folder = tmp_path_factory.mktemp("wheels")
    subprocess.run([UV, "build", "--quiet", "--all-packages", "--out-dir", folder], cwd=ROOT, check=True)
    return {name: next(folder.glob(f"tracemill_{name}-*.whl")) for name in MEMBERS}


@pytest.fixture
def environment(tmp_path):
    return Environment(tmp_path)


@pytest.fixture
def from_wheels(wheels, tmp_path):
    """Options with which a sibling comes from its wheel, and only if it is required."""
    pins = tmp_path / "siblings.txt"
    pins.write_text("".join(f"tracemill-{name} @ {wheel.as_uri()}\n" for name, wheel in wheels.items()))
    return ["--constraints", pins]


def check_wheel(member, wheel):
    source = MEMBERS[member] / "src"
    files = [path for path in source.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    wanted = {f"{member}/py.typed", *(path.relative_to(source).as_posix() for path in files)}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == wanted


def run_readme_example(member, environment):
    for command in project(member).get("scripts", ()):
        assert environment.run(command, "--help").startswith("Usage:")
    (environment.folder / "example.py").write_text(blocks(MEMBERS[member] / "README.md", "python")[0])
    environment.run("python", "example.py")


@pytest.mark.parametrize("member", PACKAGES)
def test_wheel(member, wheels, from_wheels, environment):
    check_wheel(member, wheels[member])
    environment.uv("pip", "install", *from_wheels, f"tracemill-{member}")
    assert ("torch" in environment.packages()) == (member == "cpsft")
    environment.run("python", "-c", f"from {member} import *")
    if member in EXAMPLE_EXTRAS:
        environment.uv("pip", "install", *from_wheels, f"tracemill-{member}[{EXAMPLE_EXTRAS[member]}]")
    run_readme_example(member, environment)


@pytest.mark.parametrize("member", PACKAGES)
def test_lowest(member, from_wheels, environment):
    declared = project(member).get("optional-dependencies", ())
    extras = [extra for extra in declared if (member, extra) not in EXTRAS_WITHOUT_FLOORS]
    # Without --no-deps, a floor that nothing can be installed beside would rise unnoticed.
    lowest = ["--resolution", "lowest-direct", "--no-deps", "--no-sources", "--no-header", "--no-annotate"]
    source = [MEMBERS[member] / "pyproject.toml", *(f"--extra={extra}" for extra in extras)]
    environment.uv("pip", "compile", *lowest, *from_wheels, *source, "--output-file", "floors.txt")
    wanted = [f"tracemill-{member}[{','.join(extras)}]", *TEST_TOOLS, *MORE_TEST_TOOLS.get(member, ())]
    environment.uv("pip", "install", *from_wheels, "--constraints", "floors.txt", *wanted)
    environment.run(
        "pytest", "-q", MEMBERS[member] / "tests", *(f"--ignore={ROOT / each}" for each in PEER_TESTS)
    )


@pytest.mark.parametrize("member", MEMBERS)
def test_install_lines(member, tmp_path):
    """The README's own lines, in a new project beside a clone. Those that bring torch are only resolved."""
    page = MEMBERS[member] / "README.md"
    code = [*shell_lines(page), *inline_code(page)]
    uv_line, pip_line = (next(line for line in code if line.startswith(start)) for start in INSTALLERS)
    subprocess.run(["git", "clone", "--quiet", ROOT, tmp_path / "tracemill"], check=True)

    with_uv = Environment(tmp_path / "with-uv")
    with_uv.uv("init", "--bare")
    with_uv.shell(f"UV_NO_SYNC=1 {uv_line}")
    if 'name = "torch"\nversion' in (with_uv.folder / "uv.lock").read_text():
        return
    with_uv.uv("sync")
    run_readme_example(member, with_uv)

    with_pip = Environment(tmp_path / "with-pip")
    with_pip.uv("pip", "install", "pip")
    with_pip.shell(f"PIP_COMPILE=0 {pip_line}")
    run_readme_example(member, with_pip)


def run_main_job(app, environment):
    environment.run(app, "run", "--out", "RUN", "--recipe", ROOT / "tests" / "recipes" / f"{app}.toml")
    run = environment.folder / "RUN"
    assert list((run / TRAINED_MODELS[app]).glob("*.safetensors"))
    assert len(list(run.glob("evaluation/**/result.json"))) >= 2


@pytest.mark.parametrize("app", TRAINED_MODELS)
def test_app_from_wheels(app, wheels, from_wheels, environment):
    check_wheel(app, wheels[app])
    environment.uv("pip", "install", *from_wheels, f"tracemill-{app}")
    run_main_job(app, environment)


@pytest.mark.parametrize("app", TRAINED_MODELS)
def test_app_from_git(app, environment):
    """This installs the last commit, not the working tree."""
    environment.uv("pip", "install", f"git+{ROOT.as_uri()}#subdirectory=apps/{app}")
    run_main_job(app, environment)
