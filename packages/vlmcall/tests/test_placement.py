"""Where weights go, on GPUs that are described and not there."""

import os
import subprocess
import sys

import pytest
import torch
import transformers

import runkit
import vlmcall
from runkit import Gpu, GpuInUse, UserError
from tiny_models import tiny_model
from vlmcall import Models, ModelSpec, Request, Sampling, defaults, placement, user, vllm_engine
from vlmcall.checkpoint import Checkpoint

GB = 10**9
GO = Request((user("Go"),), Sampling(max_tokens=2))


def gpus(*free, total=80):
    return [Gpu("H100", (9, 0), total * GB, int(each * GB)) for each in free]


@pytest.fixture
def large(tmp_path):
    """17 GB of weights in a sparse file, and Mistral's second copy of them."""
    for name in ("model", "consolidated"):
        (tmp_path / f"{name}.safetensors").touch()
        os.truncate(tmp_path / f"{name}.safetensors", 17 * GB)
    return Checkpoint("8B", tmp_path, True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_model("text", tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize(
    ("free", "device_map", "used"),
    [
        ((79,), 0, []),
        ((12, 12), "auto", [0, 1]),
        ((79, 6, 79), "auto", [0, 2]),
        ((6, 79), 1, []),
        ((16, 8), "sequential", [0, 1]),
    ],
)
def test_weights_are_offered_only_gpus_that_can_take_their_share(free, device_map, used, large):
    placing = placement.transformers_placement(large, gpus(*free))
    assert placing["device_map"] == device_map
    assert placing.get("max_memory", {}) == {
        index: free[index] * GB - placement.MARGIN_BYTES for index in used
    }


@pytest.mark.parametrize(
    "place", [placement.transformers_placement, lambda *given: placement.vllm_placement(*given, {})]
)
def test_a_full_gpu_and_a_small_one_are_told_apart(place, large):
    with pytest.raises(
        GpuInUse, match=r"^'8B' needs (19.1|20.2) GB .* 6.0 of 80.0 GB are free; stop the server"
    ):
        place(large, gpus(6))
    with pytest.raises(vlmcall.ModelError, match=r"there are 16.0 GB; use a smaller model"):
        place(large, gpus(16, total=16))


def test_vllm_is_given_the_share_that_is_free(large):
    assert placement.vllm_placement(large, gpus(79, 1), {}) == {}
    assert 0.48 < placement.vllm_placement(large, gpus(40), {})["gpu_memory_utilization"] < 0.5
    assert placement.vllm_placement(large, gpus(16, 16, total=16), {"tensor_parallel_size": 2}) == {}
    for arguments in ({"gpu_memory_utilization": 0.6}, {"tensor_parallel_size": 2}):
        with pytest.raises(GpuInUse):
            placement.vllm_placement(large, gpus(40, 1), arguments)


async def test_a_full_gpu_stops_new_replies_and_not_stored_ones(folder, tmp_path, monkeypatch):
    async with Models(tmp_path / "replies.sqlite") as models:
        stored = await (await models.client(ModelSpec(name=str(folder)))).reply(GO)
    looks = []
    monkeypatch.setattr(runkit, "find_gpus", lambda: looks.append(1) or gpus(1))
    monkeypatch.setattr(defaults, "_has_driver", lambda: True)
    monkeypatch.setattr(defaults, "has_gpu", lambda: True)
    async with Models(tmp_path / "replies.sqlite") as models:
        client = await models.client(ModelSpec(name=str(folder)))
        assert (await client.reply(GO), looks) == (stored, [])
        with pytest.raises(GpuInUse):
            await client.reply(Request((user("New"),)))


async def test_vllm_is_not_started_on_a_full_gpu(folder, tmp_path, monkeypatch):
    find_spec = vllm_engine.importlib.util.find_spec
    monkeypatch.setattr(
        vllm_engine.importlib.util, "find_spec", lambda name: name == "vllm" or find_spec(name)
    )
    monkeypatch.setattr(vllm_engine, "_ENVIRONMENT", {})
    monkeypatch.setattr(vllm_engine, "has_gpu", lambda: True)
    monkeypatch.setattr(runkit, "find_gpus", lambda: gpus(1))
    async with Models(tmp_path / "replies.sqlite") as models:
        client = await models.client(ModelSpec(name=str(folder), engine="vllm"))
        with pytest.raises(GpuInUse):
            await client.reply(GO)


async def test_a_layer_that_is_left_for_the_disk_is_refused(folder, tmp_path, monkeypatch):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    model.hf_device_map = {"model": 0, "lm_head": "disk"}
    loaded = model, {"missing_keys": []}
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: loaded)
    monkeypatch.setattr(runkit, "find_gpus", lambda: gpus(3))
    async with Models(tmp_path / "replies.sqlite") as models:
        with pytest.raises(GpuInUse, match="needs more GPU memory"):
            await (await models.client(ModelSpec(name=str(folder)))).reply(GO)


async def test_an_old_driver_stops_a_model_here_and_not_one_on_a_server(
    folder, tmp_path, monkeypatch, serve, connect
):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 470.57\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(defaults, "has_gpu", defaults.has_gpu.__wrapped__)
    assert not defaults.has_gpu()
    async with connect(serve(["ok"])) as client:
        assert (await client.reply(GO)).text == "ok"
    async with Models(tmp_path / "replies.sqlite") as models:
        with pytest.raises(UserError, match=r"^this machine has a GPU, but"):
            await models.client(ModelSpec(name=str(folder)))


def test_with_no_driver_opening_a_model_does_not_import_torch(folder, tmp_path):
    script = f"""
import asyncio, pathlib, sys, vlmcall
models = vlmcall.Models(pathlib.Path("replies.sqlite"))
client = asyncio.run(models.client(vlmcall.ModelSpec(name={str(folder)!r})))
assert client.context_tokens == 32768 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | {"PATH": ""}, check=True)
