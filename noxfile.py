"""`uv run nox` runs lint, types and every test. Slow sessions run by name: `uv run nox -l` lists them."""

import os
import sys
from pathlib import Path

import nox

# The sessions share the workspace environment that `uv run` has just synced.
nox.options.default_venv_backend = "none"

MEMBERS = {path.parent.name: path.parent for path in sorted(Path().glob("[ap]*/*/pyproject.toml"))}
APPS = [name for name, folder in MEMBERS.items() if folder.parent.name == "apps"]
PACKAGES = [name for name in MEMBERS if name not in APPS]

# These keep vLLM from calling home.
QUIET_VLLM = {"VLLM_HOST_IP": "127.0.0.1"} | dict.fromkeys(
    ["DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_UPDATE_CHECK", "VLLM_NO_USAGE_STATS"], "1"
)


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


def check_install(session: nox.Session, test: str) -> None:
    """The test installs outside the checkout, on the Python that `--force-python` gives the session."""
    pytest = [sys.executable, "-m", "pytest", "-q", "-s", "-m", "slow", f"tests/test_installs.py::{test}"]
    session.run(*pytest, *session.posargs, external=True)


@nox.session(default=False, venv_backend="uv")
@nox.parametrize("package", PACKAGES, ids=PACKAGES)
def wheel(session: nox.Session, package: str) -> None:
    """Install a package's wheel with only what it declares, and run its README's example."""
    check_install(session, f"test_wheel[{package}]")


@nox.session(default=False, venv_backend="uv")
@nox.parametrize("package", PACKAGES, ids=PACKAGES)
def lowest(session: nox.Session, package: str) -> None:
    """Run a package's tests on the lowest versions that it declares."""
    check_install(session, f"test_lowest[{package}]")


@nox.session(default=False, venv_backend="uv")
def install_lines(session: nox.Session) -> None:
    """Follow each README's uv and pip lines, in a new project beside a clone."""
    check_install(session, "test_install_lines")


@nox.session(default=False, venv_backend="uv")
@nox.parametrize("app", APPS, ids=APPS)
def app_from_wheels(session: nox.Session, app: str) -> None:
    """Install an app from built wheels, and run all its stages with SmolVLM-256M."""
    check_install(session, f"test_app_from_wheels[{app}]")


@nox.session(default=False, venv_backend="uv")
@nox.parametrize("app", APPS, ids=APPS)
def app_from_git(session: nox.Session, app: str) -> None:
    """Install an app from this repository's git URL, and run all its stages with SmolVLM-256M."""
    check_install(session, f"test_app_from_git[{app}]")


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """Run the documented commands that need a model, with SmolVLM-256M or a tiny stand-in for a large one."""
    session.run("pytest", "-q", "-m", "slow", "tests/test_docs.py", *session.posargs)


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


@nox.session(default=False, venv_backend="uv")
def vllm(session: nox.Session) -> None:
    """Hold our requests and the in-process engine to real vLLM. It needs no GPU, but 9 GB of disk."""
    packages = ["-e", "packages/runkit[hub]", "-e", "packages/vlmcall[vllm]", "vllm==0.36.0"]
    tools = ["hypothesis", "pytest", "pytest-asyncio", "pytest-timeout"]
    session.install("--no-config", "--no-sources", *packages, *tools)
    # Without a GPU, vLLM starts only with these two.
    quiet = QUIET_VLLM | {"CUDA_VISIBLE_DEVICES": "", "VLLM_TARGET_DEVICE": "cpu"}
    quiet["VLLM_COMMAND"] = f"{session.bin}/vllm"
    session.run("pytest", "-q", "-m", "slow", "packages/vlmcall/tests/test_vllm_engine.py", env=quiet)
    session.run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "slow",
        "tests/test_vllm_server.py",
        env=quiet,
        external=True,
    )


@nox.session(default=False)
def real_vllm(session: nox.Session) -> None:
    """Generate with your own vLLM, in this process and as a server: `nox -s real_vllm -- PATH/TO/vllm`."""
    if not session.posargs:
        session.error("give the path of a `vllm` command after --")
    vllm = Path(session.posargs[0]).absolute()
    python, added = str(vllm.with_name("python")), Path(session.cache_dir, "real-vllm").absolute()
    # What vlmcall and its tests need besides vLLM's own dependencies, without changing its environment.
    if not added.exists():
        packages = [
            "aiolimiter",
            "lazy-loader",
            "orjson",
            "platformdirs",
            "tenacity",
            "hypothesis",
            "iniconfig",
        ]
        packages += ["pluggy", "pytest", "pytest-asyncio", "pytest-timeout", "sortedcontainers"]
        install = [
            "uv",
            "pip",
            "install",
            "--no-config",
            "--no-deps",
            "--python",
            python,
            "--target",
            str(added),
        ]
        session.run(*install, *packages)
    sources = [str(MEMBERS[name].absolute() / "src") for name in ("runkit", "vlmcall")]
    in_process = [
        python,
        "-m",
        "pytest",
        "-q",
        "-m",
        "slow",
        "packages/vlmcall/tests/test_vllm_generation.py",
    ]
    session.run(*in_process, env=QUIET_VLLM | {"PYTHONPATH": os.pathsep.join([*sources, str(added)])})
    session.run(
        "pytest", "-q", "-m", "slow", "tests/test_real_vllm.py", env=QUIET_VLLM | {"REAL_VLLM": str(vllm)}
    )


@nox.session(default=False)
def long_pdfs(session: nox.Session) -> None:
    """Run longdoc on real PDFs of up to 468 pages, and evaluate a full-size model on the meta device."""
    tests = ["tests/test_long_pdfs.py", "packages/vlmcall/tests/test_full_size.py"]
    session.run("pytest", "-q", "-s", "-m", "slow", *tests, *session.posargs)


@nox.session(default=False)
def real_model(session: nox.Session) -> None:
    """Run SmolVLM-256M behind `transformers serve`."""
    session.run("pytest", "-q", "-m", "slow", "tests/test_transformers_serve.py", *session.posargs)


@nox.session(default=False, venv_backend="uv", reuse_venv=True)
def swift_export(session: nox.Session) -> None:
    """Load tracefmt's export in ms-swift, which needs an environment of its own."""
    session.install("--no-config", "ms-swift==4.6.0", "qwen-vl-utils", "torch==2.14.1", "torchvision==0.29.1")
    test = ["-m", "pytest", "-q", "-m", "slow", "packages/tracefmt/tests/test_swift.py"]
    session.run(sys.executable, *test, env={"SWIFT_PYTHON": f"{session.bin}/python"}, external=True)


@nox.session(default=False)
def train_benchmark(session: nox.Session) -> None:
    """Compare cpsft's speed and memory with ms-swift and TRL, each in an environment of its own."""
    peers = {"swift": ["ms-swift==4.6.0", "qwen-vl-utils"], "trl": ["trl==1.21.0"]}
    options = []
    for name, packages in peers.items():
        folder = Path(session.cache_dir) / name
        session.run("uv", "venv", "--no-config", "--allow-existing", str(folder))
        same_torch = ["torch==2.14.1", "torchvision==0.29.1"]
        session.run("uv", "pip", "install", "--no-config", "--python", str(folder), *packages, *same_torch)
        options += [f"--{name}", str(folder / "bin" / "python")]
    session.run(sys.executable, "benchmarks/train.py", *options, *session.posargs)
