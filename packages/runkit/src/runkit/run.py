"""A run folder: one writer at a time, and stages that are redone only when what they depend on changes."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, Self

import filelock

from runkit.console import note
from runkit.errors import UserError
from runkit.files import read_json, remove_partials, write_json
from runkit.fingerprints import fingerprint, path_identity

RECORD_FORMAT = 2


@dataclass(frozen=True)
class _Record:
    inputs: str
    output: str | None
    state: Literal["started", "made", "adopted"]
    limits: dict[str, int] | None = None
    """Those that the work met. Format 1 has none."""


class Stage:
    """One output, with a record of what it was made from.

    An output that appears or changes without us is the user's. It is used as it is, and when its
    inputs change it is moved aside, never overwritten.
    """

    def __init__(self, record: Path, output: Path, inputs: Sequence[Path], settings: object) -> None:
        self.output = output
        self._record_path = record
        self._inputs = inputs
        self._settings = settings
        self._seen: str | None = None

    def is_current(self) -> bool:
        if not self.output.exists():
            return False
        record, identity, inputs = self._read(), path_identity(self.output), self.fingerprint()
        if record is None or record.output != identity:
            note(f"Using {self.output} as it was found; delete it to have it made again.")
            record = self._write(_Record(record.inputs if record else inputs, identity, "adopted"))
        return record.state != "started" and record.inputs == inputs

    def was_adopted(self) -> bool:
        """Whether `is_current` found the user's output. Unlike `holds_users_output`, it reads no output."""
        record = self._read()
        return record is not None and record.state == "adopted"

    def holds_users_output(self) -> bool:
        if not self.output.exists():
            return False
        record = self._read()
        return record is None or record.state == "adopted" or record.output != path_identity(self.output)

    def start(self) -> None:
        """Call before the output is replaced, so that a kill at any moment leaves a true record."""
        if self.holds_users_output():
            names = (f"{self.output.stem}.yours-{n}{self.output.suffix}" for n in itertools.count(1))
            aside = next(path for path in map(self.output.with_name, names) if not path.exists())
            self.output.rename(aside)
            note(f"The inputs of {self.output} changed, so it is made again; yours is now {aside.name}.")
        previous = path_identity(self.output) if self.output.exists() else None
        self._write(_Record(self.fingerprint(), previous, "started"))

    def invalidate(self) -> None:
        """Have our own output made again, whatever its inputs."""
        if (record := self._read()) and record.state == "made":
            self._write(replace(record, state="started"))

    def finish(self, limits: Mapping[str, int] | None = None) -> None:
        """`limits` are those that the work met; see `provisional`."""
        self._write(_Record(self.fingerprint(), path_identity(self.output), "made", dict(limits or {})))

    def limits_met(self) -> dict[str, int] | None:
        """What `finish` was given, or None for an output of release 0.1.0."""
        record = self._read()
        return record.limits if record and record.state == "made" else {}

    def fingerprint(self) -> str:
        """Of the inputs as they were at the first call, so that an edit during the work leaves it stale."""
        self._seen = self._seen or fingerprint(self._settings, [path_identity(path) for path in self._inputs])
        return self._seen

    def _read(self) -> _Record | None:
        if not self._record_path.exists():
            return None
        values = read_json(self._record_path)
        if values.pop("format") > RECORD_FORMAT:
            raise UserError(f"{self._record_path} was written by a later release; upgrade to go on")
        return _Record(**values)

    def _write(self, record: _Record) -> _Record:
        write_json(self._record_path, {"format": RECORD_FORMAT, **asdict(record)})
        return record


class Run:
    """`with Run(folder) as run:` keeps other processes out, until the block or the process ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._lock = filelock.FileLock(folder / ".stages" / "lock", blocking=False)
        self._identities = folder / ".stages" / "identities-1.json"

    def __enter__(self) -> Self:
        if self.folder.is_file():
            raise UserError(f"{self.folder} is a file; give a folder for the run")
        (self.folder / ".stages").mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except filelock.Timeout as error:
            raise UserError(f"another run is using {self.folder}; wait for it, or choose another") from error
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def remember(self, identities: Mapping[str, str]) -> None:
        """Note what stands behind names such as a server's, to tell in its absence if stages are current."""
        write_json(self._identities, {**self.remembered(), **identities})

    def remembered(self) -> dict[str, str]:
        return dict(read_json(self._identities)) if self._identities.exists() else {}

    def stage(self, name: str, output: Path, inputs: Sequence[Path] = (), settings: object = None) -> Stage:
        return Stage(self.folder / ".stages" / f"{name}.json", output, inputs, settings)

    def make(
        self,
        name: str,
        work: Callable[[], object],
        *,
        output: Path,
        inputs: Sequence[Path] = (),
        settings: object = None,
    ) -> None:
        """Call `work`, which must replace `output` atomically, unless `output` is current."""
        for path in inputs:
            if not path.exists():
                raise UserError(f"'{name}' needs {path}; run the stage that makes it first")
        stage = self.stage(name, output, inputs, settings)
        if not stage.is_current():
            remove_partials(output)
            stage.start()
            work()
            stage.finish()
