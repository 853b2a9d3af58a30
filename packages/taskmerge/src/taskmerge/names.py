"""What a tensor's name says about it, across versions of transformers."""

import re
from collections import defaultdict
from collections.abc import Collection

# Versions and wrappers move a model's parts under other prefixes and leave the rest of each name alone.
_RENAMES = [
    (r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.", ""),
    (r"^((module|model|language_model|transformer|timm_model|\w*bert\w*)\.)+", ""),
    (r"^(\w+_tower\.)vision_model\.", r"\1"),
    (r"^(vision_model|text_model)\.", ""),
    (r"^embed_out\.", "lm_head."),
    (r"LayerNorm\.gamma$", "LayerNorm.weight"),
    (r"LayerNorm\.beta$", "LayerNorm.bias"),
    (r"\.parametrizations\.weight\.original0$", ".weight_g"),
    (r"\.parametrizations\.weight\.original1$", ".weight_v"),
]
_TOWER = re.compile(r"\b(?:vision_model|text_model)\b")

EMBEDDING = re.compile(r"(^|\.)(embed_tokens|embed_in|wte|shared|(word_|tok_|backbone\.)embeddings)\.weight$")
# The model's own output layer, not that of a draft or speech model inside it.
HEAD = re.compile(
    r"^((_orig_mod|module|model|language_model|llm)\.)*"
    r"(lm_head|embed_out|proj_out|(lm_head|cls\.predictions)\.decoder)\.weight$"
)
HEAD_BIAS = re.compile(r"(^|\.)(lm_head|predictions)(\.decoder)?\.bias$")
# Constants that older versions saved and newer ones compute.
STALE_BUFFER = re.compile(r"\.(rotary_emb\.inv_freq|position_ids|(attn|attention)\.(masked_)?bias)$")
# One of them is a huge negative number, which fp16 holds as minus infinity.
MASK_VALUE = re.compile(r"\.(attn|attention)\.masked_bias$")


def has_token_rows(name: str) -> bool:
    return any(kind.search(name) for kind in (EMBEDDING, HEAD, HEAD_BIAS))


def match_names(names: Collection[str], wanted: Collection[str]) -> dict[str, str]:
    """Pair each of `names` with the one of `wanted` that it stands for, where there is exactly one."""
    matched = {name: name for name in names if name in wanted}
    ours, theirs = ([name for name in side if name not in matched] for side in (names, wanted))
    # The plainest spelling comes last, as it can make two towers' names alike.
    for depth in range(1, len(_RENAMES) + 1):
        groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, unmatched in enumerate((ours, theirs)):
            for name in unmatched:
                groups[_respelled(name, depth)][side].append(name)
        matched |= {one[0]: other[0] for one, other in groups.values() if len(one) == len(other) == 1}
        taken = set(matched.values())
        ours, theirs = [n for n in ours if n not in matched], [n for n in theirs if n not in taken]
        if not ours:
            break
    return {
        name: other
        for name, other in matched.items()
        if len(set(_TOWER.findall(f"{name} {other}"))) < 2 or name == other
    }


def _respelled(name: str, depth: int) -> str:
    for pattern, replacement in _RENAMES[:depth]:
        name = re.sub(pattern, replacement, name)
    return name
