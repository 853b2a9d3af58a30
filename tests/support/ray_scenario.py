"""Builds on a two-node Ray cluster while a worker is killed, then in one process. Prints what happened.

Ray probes outside addresses, so this refuses to start unless loopback is the only network interface.
"""

import asyncio
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

from fake_server import FakeServer
from processes import command, started, wait_until
from teachers import role_of, teach, write_pdf

SET_INTERFACE_FLAGS, UP = 0x8914, 1


def main(folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with socket.socket() as handle:
        fcntl.ioctl(handle, SET_INTERFACE_FLAGS, struct.pack("16sH14x", b"lo", UP))
    # With this file, Ray does not ask cloud metadata services where it is.
    (folder / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    os.environ.update(HOME=str(folder), RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ.update(RAY_AUTH_MODE="disabled")
    from ray._private.services import psutil
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100 * 2**20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
    cluster.add_node(**node)
    for number in range(8):
        write_pdf(folder / "pdfs" / f"{number}.pdf", pages=3 + number)
    (folder / "recipe.toml").write_text(
        "documents_at_once = 2\n[model]\nconcurrency = 4\n[pages]\nmax_side = 200"
    )

    async def respond(chat):
        await asyncio.sleep(0.02)
        return teach(chat)

    def calls():
        return sum(role_of(chat) != "probe" for chat in server.requests)

    with FakeServer(respond) as server:
        build = [
            command("longdoc"),
            "build",
            folder / "pdfs",
            "--base-url",
            server.url,
            "--recipe",
            folder / "recipe.toml",
        ]
        # As the manual has it: under `uv run`, with a relative folder.
        script = 'exec uv run --no-project --offline "$@" > summary.json'
        on_ray = ["sh", "-c", script, "sh", *build, "--out", "ray", "--ray", cluster.address, "--json"]
        with started(on_ray, folder / "log", cwd=folder) as process:
            assert wait_until(lambda: server.count > 200, process), (folder / "log").read_text()
            workers = [each for each in psutil.process_iter(["cmdline"]) if "ray::_Worker" in str(each.info)]
            worker_folder = workers[0].cwd()
            workers[0].kill()
            status = process.wait(240)
        ray_calls = calls()
        subprocess.run([*build, "--out", folder / "alone"], check=True, capture_output=True)
    cluster.shutdown()
    outcome = {"status": status, "workers": len(workers), "repeated": 2 * ray_calls - calls()}
    print(json.dumps(outcome | {"uploaded": "runtime_resources" in worker_folder}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
