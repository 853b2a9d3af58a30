import functools
import os
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from safetensors import SafetensorError
from torch.distributed.checkpoint import CheckpointException

import cpsft
import runkit
from cpsft.cli import main
from cpsft.corpus import lines_of
from cpsft.launch import launch

FULL = Path("/dev/full")


def raises(error):
    def work():
        raise error

    return work


def save_checkpoint():
    with FULL.open("wb", buffering=0) as file:
        torch.save(torch.zeros(10_000), file)


@pytest.mark.skipif(not FULL.exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: torch.empty(2**60, dtype=torch.uint8), "out of memory"),
        (
            raises(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")),
            "GPU is out of memory",
        ),
        (lambda: torch.save(torch.zeros(10_000), FULL), "free some space"),
        (save_checkpoint, "free some space"),
        (raises(SafetensorError("I/O error: No space left on device (os error 28)")), "free some space"),
        (raises(CheckpointException("write", {0: (OSError(28, os.strerror(28)), [])})), "free some space"),
        (raises(RuntimeError("[gloo/transport/tcp/pair.cc] Connection closed by peer")), "another rank"),
    ],
)
def test_a_full_disk_or_no_memory_is_one_line(work, cause, tmp_path, monkeypatch):
    monkeypatch.setattr(cpsft, "load_config", lambda path: None)
    monkeypatch.setattr(cpsft, "train", lambda *_, **__: work())
    result = CliRunner().invoke(main, ["train", str(tmp_path / "c.toml")], catch_exceptions=False)
    [line] = result.stderr.splitlines()
    assert cause in line


def test_a_rank_without_memory_gives_the_cause_and_its_peer_says_nothing(capfd):
    code = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
torch.empty(2**60 if os.environ["RANK"] == "1" else 1, dtype=torch.uint8)
dist.barrier()
"""
    with pytest.raises(runkit.UserError, match=r"^out of memory"):
        launch(2, functools.partial(exec, code, {}))
    assert "Traceback" not in capfd.readouterr().err


def test_training_gets_a_rows_picture_and_instruction(tmp_path, capsys):
    turns = [
        {"role": "user", "content": [{"type": "text", "text": "Q"}]},
        {"role": "assistant", "content": "A"},
    ]
    row = {"messages": turns, "image": "a.png", "system": "Be brief.", "source": "forum"}
    runkit.write_jsonl(tmp_path / "rows.jsonl", [row])
    example = lines_of(tmp_path / "rows.jsonl")[0].read()
    assert (example.images, example.messages[0].text) == (["a.png"], "Be brief.")
    assert "not used: 'source'" in capsys.readouterr().err
