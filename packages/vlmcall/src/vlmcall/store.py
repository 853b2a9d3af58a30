"""Raw replies in SQLite, written as they arrive, so that none is paid for twice."""

import json
import sqlite3
from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import asdict, astuple, dataclass
from pathlib import Path

from platformdirs import user_cache_path

from runkit import UserError, print_json, print_table
from vlmcall.errors import TOO_LONG
from vlmcall.messages import Reply

STORE_FORMAT = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS replies (
    key TEXT NOT NULL, max_tokens INTEGER NOT NULL, role TEXT NOT NULL,
    text TEXT NOT NULL, reasoning TEXT NOT NULL, finish TEXT NOT NULL,
    prompt_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL,
    PRIMARY KEY (key, max_tokens)
);
PRAGMA user_version = {STORE_FORMAT};
"""
# A reply that ended by itself holds under any limit that it fits in; a cut-off one, only under its own.
_FOUND = """
FROM replies WHERE key = :key
  AND (max_tokens = :limit OR finish = 'stop' AND (max_tokens < :limit OR output_tokens BETWEEN 1 AND :limit))
ORDER BY rowid LIMIT 1
"""
_FIND = f"SELECT text, reasoning, finish, prompt_tokens, output_tokens {_FOUND}"
# The row stays under a key that nothing asks for, as it was paid for.
_RETIRE = f"UPDATE replies SET key = key || '/' || rowid WHERE rowid = (SELECT rowid {_FOUND})"
_WEIGHTS = (
    "CREATE TABLE IF NOT EXISTS weights (server TEXT NOT NULL, identity TEXT PRIMARY KEY, answers TEXT)"
)
# Replies that release 0.1.0 took for final, or whose marks and tags it left in its rows.
_MISREAD = """
SELECT 1 FROM replies WHERE role = ? AND (
    finish NOT IN ('stop', 'length') OR finish = 'length' AND output_tokens < max_tokens
    OR finish = 'stop' AND (trim(text, char(9, 10, 13, 32)) = '' OR output_tokens > max_tokens)
    OR ltrim(text, char(9, 10, 13, 32)) GLOB '?*<think>*'
    OR text GLOB '*<|*' OR text GLOB '*[[]/THINK*' OR text GLOB '*◁/think*'
    OR text LIKE '%</thought%' OR text LIKE '%</thinking%' OR text LIKE '%</reasoning%'
    OR text LIKE '%:think>%' OR text GLOB '*<unused95>*' OR text GLOB '*FINAL RESPONSE]*'
    OR text GLOB '*<｜end*' OR rtrim(text, char(9, 10, 13, 32)) GLOB '*</s>'
) LIMIT 1
"""
# A server that drops the rest of a prompt reports about a power of two, time and again.
_TRUNCATED = """
SELECT avg(prompt_tokens > 1000 AND (((prompt_tokens + 8) / 16) & ((prompt_tokens + 8) / 16 - 1)) = 0) > 0.05
FROM replies WHERE role = ?
"""


@dataclass(frozen=True)
class Spending:
    calls: int
    prompt_tokens: int
    output_tokens: int


class ReplyStore:
    """Processes on one host may share the file. Its methods are async so that a remote proxy can stand in."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or user_cache_path("tracemill") / "replies.sqlite"
        self._connection: sqlite3.Connection | None = None

    def __reduce__(self) -> tuple[type["ReplyStore"], tuple[Path]]:
        return ReplyStore, (self.path.absolute(),)

    async def get(self, key: str, max_tokens: int) -> Reply | None:
        with self._database() as database:
            row = database.execute(_FIND, {"key": key, "limit": max_tokens}).fetchone()
        return Reply(*row) if row else None

    async def put(self, key: str, max_tokens: int, role: str, reply: Reply) -> None:
        with self._database() as database:
            said = (reply.text, reply.reasoning, reply.finish, reply.prompt_tokens, reply.output_tokens)
            values = (key, max_tokens, role, *said)
            database.execute("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)

    async def retire(self, key: str, max_tokens: int) -> None:
        """No longer serve the reply that `get` gives. It still counts as spending."""
        with self._database() as database:
            database.execute(_RETIRE, {"key": key, "limit": max_tokens})

    async def known_weights(self, server: str) -> dict[str, list[str | None]]:
        """The weights that have stood behind a name, the latest first, each with its replies' hashes."""
        with self._database() as database:
            database.execute(_WEIGHTS)
            query = "SELECT identity, answers FROM weights WHERE server = ? ORDER BY rowid DESC"
            return {identity: json.loads(answers) for identity, answers in database.execute(query, [server])}

    async def put_weights(self, server: str, identity: str, answers: Sequence[str | None]) -> None:
        with self._database() as database:
            values = (server, identity, json.dumps(answers))
            database.execute("INSERT OR IGNORE INTO weights VALUES (?, ?, ?)", values)

    def had_setbacks(self, roles: Sequence[str], drop_reasons: Set[str]) -> bool:
        """For `runkit.Step`: whether a stage of release 0.1.0 that called `roles` may rest on a fault.

        A false alarm costs no call, as the stage is made again from the stored replies.
        """
        if roles and drop_reasons & {TOO_LONG, "request refused"}:
            return True
        with self._database() as database:
            checks = (database.execute(query, [role]) for role in roles for query in (_MISREAD, _TRUNCATED))
            return any(row[0] for rows in checks for row in rows)

    def spending(self) -> dict[str, Spending]:
        """What each role has paid for, over all runs that used this store."""
        with self._database() as database:
            rows = database.execute(
                "SELECT role, count(*), sum(prompt_tokens), sum(output_tokens) FROM replies "
                "GROUP BY role ORDER BY min(rowid)"
            ).fetchall()
        return {role: Spending(*totals) for role, *totals in rows}

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._open()
            yield self._connection
        except sqlite3.DatabaseError as error:
            fix = "free some disk space" if "disk" in str(error) else "check the file"
            raise UserError(
                f"cannot use the reply store {self.path}: {error}; {fix} and run again"
            ) from error

    def _open(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self.path, isolation_level=None, timeout=60, check_same_thread=False)
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > STORE_FORMAT:
            connection.close()
            raise UserError(f"{self.path} was written by a later release of vlmcall; upgrade to open it")
        if not version:
            connection.executescript(_SCHEMA)
        # Under WAL this survives a killed process without a flush for each reply.
        connection.execute("PRAGMA synchronous = NORMAL")
        return connection


def print_spending(title: str, spending: dict[str, Spending]) -> None:
    rows = [(role, *(f"{number:,}" for number in astuple(each))) for role, each in spending.items()]
    print_table(title, ["role", "calls", "prompt tokens", "output tokens"], rows)


def print_estimate(spending: dict[str, Spending], assumptions: str, as_json: bool) -> None:
    if as_json:
        print_json({role: asdict(each) for role, each in spending.items()})
    else:
        print_spending("Estimate", spending)
        print(assumptions)
