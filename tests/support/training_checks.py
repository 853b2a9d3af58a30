"""Examples, a reference trainer of stock transformers calls, and many cases run on one set of ranks."""

import contextlib
import ctypes
import dataclasses
import gc
import importlib.machinery
import importlib.util
import itertools
import math
import os
import pickle
import signal
import sys
import threading
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import torch
import transformers
from PIL import Image

import cpsft
import runkit
import tracefmt
from cpsft.families import load_family
from cpsft.images import read_size
from cpsft.launch import local_ranks, wait_for
from cpsft.loop import StageRun
from cpsft.machine import find_machine
from cpsft.measure import Ruler
from cpsft.packing import items_of
from cpsft.planning import make_plan
from cpsft.world import joined_world


def noise_image(path, size, seed=0):
    pixels = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    Image.fromarray(pixels).save(path)
    return Path(path.name)


def mixed_examples(folder, *, images=True):
    """Three questions on one document, one on another, an exchange of two turns and a tiny text one."""
    folder.mkdir(parents=True, exist_ok=True)
    sizes = [(90, 130), (128, 64), (60, 60)]
    pages = [noise_image(folder / f"{seed}.png", size, seed) for seed, size in enumerate(sizes)]
    first, second = (pages[:2], pages[1:]) if images else ([], [])

    def about(document, question, answer, thinking="Page 1: a table"):
        user = tracefmt.document_parts(document, question)
        return tracefmt.make_example(
            question, system="Read <cot>", user=user, answer=answer, thinking=thinking
        )

    turns = zip(["user", "assistant"] * 2, ["2+2?", "4", "And times 3?", "It is 12."], strict=True)
    examples = [
        about(first, "What is the total?", "42"),
        about(first, "What year?", "In 1999, late.", "Page 2: a date"),
        about(first, "Who?", "Nobody"),
        about(second, "Which colour?", "Grey"),
        tracefmt.Example(id="turns", messages=[{"role": role, "content": text} for role, text in turns]),
        tracefmt.make_example("tiny", system=None, user=["a"], answer="b"),
    ]
    tracefmt.write_examples(folder / "examples.jsonl", examples)
    return folder / "examples.jsonl"


def stock_model(folder, dtype=torch.float32):
    vision = hasattr(transformers.AutoConfig.from_pretrained(folder), "vision_config")
    auto = transformers.AutoModelForImageTextToText if vision else transformers.AutoModelForCausalLM
    return auto.from_pretrained(folder, dtype=dtype), transformers.AutoProcessor.from_pretrained(folder)


def stock_inputs(processor, example, data):
    """One example of the file `data` through the processor, with labels from the lengths of its prompts."""
    images = [Image.open(data.parent / name).convert("RGB") for name in example.images]
    messages = example.to_row()["messages"]
    tokenizer = getattr(processor, "tokenizer", processor)
    options = {"images": images} if images else {}
    if images and isinstance(processor, transformers.Idefics3Processor):
        tile = processor.image_processor.max_image_size["longest_edge"]
        names = {name for each in tracefmt.read_examples(data) for name in each.images}
        longest = max(max(read_size(str(data.parent / name))) for name in names)
        options["size"] = {"longest_edge": math.ceil(longest / tile) * tile}

    def encode(turns, prompt):
        text = processor.apply_chat_template(turns, tokenize=False, add_generation_prompt=prompt)
        return processor(text=text, return_tensors="pt", **options)

    inputs = encode(messages, False)
    tokens = inputs["input_ids"][0].tolist()
    labels = torch.full_like(inputs["input_ids"], -100)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            start = encode(messages[:index], True)["input_ids"].shape[1]
            end = tokens.index(tokenizer.eos_token_id, start) + 1
            labels[0, start:end] = inputs["input_ids"][0, start:end]
    return {**inputs, "labels": labels}


def stock_backward(model, processor, examples, data):
    """The mean loss over the examples' assistant tokens, one unpacked example at a time."""
    batches = [stock_inputs(processor, example, data) for example in examples]
    counts = [int((batch["labels"] >= 0).sum()) for batch in batches]
    total = 0.0
    for batch, count in zip(batches, counts, strict=True):
        on_device = {name: value.to(model.device) for name, value in batch.items()}
        loss = model(**on_device, use_cache=False).loss * count / sum(counts)
        loss.backward()
        total += loss.item()
    return total


def stock_gradients(model_folder, data, dtype=torch.float32, device="cpu"):
    model, processor = stock_model(model_folder, dtype)
    loss = stock_backward(model.to(device), processor, list(tracefmt.read_examples(data)), data)
    return loss, {
        name: value.grad.float() for name, value in model.named_parameters() if value.grad is not None
    }


