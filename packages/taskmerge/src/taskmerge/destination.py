"""Where merged models may go, and making them appear whole or not at all."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock

import runkit
from runkit import UserError
from taskmerge.checkpoint import Checkpoint


def refuse_occupied(out: Path, *, overwrite: bool) -> None:
    if out.is_mount() or Path.cwd().is_relative_to(out.resolve()):
        raise UserError(f"{out} is a mount point or is in use as the working folder; name a folder inside it")
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not any(out.glob("model*.safetensors")):
        raise UserError(f"{out} exists and is not a model's folder; choose a new or empty folder")
    if inner := next(out.glob("*/**/*.safetensors"), None):
        raise UserError(f"{out} holds another model, in {inner.parent}; choose another folder")
    if not overwrite:
        raise UserError(f"{out} already holds a model; choose another folder or pass --overwrite")


def refuse_inputs(out: Path, models: Collection[Checkpoint]) -> None:
    for model in models:
        paths = [model.folder, *filter(Path.is_file, model.folder.iterdir())]  # files may be links
        if any(path.resolve().is_relative_to(out.resolve()) for path in paths):
            raise UserError(f"{out} holds the input {model.name}; choose another folder")


def require_space(out: Path, needed: int) -> None:
    existing = next(folder for folder in (out.resolve(), *out.resolve().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if free < needed:
        raise UserError(
            f"the output needs {needed / 1e9:.2f} GB and {existing} has {free / 1e9:.2f} GB free; "
            "free some space or choose another disk"
        )


@contextmanager
def publishing(outs: Collection[Path], *, overwrite: bool) -> Iterator[list[Path]]:
    """Yield an empty folder for each of `outs`, which takes its place if the block succeeds."""
    with ExitStack() as stack:
        partials = []
        for out in map(Path.resolve, outs):
            stack.enter_context(_sole_writer(out))
            refuse_occupied(out, overwrite=overwrite)
            runkit.remove_partials(out)
            partials.append(stack.enter_context(runkit.atomic_path(out)))
            partials[-1].mkdir()
        yield partials
        for out in outs:
            refuse_occupied(out, overwrite=overwrite)


@contextmanager
def _sole_writer(out: Path) -> Iterator[None]:
    created = [folder for folder in out.parents if not folder.exists()]
    out.parent.mkdir(parents=True, exist_ok=True)
    path = out.with_name(f".{out.name}.lock")
    try:
        with filelock.FileLock(path, blocking=False):
            try:
                yield
            finally:
                with suppress(OSError):
                    path.unlink()
    except filelock.Timeout as error:
        raise UserError(f"another merge is writing {out}; wait for it or choose another folder") from error
    finally:
        for folder in created:
            with suppress(OSError):  # it stays if it holds a model
                folder.rmdir()
