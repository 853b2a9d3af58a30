"""Examples, a reference trainer of stock transformers calls, and many cases run on one set of ranks."""

import math
import pickle
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

import tracefmt
from cpsft.families import load_family
from cpsft.launch import local_ranks, wait_for
from cpsft.loop import StageRun
from cpsft.measure import Ruler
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


def stock_inputs(processor, example, folder):
    """One example through the processor, with labels from the lengths of its prompts."""
    images = [Image.open(folder / name).convert("RGB") for name in example.images]
    messages = example.to_row()["messages"]
    tokenizer = getattr(processor, "tokenizer", processor)
    options = {"images": images} if images else {}
    if images and isinstance(processor, transformers.Idefics3Processor):
        tile = processor.image_processor.max_image_size["longest_edge"]
        options["size"] = {"longest_edge": math.ceil(max(max(image.size) for image in images) / tile) * tile}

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


def stock_backward(model, processor, examples, folder):
    """The mean loss over the examples' assistant tokens, one unpacked example at a time."""
    batches = [stock_inputs(processor, example, folder) for example in examples]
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
    loss = stock_backward(model.to(device), processor, list(tracefmt.read_examples(data)), data.parent)
    return loss, {
        name: value.grad.float() for name, value in model.named_parameters() if value.grad is not None
    }


def stage_run(config, world):
    ruler = Ruler(load_family(config.model), config.train)
    plan = make_plan(config, ruler)
    return StageRun(plan.stages[0], ruler, plan.costs, ruler.family.folder, world), plan.stages[0]


def packed_gradients(config):
    """The loss and gradients of the first step, summed over the ranks."""
    with joined_world() as world:
        run, stage = stage_run(config, world)
        loss, _ = run.accumulate(stage.steps[0], run.loader.stream(run.own_packs(stage.steps[0])))
        by_parameter = {id(parameter): grad for parameter, grad in run.engine.summed_gradients()}
        stored = run.model.stored.items()
        gradients = {name: by_parameter[id(value)] for name, value in stored if id(value) in by_parameter}
        return world.sum([loss])[0], gradients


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
        done = {name: function(*arguments) for name, (function, *arguments) in todo.items()}
        (work / f"results-{everyone.rank}").write_bytes(pickle.dumps(done))