def stock_training(config):
    """The planned steps, taken by torch's AdamW on the stock model: losses, gradient norms and weights."""
    training, steps = config.train, cpsft.plan(config).stages[0].steps
    model, processor = stock_model(config.model)
    trained = [
        value for name, value in model.named_parameters() if training.train_tower or ".vis" not in name
    ]
    groups = [
        {"params": [value for value in trained if value.ndim > 1], "weight_decay": training.weight_decay},
        {"params": [value for value in trained if value.ndim < 2], "weight_decay": 0},
    ]
    assert (training.schedule, training.warmup) == ("constant", 0)
    optimizer = torch.optim.AdamW(groups, training.learning_rate, training.betas, training.eps)
    losses, norms = [], []
    for step in steps:
        for value in trained:
            value.grad = torch.zeros_like(value)
        examples = [item.line.read() for item in items_of(step)]
        losses.append(stock_backward(model, processor, examples, config.data))
        norms.append(float(torch.nn.utils.clip_grad_norm_(trained, training.clip_norm)))
        optimizer.step()
    return losses, norms, model.state_dict()


def train_with_sigterm(config, after_step):
    """Signal the last rank alone, stop, and train again. Returns the steps of each run, and the summary."""
    taken, real_step = [], StageRun.step

    def step(run, number, *rest):
        taken[-1].append(number)
        if number == after_step and run._world.rank == run._world.size - 1:
            os.kill(os.getpid(), signal.SIGTERM)
        return real_step(run, number, *rest)

    with mock.patch.object(StageRun, "step", step):
        taken.append([])
        with contextlib.suppress(runkit.Unfinished):
            cpsft.train(config)
        taken.append([])
        return taken, cpsft.train(config)


def with_partitioning(function, *arguments):
    """Call `function` with DeepSpeed's limits so low that it treats a tiny model as it does a large one."""
    from cpsft import zero

    real_config = zero._config

    def config(*settings):
        values = real_config(*settings)
        values["zero_optimization"] |= {
            "stage3_param_persistence_threshold": 0,
            "stage3_max_reuse_distance": 0,
            **dict.fromkeys(("reduce_bucket_size", "allgather_bucket_size", "sub_group_size"), 20_000),
            # Or it would fetch so far ahead that every weight waits for the backward pass.
            "stage3_max_live_parameters": 10_000,
            "stage3_prefetch_bucket_size": 3_000,
        }
        return values

    with mock.patch.object(zero, "_config", config):
        return function(*arguments)


def with_onednn(function, *arguments):
    """Call `function` with every fp32 product on oneDNN, where torch has it, and attention in small tiles."""
    with (
        mock.patch.multiple("cpsft.linear", _amd_avx512=torch.backends.mkldnn.is_available, SMALLEST=0),
        mock.patch.multiple("cpsft.attention.tiles", QUERIES=50, KEYS=37),
    ):
        return function(*arguments)


def with_inputs_on_host(function, *arguments):
    """Call `function` with every recomputed layer's input waiting on the host, as on a full GPU."""
    with mock.patch("cpsft.placement.Placement.offloaded_layers", lambda self, _: self.memory.costs.layers):
        return function(*arguments)


def train_with_late_kill(config, held_out):
    """Die while writing the model, then go on with other held-out examples."""
    with (
        mock.patch("cpsft.loop.export", side_effect=KeyboardInterrupt),
        contextlib.suppress(KeyboardInterrupt),
    ):
        cpsft.train(config)
    return train_with_sigterm(config.model_copy(update={"held_out": held_out}), None)


def share_of_weights_kept(config):
    """How much of the decoder's linear layers is still in this rank's memory after a forward pass."""
    gathered = []
    with joined_world() as world:
        run, stage = stage_run(config, world)
        shard = run.loader.load(run.own_packs(stage.steps[0])[0])
        for _ in range(2):  # until it has traced the model, DeepSpeed releases everything
            run.engine.backward(run.engine.loss(shard))
            run.engine.step(0)
        for layer in run.model.decoder.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.register_forward_pre_hook(
                    lambda layer, _: gathered.append(
                        (weakref.ref(layer.weight.untyped_storage()), layer.weight.nbytes)
                    )
                )
        loss = run.engine.loss(shard)
        kept = sum(size for storage, size in gathered if storage() is not None and storage().nbytes())
        share = kept / sum(size for _, size in gathered)
        run.engine.backward(loss)
        run.engine.close()
        return share


def stage_run(config, world, machine=None):
    """The first stage, ready to step. Unless the config says otherwise, all ranks are one ring."""
    if machine is None:
        machine = dataclasses.replace(find_machine(config.train), ranks=world.size)
        ring = {"context_parallel": config.train.context_parallel or world.size}
        config = config.model_copy(update={"train": config.train.model_copy(update=ring)})
    ruler = Ruler(load_family(config.model), config.train)
    plan = make_plan(config, ruler, machine)
    return StageRun(plan.stages[0], ruler, plan, ruler.family.folder, world), plan.stages[0]


def packed_gradients(config, machine=None):
    """The loss and gradients of the first step, summed over the ranks."""
    with joined_world() as world:
        run, stage = stage_run(config, world, machine)
        loss, _ = run.accumulate(stage.steps[0], run.loader.stream(run.own_packs(stage.steps[0])))
        by_parameter = {id(parameter): grad for parameter, grad in run.engine.summed_gradients()}
        stored = run.model.stored.items()
        gradients = {name: by_parameter[id(value)] for name, value in stored if id(value) in by_parameter}
        return world.sum([loss])[0], gradients


