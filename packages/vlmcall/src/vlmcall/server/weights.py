"""Which weights a server holds, from the `root` that it lists: the model as its command line named it."""

import contextlib
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from runkit import fingerprint, weights_identity


def served_weights(root: str | None, url: str) -> str | None:
    """A hub name, or a folder that we can see. A path such as /model in a container could hold anything."""
    if not root:
        return None
    # Folders first: `run/merged` has the form of a hub name.
    folder = Path(root) if Path(root).is_absolute() else _working_folder(url) / root
    if os.path.isdir(folder):  # noqa: PTH112
        return fingerprint(str(folder.resolve()), weights_identity(folder))
    return root if re.fullmatch(r"\w[\w.-]*/[\w.-]+", root) else None


def _working_folder(url: str) -> Path:
    """The server's, if it is this user's process on this host. Otherwise ours is the best guess."""
    address = urlsplit(url)
    if address.hostname in ("localhost", "127.0.0.1", "::1", "0.0.0.0"):
        with contextlib.suppress(psutil.Error):
            for each in psutil.net_connections("tcp"):
                if each.pid and each.status == psutil.CONN_LISTEN and each.laddr[1:] == (address.port,):
                    return Path(psutil.Process(each.pid).cwd())
    return Path()
