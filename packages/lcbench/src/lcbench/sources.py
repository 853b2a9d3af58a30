"""Finding a benchmark's files: under `--data`, or at their published source."""

import hashlib
import shutil
import tarfile
import urllib.request
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import runkit
from runkit import Row, UserError, one_line

TIMEOUT_SECONDS = 60


def cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path("lcbench")


def find_file(data: Path, *patterns: str) -> Path:
    """`data` itself, or the first file in that folder that fits a pattern."""
    if not data.exists():
        raise UserError(f"{data} does not exist")
    if not data.is_dir():
        return data
    for pattern in patterns:
        if found := sorted(data.glob(pattern)):
            if len(found) > 1:
                raise UserError(
                    f"{data} holds both {found[0].name} and {found[1].name}; name one with --data"
                )
            return found[0]
    raise UserError(f"{data} holds none of: {', '.join(patterns)}")


def read_table(path: Path, required: Sequence[str]) -> Iterator[Row]:
    if path.suffix.lower() != ".parquet":
        return (row for _, row in runkit.read_rows(path, required))
    import pyarrow.parquet

    return (row for batch in pyarrow.parquet.ParquetFile(path).iter_batches(256) for row in batch.to_pylist())


def from_hub(repository: str, *patterns: str, revision: str | None = None) -> Path:
    """The folder that holds those files of a Hugging Face data set."""
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, repo_type="dataset", allow_patterns=list(patterns), revision=revision
            )
        )
    except OSError as error:
        raise _unavailable(repository, error) from error


def download(url: str, md5: str | None = None) -> Path:
    target = cache_folder() / runkit.fingerprint(url, md5)[:12] / url.rpartition("/")[2]
    if target.exists():
        return target
    runkit.note(f"Downloading {url}")
    with runkit.atomic_path(target) as partial, partial.open("wb+") as file:
        try:
            with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise ConnectionError("it ended early")
        except OSError as error:
            raise _unavailable(url, error) from error
        file.seek(0)
        if md5 and hashlib.file_digest(file, "md5").hexdigest() != md5:
            raise UserError(f"{url} has changed since its md5 was {md5}; download it and give it as --data")
    return target


def unpack(archive: Path) -> Path:
    """The folder that holds the archive's files."""
    identity = runkit.fingerprint(archive.resolve(), archive.stat().st_size)
    target = cache_folder() / f"{archive.name}-{identity[:12]}"
    if not target.exists():
        runkit.note(f"Unpacking {archive.name}")
        try:
            with runkit.atomic_path(target) as partial:
                if archive.suffix == ".zip":
                    shutil.unpack_archive(archive, partial)
                elif not hasattr(tarfile, "data_filter"):
                    raise UserError(f"unpacking {archive} safely needs Python 3.11.4 or later")
                else:
                    shutil.unpack_archive(archive, partial, filter="data")
        except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
            raise UserError(f"{archive} cannot be unpacked ({one_line(error, 100)}); delete it") from error
    return target


def _unavailable(source: str, error: Exception) -> UserError:
    return UserError(f"{source} could not be downloaded ({one_line(error, 120)}); give a copy as --data")
