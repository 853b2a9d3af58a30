"""Drawn pages, questions about them and Qwen3-VL's sizes, for the training benchmarks."""

import random
import sys
from collections.abc import Sequence
from pathlib import Path

from PIL import Image, ImageDraw

import tracefmt

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from model_sizes import SIZES as SIZES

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
