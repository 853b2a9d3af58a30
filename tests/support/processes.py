"""Real servers and commands as child processes on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path


def command(name):
    """A console script of this environment."""
    return str(Path(sys.executable).with_name(name))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def started(arguments, log, **options):
    """The process and all its children are killed when the block ends."""
    with log.open("a") as output:
        process = subprocess.Popen(
            [str(each) for each in arguments], stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(is_ready, process, seconds=300):
    """True once `is_ready()` is; False if the process ends first."""
    deadline = time.monotonic() + seconds
    while process.poll() is None:
        if is_ready():
            return True
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return False


@contextlib.contextmanager
def serving(arguments, log, **options):
    """Start a server that takes --host and --port, and yield its origin once it is healthy."""
    port = free_port()

    def is_healthy():
        time.sleep(0.5)
        with (
            contextlib.suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5),
        ):
            return True
        return False

    with started([*arguments, "--host", "127.0.0.1", "--port", port], log, **options) as process:
        assert wait_until(is_healthy, process), log.read_text()[-3000:]
        yield f"http://127.0.0.1:{port}"
