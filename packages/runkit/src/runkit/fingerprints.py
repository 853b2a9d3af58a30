"""Stable identities for settings and files, and random choices that follow from them."""

import hashlib
import json
import random
from pathlib import Path
from typing import Any

# The context of a pydantic dump that is made for a fingerprint.
FOR_FINGERPRINT = "fingerprint"


def fingerprint(*values: object) -> str:
    """A hash of JSON values and pydantic models that is the same in every process."""
    text = json.dumps(values, sort_keys=True, separators=(",", ":"), default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()


def _plain(value: Any) -> object:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", context=FOR_FINGERPRINT)
    if isinstance(value, Path):
        return str(value)
    raise TypeError(f"a {type(value).__name__} has no fingerprint")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def path_identity(path: Path) -> str:
    """A file is known by its content; a folder, which may be huge, by its names, sizes and times."""
    if not path.is_dir():
        return file_digest(path)
    files = ((file.name, file.stat()) for file in sorted(path.iterdir()) if file.is_file())
    return fingerprint([(name, stat.st_size, stat.st_mtime_ns) for name, stat in files])


def seeded(*key: object) -> random.Random:
    """A generator for one item, such as `seeded(seed, "branch", question_id)`, whatever the order of work."""
    return random.Random(fingerprint(*key))
