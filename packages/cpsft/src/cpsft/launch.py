"""Ranks on this machine, started as torchrun would start them but reachable over loopback only."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import torch
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from cpsft.failures import LostRank, explained
from cpsft.records import Summary
from runkit import UserError, atomic_path, note


@contextmanager
def local_ranks(count: int, arguments: Sequence[str]) -> Iterator[list[subprocess.Popen[bytes]]]:
    """Start `python ARGUMENTS` for each rank. Those still running at the end of the block are killed."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore(
        "127.0.0.1", port, None, True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    loopback = socket.if_indextoname(1)
    shared = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count)), **os.environ} | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(store.port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
    }
    with ExitStack() as stack:
        ranks = []
        for rank in map(str, range(count)):
            variables = shared | {"RANK": rank, "LOCAL_RANK": rank}
            command = [sys.executable, *arguments]
            # Standard output is kept for the parent's report.
            ranks.append(
                stack.enter_context(subprocess.Popen(command, env=variables, stdin=subprocess.PIPE, stdout=2))
            )
            stack.callback(ranks[-1].kill)
        yield ranks


def wait_for(ranks: Sequence[subprocess.Popen[bytes]]) -> int:
    """Wait until all ranks have ended or one has failed, and return that one's exit code."""
    while True:
        codes = [rank.poll() for rank in ranks]
        if any(codes) or None not in codes:
            return next(filter(None, codes), 0)
        time.sleep(0.05)


@contextmanager
def on_sigterm(action: Callable[[], object]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, lambda *_: action()))
        yield


def _terminate(ranks: Sequence[subprocess.Popen[bytes]]) -> None:
    for rank in ranks:
        rank.terminate()


def launch(count: int, job: Callable[[], Summary]) -> Summary:
    """Call `job` on each of `count` new ranks, and return what the first one returns."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps(job))
        command = ["-c", "import cpsft.launch; cpsft.launch.run_rank()", name]
        with local_ranks(count, command) as ranks, on_sigterm(lambda: _terminate(ranks)):
            code = wait_for(ranks)
        outcomes = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("outcome-*"))]
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    if code:
        raise UserError(f"a rank ended with code {code}; see its error above, or, for -9, the free memory")
    summary: Summary = outcomes[0]
    return summary


def run_rank() -> None:
    def end_with_parent() -> None:
        os.read(0, 1)  # returns when the parent's end of the pipe closes, however it died
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    folder = Path(sys.argv[1])
    job = pickle.loads((folder / "job").read_bytes())
    outcome: Summary | Exception
    try:
        outcome = job()
    except BaseException as error:  # torch's error for a checkpoint is no Exception
        if (failure := explained(error)) is None:
            raise
        if isinstance(outcome := failure, LostRank):
            time.sleep(5)  # the parent ends this rank as soon as the one with the cause has reported
    try:
        with atomic_path(folder / f"outcome-{os.environ['RANK']}") as path:
            path.write_bytes(pickle.dumps(outcome))
    except OSError as error:  # the temporary folder may be on the disk that is full
        outcome = outcome if isinstance(outcome, Exception) else error
        note(f"Error: {outcome}")
    if isinstance(outcome, Exception):
        os._exit(1)  # an orderly exit would wait for ranks that are waiting for this one
