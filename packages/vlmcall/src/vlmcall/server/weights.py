"""Which weights a server holds, from the `root` that it lists: the model as its command line named it."""

import contextlib
import os
import re
from pathlib import Path
from urllib.parse import urlsplit

import psutil

from runkit import fingerprint, weights_identity
from vlmcall.server.access import is_loopback

_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_FOLDER_WORD = re.compile(
    r"(?<![a-z])(merged?|models?|checkpoints?|ckpts?|weights|runs?|out(put)?s?|train(ed)?|(fine)?tuned|final"
    r"|sft|grpo|lora|exports?|saves?|step|latest|best)(?![a-z])",
    re.IGNORECASE,
)
_MODEL_SIZE = re.compile(r"\d[BM](?![a-z])", re.IGNORECASE)


def served_weights(root: str | None, url: str) -> str | None:
    """A hub name, or a folder that we can see. A path such as /model in a container could hold anything."""
    if not root:
        return None
    # Folders first: `run/merged` has the form of a hub name.
    if folder := _folder(root, url):
        return fingerprint(str(folder.resolve()), weights_identity(folder))
    return root if _HUB_NAME.fullmatch(root) else None


def is_anonymous(root: str | None, url: str) -> bool:
    """Whether other weights could be served without a change in `root` or the model's name."""
    if not root:
        return not url.lower().startswith("https:")  # a hosted API gives new weights a new name
    return not (_folder(root, url) or is_hub_name(root, url))


def is_hub_name(root: str, url: str) -> bool:
    """A relative folder that we cannot see has the form of a hub name, though seldom its words."""
    has_its_words = not _FOLDER_WORD.search(root) and (is_loopback(url) or _MODEL_SIZE.search(root))
    return bool(_HUB_NAME.fullmatch(root) and has_its_words and not _folder(root, url))


def _folder(root: str, url: str) -> Path | None:
    folder = Path(root) if Path(root).is_absolute() else _working_folder(url) / root
    return folder if os.path.isdir(folder) else None  # noqa: PTH112


def _working_folder(url: str) -> Path:
    """The server's, if it is this user's process on this host. Otherwise ours is the best guess."""
    address = urlsplit(url)
    if is_loopback(url):
        with contextlib.suppress(psutil.Error):
            for each in psutil.net_connections("tcp"):
                if each.pid and each.status == psutil.CONN_LISTEN and each.laddr[1:] == (address.port,):
                    return Path(psutil.Process(each.pid).cwd())
    return Path()