def activation_bytes(config):
    """What autograd keeps for the backward pass of this rank's share of the first pack."""
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with joined_world() as world:
        run, stage = stage_run(config, world)
        shard = run.loader.load(run.own_packs(stage.steps[0])[0])
        with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
            loss = run.engine.loss(shard)
        run.engine.backward(loss)
        weights = {parameter.untyped_storage().data_ptr() for parameter in run.model.parameters()}
        return sum(size for address, size in kept.items() if address not in weights)


def images_encoded(config):
    """The paths that this rank's tower encodes in the first step."""
    with joined_world() as world:
        run, stage = stage_run(config, world)
        return [
            view.path for pack in run.own_packs(stage.steps[0]) for view, _ in run.loader.load(pack).images
        ]


def memory_growth_while_loading(config):
    """The most private memory that loading adds to this rank, and the bytes of weights it then holds."""
    import deepspeed

    # glibc keeps freed blocks of under 32 MB. This returns them at once, as it does a real model's tensors.
    mmap_threshold = -3
    ctypes.CDLL(None).mallopt(mmap_threshold, 2**17)

    def private():
        memory = psutil.Process().memory_info()
        return memory.rss - memory.shared

    before, peak, loaded = private(), [0], threading.Event()

    def watch():
        while not loaded.wait(0.001):
            peak[0] = max(peak[0], private() - before)

    with joined_world() as world, mock.patch.object(deepspeed, "initialize", return_value=[None]):
        threading.Thread(target=watch).start()
        try:
            run, _ = stage_run(config, world)
        finally:
            loaded.set()
    return peak[0], sum(parameter.ds_tensor.nbytes for parameter in run.model.parameters())


def with_flash_attn_stand_in(function, config):
    """Call `function` with flash-attn's two block functions played by plain torch."""

    def blocks(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal):
        for rows, keys in zip(
            *(itertools.pairwise(cu.tolist()) for cu in (cu_seqlens_q, cu_seqlens_k)), strict=True
        ):
            rows, keys = slice(*rows), slice(*keys)
            key, value = (
                each[keys].float().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v)
            )
            scores = torch.einsum("qhd,khd->hqk", q[rows].float(), key) * softmax_scale
            if causal:
                scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
            yield rows, keys, key, value, scores

    def forward(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal, **_):
        out, lse = torch.empty_like(q), torch.empty(q.shape[1], len(q))
        for rows, _, _, value, scores in blocks(q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal):
            out[rows], lse[:, rows] = (
                torch.einsum("hqk,khd->qhd", scores.softmax(-1), value),
                scores.logsumexp(-1),
            )
        return out, lse, None, None

    def backward(
        dout, q, k, v, out, softmax_lse, dq, dk, dv, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal, **_
    ):
        for rows, keys, key, value, scores in blocks(
            q, k, v, cu_seqlens_q, cu_seqlens_k, softmax_scale, causal
        ):
            weights, grad = (scores - softmax_lse[:, rows, None]).exp(), dout[rows].float()
            spread = torch.einsum("qhd,khd->hqk", grad, value) - (grad * out[rows]).sum(-1).T[..., None]
            errors = weights * spread * softmax_scale
            dq[rows] = torch.einsum("hqk,khd->qhd", errors, key)
            for target, left, right in ((dk, errors, q[rows].float()), (dv, weights, grad)):
                target[keys] = torch.einsum("hqk,qhd->khd", left, right).unflatten(1, (k.shape[1], -1)).sum(2)

    stand_ins = {}
    for name in ("flash_attn", "flash_attn.flash_attn_interface"):
        stand_ins[name] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None))
        vars(stand_ins[name]).update(_flash_attn_varlen_forward=forward, _flash_attn_varlen_backward=backward)
    sys.modules.update(stand_ins)
    try:
        return function(config)
    finally:
        for name in stand_ins:
            del sys.modules[name]


def relative_error(values, reference):
    """Over all of `reference`'s tensors as one vector."""
    error = sum((values[name].double() - value).square().sum() for name, value in reference.items())
    return float((error / sum(value.double().square().sum() for value in reference.values())).sqrt())


def on_ranks(count, cases, folder):
    """Run `{name: (function, *arguments)}` in turn on the same ranks. Each name gets every rank's result."""
    (folder / "cases").write_bytes(pickle.dumps(cases))
    with local_ranks(count, [__file__, str(folder)]) as ranks:
        assert wait_for(ranks) == 0
    results = [pickle.loads((folder / f"results-{rank}").read_bytes()) for rank in range(count)]
    return {name: [result[name] for result in results] for name in cases}


if __name__ == "__main__":
    work = Path(sys.argv[1])
    with joined_world() as everyone:
        todo = pickle.loads((work / "cases").read_bytes())
        done = {}
        for name, (function, *arguments) in todo.items():
            gc.freeze()  # DeepSpeed collects garbage many times a run, and would walk all imports each time
            done[name] = function(*arguments)
        (work / f"results-{everyone.rank}").write_bytes(pickle.dumps(done))
