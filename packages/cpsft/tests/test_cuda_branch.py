"""The GPU's code path, as far as a CPU can run it. test_long_documents.py has its peak memory."""

import contextlib
from collections import Counter
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.testing._internal.distributed.fake_pg import FakeStore

import cpsft
import tracefmt
from cpsft.attention import kernels
from cpsft.families import load_family
from cpsft.measure import Ruler
from cpsft.model import PackedModel
from cpsft.shards import Loader
from cpsft.tower import Tower
from cpsft.world import Ring
from flash_contract import cuda_branch
from tiny_models import FAMILIES, tiny_model
from training_checks import mixed_examples, noise_image, packed_gradients, relative_error, stock_gradients

GPU_SETTINGS = {"precision": "bf16", "activation_checkpointing": True, "examples_per_step": 6}


def errors(family, folder):
    """Of the GPU branch's gradients, and of the stock model's in bf16, against the stock model's in fp32."""
    model = tiny_model(family, folder / "model", dtype=torch.bfloat16, text={"initializer_range": 0.1})
    data = mixed_examples(folder / "data", images=family != "text")
    training = cpsft.Training(**GPU_SETTINGS, train_tower=True)
    with cuda_branch() as calls:
        _, ours = packed_gradients(cpsft.TrainConfig(model=str(model), data=data, out=folder, train=training))
    assert calls["backward"]
    exact, rounded = (stock_gradients(model, data, dtype)[1] for dtype in (torch.float32, torch.bfloat16))
    return relative_error(ours, exact), relative_error(rounded, exact)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_are_as_close_as_stock_bf16s(family, tmp_path):
    ours, stock = errors(family, tmp_path)
    assert ours < 1.5 * stock


def test_a_wrong_mask_or_length_would_be_noticed(tmp_path, monkeypatch):
    varlen = kernels._varlen
    monkeypatch.setattr(kernels, "_varlen", lambda wave: (*varlen(wave)[:5], True))
    ours, stock = errors("qwen3_vl", tmp_path / "mask")
    assert not ours < 1.5 * stock
    monkeypatch.setattr(kernels, "_varlen", lambda wave: (*varlen(wave)[:2], 1, *varlen(wave)[3:]))
    with pytest.raises(AssertionError):
        errors("qwen3_vl", tmp_path / "length")


def transfers(config, rank, size, device):
    """What one rank of a ring sends and receives for a pack. Fake CUDA tensors have no backward pass."""
    family, log = load_family(config.model), []
    [pack] = cpsft.plan(config).stages[0].steps[0]

    def send_and_receive(operations):
        assert all(each.tensor.is_contiguous() and each.tensor.device == device for each in operations)
        log.append([(each.peer, each.tensor.shape, each.tensor.dtype) for each in operations])
        return []

    def all_to_all(result, rows, received, sent, group):
        assert result.device == rows.device == device
        assert (len(rows), len(result)) == (sum(sent), sum(received))
        log.append({"sent": sent, "received": received})

    def cached_features(loader, view):
        rows = (family.image_tokens(family.grid(view.size, view.canvas)) == family.image_id).sum()
        return torch.empty(int(rows), family.feature_width, dtype=torch.bfloat16)

    with contextlib.ExitStack() as stack:
        dist.init_process_group("fake", rank=rank, world_size=size, store=FakeStore())
        stack.callback(dist.destroy_process_group)
        stack.enter_context(
            mock.patch.multiple(dist, batch_isend_irecv=send_and_receive, all_to_all_single=all_to_all)
        )
        stack.enter_context(mock.patch.object(Loader, "_image", cached_features))
        if device.type == "cuda":
            stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        with device:
            stock = family.auto_class.from_config(family.config, dtype=torch.bfloat16)
        ring = Ring(rank, size, dist.group.WORLD)
        model = PackedModel(family, stock, config.train, ring, recompute=True).train()
        shard = Loader(Ruler(family, config.train), config.train, ring, device, model.tower.cache).load(pack)
        with torch.set_grad_enabled(device.type == "meta"):
            loss = model(shard)
        if loss.requires_grad:
            loss.backward()
        assert loss.device == device
    return log


