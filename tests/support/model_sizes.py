"""Config entries for `tiny_models` that give Qwen3-VL's published sizes, and a small one."""

from collections.abc import Sequence


def _sizes(layers: int, hidden: int, inner: int, heads: tuple[int, int, int], tower: Sequence[int]) -> dict:
    depth, tower_hidden, tower_inner, tower_heads, *deepstack = tower
    return {
        "text": dict(zip(("num_attention_heads", "num_key_value_heads", "head_dim"), heads, strict=True))
        | {"num_hidden_layers": layers, "hidden_size": hidden, "intermediate_size": inner}
        | {"vocab_size": 151_936, "max_position_embeddings": 262_144, "tie_word_embeddings": hidden == 2048},
        "vision": {"depth": depth, "hidden_size": tower_hidden, "intermediate_size": tower_inner}
        | {"num_heads": tower_heads, "deepstack_visual_indexes": deepstack, "num_position_embeddings": 2304},
    }


SIZES = {
    "small": _sizes(8, 256, 768, (4, 2, 64), (2, 128, 512, 2, 0)),
    "2B": _sizes(28, 2048, 6144, (16, 8, 128), (24, 1024, 4096, 16, 5, 11, 17)),
    "8B": _sizes(36, 4096, 12288, (32, 8, 128), (27, 1152, 4304, 16, 8, 16, 24)),
}
