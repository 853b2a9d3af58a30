"""Drawn pages, questions about them and random Qwen3-VL models, for the training benchmarks."""

import random
import sys
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

import tracefmt

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

_WORDS = "the total revenue of each segment in table figure rose fell by percent during year and was".split()  # noqa: SIM905


def words(generator: random.Random, count: int) -> str:
    return " ".join(generator.choices(_WORDS, k=count))


def draw_page(path: Path, side: int, generator: random.Random) -> None:
    page = Image.new("RGB", (round(side * 8.5 / 11), side), "white")
    lines = (words(generator, side // 45) for _ in range(side // 16))
    ImageDraw.Draw(page).multiline_text((30, 30), "\n".join(lines), fill="black")
    page.save(path, quality=90)


def write_documents(folder: Path, pages: Sequence[int], questions: int, side: int) -> Path:
    """An example file with `questions` questions about each document, and replies of about 150 bytes."""
    folder.mkdir(parents=True)
    generator, examples = random.Random(0), []
    for document, count in enumerate(pages):
        images = [Path(f"{document}-{page}.jpg") for page in range(count)]
        for image in images:
            draw_page(folder / image, side, generator)
        examples += [
            tracefmt.make_example(
                f"{document}-{question}",
                system=tracefmt.system_prompt(cot=True),
                user=tracefmt.document_parts(images, f"{words(generator, 8)}?"),
                thinking=f"Page 1: {words(generator, 17)}",
                answer=words(generator, 5),
            )
            for question in range(questions)
        ]
    tracefmt.write_examples(folder / "examples.jsonl", examples)
    return folder / "examples.jsonl"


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