@pytest.mark.parametrize("device", ["cuda:0", "meta"])
@pytest.mark.parametrize("attention", ["ring", "all-gather"])
def test_every_tensor_is_on_its_gpu_and_the_ranks_transfers_meet(attention, device, configure):
    config = configure("qwen2_5_vl", examples_per_step=6, attention=attention)
    logs = [transfers(config, rank, 3, torch.device(device)) for rank in range(3)]
    assert len(logs[0]) >= 3
    # NCCL ignores tags, so each rank's n-th transfer must meet its peers' n-th.
    for together in zip(*logs, strict=True):
        for rank, own in enumerate(together):
            if isinstance(own, dict):
                assert own["sent"] == [other["received"][rank] for other in together]
            else:
                (peer, *sent), _ = own
                assert together[peer][1] == (rank, *sent)


def test_features_that_stay_on_the_host_would_be_noticed(configure, monkeypatch):
    monkeypatch.setattr(Tower, "_features", lambda tower, view, image, device: image)
    with pytest.raises(RuntimeError, match="device"):
        transfers(configure("qwen2_5_vl", examples_per_step=6), 0, 3, torch.device("cuda:0"))


class Waits(TorchFunctionMode):
    """Counts the calls that make Python wait for a GPU, apart for the tower."""

    BLOCKING = frozenset({"item", "tolist", "cpu", "numpy", "nonzero", "__bool__", "__int__", "__float__"})

    def __init__(self):
        super().__init__()
        self.counts, self.part = Counter(), "decoder"

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = getattr(function, "__name__", "")
        picks_by_mask = name == "__getitem__" and any(
            getattr(index, "dtype", None) == torch.bool for index in torch.utils._pytree.tree_leaves(args[1])
        )
        self.counts[self.part] += name in self.BLOCKING or picks_by_mask
        return function(*args, **(kwargs or {}))


def waits_and_launches(folder, layers, pages, questions):
    """For one pack of one document, forward and backward."""
    folder.mkdir()
    images = [noise_image(folder / f"{page}.png", (64, 96), page) for page in range(pages)]
    examples = (
        tracefmt.make_example(f"{n}", system=None, user=[*images, f"{n}?"], answer="So.")
        for n in range(questions)
    )
    tracefmt.write_examples(folder / "examples.jsonl", examples)
    base = tiny_model("qwen3_vl", folder / "model", text={"num_hidden_layers": layers})
    training = cpsft.Training(examples_per_step=questions)
    config = cpsft.TrainConfig(model=str(base), data=folder / "examples.jsonl", out=folder, train=training)
    family, [pack] = load_family(base), cpsft.plan(config).stages[0].steps[0]
    stock = family.auto_class.from_config(family.config, dtype=torch.bfloat16)
    model = PackedModel(family, stock, training, Ring(), recompute=True).train()
    shard = Loader(Ruler(family, training), training, Ring(), torch.device("cpu"), model.tower.cache).load(
        pack
    )
    waits = Waits()
    model.tower.register_forward_pre_hook(lambda *_: setattr(waits, "part", "tower"))
    model.tower.register_forward_hook(lambda *_: setattr(waits, "part", "decoder"))
    with cuda_branch() as launches, waits:
        model(shard).backward()
    return waits.counts, launches


def test_waits_and_attention_launches_do_not_grow_with_a_pack(tmp_path):
    small, small_launches = waits_and_launches(tmp_path / "small", layers=2, pages=1, questions=2)
    large, large_launches = waits_and_launches(tmp_path / "large", layers=4, pages=5, questions=8)
    # In each layer, one call for the segments and one for the shared prefix; forward is done twice.
    assert small_launches == {"forward": 2 * 2 * 2, "backward": 2 * 2}
    assert large_launches == {"forward": 4 * 2 * 2, "backward": 4 * 2}
    assert large["decoder"] == small["decoder"] <= 4
    assert 0 < large["tower"] <= 5 * small["tower"] <= 5 * 16
