import sys
from types import SimpleNamespace

import pytest

import runkit


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A driver that answers as scripted, and a torch that finds no GPU."""

    def machine(answer, cuda="13.0"):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        torch = SimpleNamespace(version=SimpleNamespace(cuda=cuda), cuda=SimpleNamespace(is_available=bool))
        monkeypatch.setitem(sys.modules, "torch", torch)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return machine


@pytest.mark.parametrize(
    ("cuda", "words"), [("13.0", r"driver, 535\.1, .* CUDA 13\.0"), (None, "without CUDA")]
)
def test_a_gpu_that_torch_cannot_use_is_an_error_unless_it_is_hidden(cuda, words, machine, monkeypatch):
    machine("echo 535.1; echo 535.1", cuda)
    with pytest.raises(runkit.UserError, match=words):
        runkit.find_gpus()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert runkit.find_gpus() == []


def test_a_driver_without_a_gpu_means_the_cpu(machine):
    machine("echo No devices were found; exit 6")
    assert runkit.find_gpus() == []
