"""Inputs for sweep.py, in proportion to `scale`. No other benchmark uses them."""

import random
import string
from pathlib import Path

import pymupdf
from merge_inputs import llama_shapes, write_adapter, write_pair

import runkit
import tracefmt
from geometry_teacher import write_problems
from tiny_models import tiny_model

PAGES = 20
_chance = random.Random(0)
_WORDS = ["".join(_chance.choices(string.ascii_lowercase, k=_chance.randint(2, 9))) for _ in range(5000)]
_FORMS = ["{n}°", r"{n}\sqrt{{3}}", r"\frac{{{n}}}{{7}} cm", "{n}π", "x = {n} or x = -2", "({n}, 4)", "{n}.5"]


def prose(words: int) -> str:
    return " ".join(_chance.choices(_WORDS, k=words))


def answer(number: int) -> str:
    return _FORMS[number % len(_FORMS)].format(n=number)


def reply(number: int) -> str:
    """One reply in ten has another problem's answer."""
    given = answer(number + (_chance.random() < 0.1))
    return f"<think>{prose(200)}</think><answer>{given}</answer>"


def write_pdf(path: Path, pages: int) -> None:
    with pymupdf.open() as pdf:
        for _ in range(pages):
            pdf.new_page().insert_text((50, 60), [prose(14) for _ in range(50)], fontsize=10)
        pdf.save(path)


def write_documents(folder: Path, scale: int) -> None:
    (folder / "documents").mkdir()
    names = [f"{number}.pdf" for number in range(2 * scale)]
    for name in names:
        write_pdf(folder / "documents" / name, PAGES)
    write_pdf(folder / "long.pdf", PAGES * scale)
    rows = (
        {"doc_id": name, "question": f"{prose(10)}?", "answer": prose(2), "source_pages": [1 + number]}
        for name in names
        for number in range(8)
    )
    runkit.write_jsonl(folder / "questions.jsonl", rows)


def write_examples(folder: Path, scale: int) -> None:
    """Four questions on each of many documents, whose pages are links to those that were rendered."""
    rendered = sorted((folder / "pages").glob("*/*.jpg"))
    examples = []
    for document in range(25 * scale):
        pages = [Path(f"linked/{document}/{number}.jpg") for number in range(PAGES)]
        (folder / pages[0].parent).mkdir(parents=True)
        for page, source in zip(pages, _chance.sample(rendered, PAGES), strict=True):
            (folder / page).hardlink_to(source)
        for number in range(4):
            cited = _chance.sample(range(1, PAGES + 1), 8)
            ranked = [tracefmt.Evidence(page=page, score=5, evidence=prose(30)) for page in cited]
            examples.append(
                tracefmt.make_example(
                    f"{document}-{number}",
                    system=tracefmt.system_prompt(cot=True),
                    user=tracefmt.document_parts(pages, f"{prose(10)}?"),
                    thinking=tracefmt.trace_v2(ranked),
                    answer=prose(20),
                )
            )
    tracefmt.write_examples(folder / "examples.jsonl", examples)
    tracefmt.write_examples(folder / "few.jsonl", examples[: 4 * scale])


def write_geometry(folder: Path, scale: int) -> None:
    write_problems(folder / "problems", 20 * scale)
    numbers = range(1, 500 * scale + 1)
    votes = ({"id": number, "samples": [reply(number) for _ in range(8)]} for number in numbers)
    runkit.write_jsonl(folder / "votes.jsonl", votes)
    golds = [{"image_path": f"{n}.png", "question": prose(20), "ground_truth": answer(n)} for n in numbers]
    for name in ("before", "after"):
        rows = (gold | {"response": reply(number)} for number, gold in enumerate(golds, 1))
        runkit.write_jsonl(folder / f"{name}.jsonl", rows)


def write_models(folder: Path, scale: int) -> None:
    shapes = {name: shape for name, shape in llama_shapes(scale).items() if "layers" in name}
    write_pair(folder, shapes)
    write_adapter(folder / "adapter", shapes)
    tiny_model("qwen3_vl", folder / "tiny")
    settings = "[train]\nmax_side = 256\nmin_side = 256\npack_tokens = 4096\nexamples_per_step = 4\n"
    (folder / "train.toml").write_text(f'model = "tiny"\ndata = "few.jsonl"\nout = "trained"\n{settings}')
    student = 'model = "HuggingFaceTB/SmolVLM-256M-Instruct"\ndata = "examples.jsonl"\nout = "planned"\n'
    (folder / "plan.toml").write_text(f"{student}[train]\nmax_side = 512\nmin_side = 512\n")
