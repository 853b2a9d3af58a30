"""ms-swift needs an environment of its own: `nox -s swift_export` makes it and runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import tracefmt

LOAD = """
import json, sys
from swift import get_processor, get_template, load_dataset

template = get_template(get_processor(sys.argv[1], model_type="qwen3_vl"), template_type="qwen3_vl")
template.set_mode("train")
rows = [template.encode(row) for row in load_dataset([sys.argv[2]], strict=True)[0]]
decode = template.tokenizer.decode
print(json.dumps([
    {"prompt": decode(row["input_ids"]), "supervised": decode([id for id in row["labels"] if id >= 0])}
    for row in rows
]))
"""


@pytest.mark.slow
def test_swift_encodes_the_export_with_images_in_place_and_the_trace_supervised(example_file, tmp_path):
    from tiny_models import tiny_model

    tracefmt.export(example_file, tmp_path / "out", "swift")
    model = tiny_model("qwen3_vl", tmp_path / "model")
    command = [Path(os.environ["SWIFT_PYTHON"]), "-c", LOAD, model, tmp_path / "out/train.jsonl"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "USE_HF": "1", "MODELSCOPE_CACHE": str(tmp_path)}
    rows = json.loads(subprocess.check_output(command, env=environment, text=True).splitlines()[-1])
    for row, example in zip(rows, tracefmt.read_examples(example_file), strict=True):
        assert row["supervised"].strip() == example.messages[-1].text + "<|im_end|>"
        assert row["prompt"].count("<|vision_start|>") == len(example.images)
    assert "<|vision_end|>Page 2:<|vision_start|>" in rows[1]["prompt"]
