"""An example file in the forms that other tools load."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import jinja2

import runkit
from tracefmt.checks import validate_file
from tracefmt.examples import FORMAT_VERSION, Example, read_examples, without_thinking
from tracefmt.stats import summarize

Format = Literal["parquet", "datasets", "trl", "swift"]


def export(path: Path, out: Path, format: Format = "parquet", *, thinking: bool = True) -> int:
    """Write a new folder with the data and its card, and return the number of examples.

    `parquet` is what `datasets` loads, so the two are one. An `out` that ends in `.parquet` is a single file
    with no card. Without `thinking`, traces and the control token are left out.
    """
    out = out.absolute()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise runkit.UserError(f"{out} already exists; delete it, or export to another place")
    if format == "swift" and out.suffix == ".parquet":
        raise runkit.UserError("the swift format is a folder of JSONL; give a folder's name")
    checked = validate_file(path)
    if checked.problems:
        raise runkit.UserError(f"{checked.problems[0]} (`tracefmt validate` lists every problem)")

    def examples() -> Iterator[Example]:
        return read_examples(path) if thinking else map(without_thinking, read_examples(path))

    folder = path.absolute().parent
    with runkit.atomic_path(out) as partial:
        if format == "swift":
            runkit.write_jsonl(partial / "train.jsonl", (_swift_row(each, folder) for each in examples()))
        else:
            try:
                from tracefmt import parquet
            except ModuleNotFoundError as error:
                raise runkit.UserError(f"{error.name} is missing; install tracefmt's export extra") from error
            if out.suffix == ".parquet":
                parquet.write_file(partial, examples(), folder, split_reply=format == "trl")
                return checked.examples
            parquet.write_shards(partial / "data", examples(), folder, split_reply=format == "trl")
        card = _card(out.name, format, summarize(examples()))
        (partial / "README.md").write_text(card, encoding="utf-8")
    return checked.examples


def _swift_row(example: Example, folder: Path) -> dict[str, Any]:
    messages = [
        {
            "role": message.role,
            "content": "".join("<image>" if part.text is None else part.text for part in message.content),
        }
        for message in example.messages
    ]
    return {"messages": messages, "images": [str((folder / name).resolve()) for name in example.images]}


def _card(name: str, format: Format, stats: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tracefmt", "templates"), trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters["cell"] = _markdown_text
    card = environment.get_template("card.md")
    return card.render(name=_markdown_text(name), format=format, stats=stats, version=FORMAT_VERSION)


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&]", r"\\\g<0>", runkit.one_line(text or "-", 60))
