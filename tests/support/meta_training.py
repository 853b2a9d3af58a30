"""cpsft's own training step at full size on the meta device, and long documents to plan it on."""

import contextlib
import os
import random
from pathlib import Path
from unittest import mock

import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers.models.qwen3_vl.modeling_qwen3_vl import Qwen3VLTextModel

import tracefmt
from cpsft.families import load_family
from cpsft.loop import StageRun
from cpsft.measure import Ruler
from cpsft.packing import pack_length
from cpsft.shards import Loader
from cpsft.tower import Tower
from cpsft.world import Ring, World
from meta_device import MemoryMeter
from tiny_models import tiny_parts

LETTER = (1082, 1400)
META = torch.device("meta")
aten = torch.ops.aten


def weightless_model(folder, family="qwen3_vl", **sizes):
    for part in tiny_parts(family, **sizes):
        part.save_pretrained(folder)
    return folder


def long_documents(folder, pages, questions=8, trace=1000, *, odd_share=0.0):
    """Blank letter pages. `trace` is in bytes, give or take a tenth, and so in the tiny tokenizers' tokens.

    `questions` may be a range to draw from. `odd_share` of the examples have another system prompt.
    """
    folder.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", LETTER, "white").save(folder / "page.jpg")
    generator, examples = random.Random(0), []
    for document, count in enumerate(pages):
        names = [Path(f"{document}-{page}.jpg") for page in range(count)]
        for name in names:
            os.link(folder / "page.jpg", folder / name)
        examples += [
            tracefmt.make_example(
                f"{document}-{question}",
                system=tracefmt.system_prompt(cot=generator.random() >= odd_share),
                user=tracefmt.document_parts(names, f"{question}: what is the total?"),
                thinking="x" * round(trace * generator.uniform(0.9, 1.1)),
                answer="42",
            )
            for question in range(questions if isinstance(questions, int) else generator.choice(questions))
        ]
    tracefmt.write_examples(folder / "examples.jsonl", examples)
    return folder / "examples.jsonl"


class _IntegersOnCpu(TorchDispatchMode):
    """A tower reads the values of its grid, so its integers stay on the CPU until they meet a meta tensor."""

    in_tower = False

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator is aten._to_copy.default:
            if self.in_tower and args[0].is_cpu and not args[0].is_floating_point():
                kwargs = kwargs | {"device": args[0].device}
        elif operator is not aten.copy_.default and any(map(_is_meta, tree_leaves(args))):
            args = tree_map_only(torch.Tensor, lambda each: each.to(META) if each.ndim else each, args)
        return operator(*args, **kwargs)


def _is_meta(value):
    return isinstance(value, torch.Tensor) and value.is_meta


def _flash_attention(query, key, value, **_):
    """The kernel that a GPU picks for the tower. The meta device would write out all the scores."""
    return aten._scaled_dot_product_flash_attention(query, key, value)[0]


def _add_deep_features(model, hidden, mask, features):
    """The stock method's tensors. It picks rows by a mask, which needs values."""
    rows, hidden = hidden.new_empty(len(features), dtype=torch.long), hidden.clone()
    hidden[0, rows] = hidden[0, rows] + features
    return hidden


@contextlib.contextmanager
def _without_values(family):
    pixels, features, real_image, real_encode = {}, {}, Loader._image, Tower._encode

    def image(loader, view):
        if view.size not in pixels:
            pixels[view.size] = real_image(loader, view)
        return pixels[view.size]

    def encode(tower, inputs, device):
        # A frozen tower keeps nothing, so its first image of a size shows the peak of all.
        if id(inputs) in features and not tower.trained:
            return torch.empty(features[id(inputs)], dtype=torch.bfloat16, device=device)
        with mock.patch.object(_IntegersOnCpu, "in_tower", True):
            result = real_encode(tower, inputs, device)
        features[id(inputs)] = result.shape
        return result

    def weights(*_):
        with META:
            return family.auto_class.from_config(family.config, dtype=torch.bfloat16)

    def moments(masters, _):
        return [torch.empty_like(master) for master in masters * 2]

    with (
        mock.patch.multiple("cpsft.loop", load_weights=weights, check_names=mock.DEFAULT),
        mock.patch("cpsft.loop._dtype", return_value=torch.bfloat16),
        mock.patch("cpsft.memory.Memory.recomputes", _as_on_a_gpu),
        mock.patch("cpsft.engine.adamw", moments),
        mock.patch.object(World, "ring", lambda world, size: Ring(0, size)),
        mock.patch("cpsft.attention.ring._Hops.pass_on", _pass_on),
        mock.patch("torch.nn.functional.scaled_dot_product_attention", _flash_attention),
        mock.patch("torch.distributed.all_to_all_single", _transfer_nothing),
        mock.patch.object(Loader, "_image", image),
        mock.patch.object(Tower, "_encode", encode),
        mock.patch.object(Qwen3VLTextModel, "_deepstack_process", _add_deep_features),
    ):
        yield


def _as_on_a_gpu(memory, *_, **__):
    return memory.training.activation_checkpointing is not False


def _transfer_nothing(*_, **__):
    """Not a mock, which would keep its arguments alive."""


def _pass_on(hops, states, hop, tag):
    if hops.ring.size == 1:
        return lambda: states
    incoming = states.new_empty(hops.counts[(hop + 1) % hops.ring.size], *states.shape[1:])
    return lambda: (incoming, states)[0]  # a transfer holds what it sends


def peak_bytes(config, plan):
    """The first rank's peak over the first stage's longest pack, with gradients and Adam's moments held.

    It runs the real decoder, tower, attention and loss. Transfers between ranks only allocate.
    """
    family, stage = load_family(config.model), plan.stages[0]
    with _without_values(family):
        run = StageRun(stage, Ruler(family, config.train), plan, None, World(0, plan.machine.ranks, META))
        pack = max((pack for step in stage.steps for pack in run.placement.packs(step)), key=pack_length)
        for master in run.engine._masters:
            master.grad = torch.empty_like(master)  # as after a step's first pack
        held = [*run.model.parameters(), *run.engine._masters, *run.engine._optimizer]
        with MemoryMeter() as meter, _IntegersOnCpu():
            for tensor in [*held, *(master.grad for master in run.engine._masters)]:
                meter.hold(tensor)
            run.model.train()
            run.backward(pack, run.loader.load(pack), 1)
    return meter.peak
