"""The files, models and servers that the manual's commands name."""

import itertools
import shutil
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

import runkit
from fake_server import FakeServer
from geometry_teacher import Teacher, write_problems
from manual import MEMBERS
from teachers import teach, write_pdf
from vlmcall import SMALL_MODEL


def write_inputs(folder):
    for name in ("report.pdf", "slides.pdf", "reports/a.pdf", "reports/b.pdf"):
        write_pdf(folder / name, pages=2)
    (folder / "scans").mkdir()
    for name in ("figure.png", "scans/1.png"):
        Image.new("RGB", (64, 48), "white").save(folder / name)
    (folder / "questions.csv").write_text("doc_id,question,answer\nreport.pdf,How many sheets are there?,2\n")
    runkit.write_jsonl(folder / "samples.jsonl", [{"id": "half", "samples": ["1/2", "0.5"] * 4}])

    problems = [row for _, row in runkit.read_jsonl(write_problems(folder, 3))]
    lines = [problems[0].keys(), *(row.values() for row in problems)]
    (folder / "problems.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    write_problems(folder / "geoqa", 3)
    runkit.write_jsonl(
        folder / "replies.jsonl", (row | {"response": "<answer>1</answer>"} for row in problems)
    )

    for value, name in enumerate(
        ["BASE", "TUNED", "org/instruct", "org/pretrained", "cpt", "sft", "sft-start"]
    ):
        weights = {
            f"{part}.weight": np.full((2, 2), value, np.float32) for part in ("visual", "vision_tower", "up")
        }
        (folder / name).mkdir(parents=True)
        save_file(weights, folder / name / "model.safetensors")
    runkit.write_json(folder / "ADAPTER/adapter_config.json", {"peft_type": "LORA", "r": 1, "lora_alpha": 1})
    factors = {"A": np.ones((1, 2), np.float32), "B": np.ones((2, 1), np.float32)}
    adapter = {f"base_model.model.up.lora_{name}.weight": factor for name, factor in factors.items()}
    save_file(adapter, folder / "ADAPTER/adapter_model.safetensors")

    for name in ("base", "merged"):
        shutil.copytree(MEMBERS["lcbench"] / "tests/stored/v1", folder / "runs" / name)


def provide_models(words):
    """A tiny model stands in for a large one, and SmolVLM-256M for one that another page trains."""
    from tiny_models import tiny_model

    for option, name in itertools.pairwise(words):
        if option == "--student" and not Path(name).exists():
            tiny_model("qwen3_vl", Path(name))
        if option == "--model" and not Path(name).exists() and "--base-url" not in words:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).symlink_to(runkit.locate_model(SMALL_MODEL))


def scripted_server():
    geometry = Teacher()

    def respond(chat):
        if chat.body["messages"][-1]["role"] == "assistant":
            return " so it is 40.</think><answer>40</answer>"
        return (geometry if "Find angle" in chat.text else teach)(chat)

    return FakeServer(respond, model="NAME")
