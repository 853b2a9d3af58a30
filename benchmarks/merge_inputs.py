"""Synthetic checkpoints for the merge benchmark: a Llama of 1.17B parameters, and a fine-tune of it."""

import json
import math
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from taskmerge.tensors import write_header

HIDDEN, MLP, KEY_VALUE, VOCABULARY, LAYERS = 2048, 5632, 256, 49152, 22
POOL = 2**21
Shapes = dict[str, tuple[int, ...]]


def llama_shapes(layers: int = LAYERS) -> Shapes:
    layer = {
        "input_layernorm": (HIDDEN,),
        "self_attn.q_proj": (HIDDEN, HIDDEN),
        "self_attn.k_proj": (KEY_VALUE, HIDDEN),
        "self_attn.v_proj": (KEY_VALUE, HIDDEN),
        "self_attn.o_proj": (HIDDEN, HIDDEN),
        "post_attention_layernorm": (HIDDEN,),
        "mlp.gate_proj": (MLP, HIDDEN),
        "mlp.up_proj": (MLP, HIDDEN),
        "mlp.down_proj": (HIDDEN, MLP),
    }
    return {
        "model.embed_tokens.weight": (VOCABULARY, HIDDEN),
        **{f"model.layers.{n}.{part}.weight": shape for n in range(layers) for part, shape in layer.items()},
        "model.norm.weight": (HIDDEN,),
        "lm_head.weight": (VOCABULARY, HIDDEN),
    }


def write_pair(folder: Path, shapes: Shapes) -> tuple[Path, Path]:
    """Weights from N(0, 0.02) and an update from N(0, 0.001), cut from one pool to save time."""
    random = np.random.default_rng(0)
    base = random.standard_normal(2 * POOL, np.float32) * np.float32(0.02)
    tuned = base + random.standard_normal(2 * POOL, np.float32) * np.float32(0.001)
    return _write(folder / "base", shapes, base), _write(folder / "tuned", shapes, tuned)


def _write(folder: Path, shapes: Shapes, values: np.ndarray) -> Path:
    folder.mkdir(parents=True)
    pool = (values.view(np.uint32) >> 16).astype(np.uint16)
    path = folder / "model.safetensors"
    layout = {name: ("BF16", shape) for name, shape in shapes.items()}
    tensors = write_header(path, layout, alignment=8)  # as the safetensors library does
    with path.open("r+b") as file:
        for tensor in tensors:
            file.seek(tensor.offset)
            shift = zlib.crc32(tensor.name.encode()) % POOL
            for start in range(0, math.prod(tensor.shape), POOL):
                file.write(pool[shift : shift + min(POOL, tensor.size - start)].data)
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "hidden_size": HIDDEN,
        "intermediate_size": MLP,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "num_hidden_layers": sum(name.endswith("q_proj.weight") for name in shapes),
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": False,
        "dtype": "bfloat16",
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def write_adapter(folder: Path, shapes: Shapes, rank: int = 16) -> Path:
    """A LoRA on every projection."""
    folder.mkdir()
    random = np.random.default_rng(1)
    factors = {
        f"base_model.model.{name.removesuffix('weight')}lora_{factor}.weight": (
            random.standard_normal(size, np.float32) * np.float32(0.01)
        )
        for name, shape in shapes.items()
        if "_proj" in name
        for factor, size in (("A", (rank, shape[1])), ("B", (shape[0], rank)))
    }
    save_file(factors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank}
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder
