"""Examples as Parquet with their images inside, typed so that `datasets` decodes them."""

import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import datasets
import pyarrow as pa
import pyarrow.parquet as pq

from tracefmt.examples import Example

# One group is in memory at a time. Within it, an image that several examples show is stored once.
GROUP_BYTES = 32 * 2**20
GROUPS_PER_SHARD = 16


def write_file(path: Path, examples: Iterable[Example], folder: Path, *, split_reply: bool) -> None:
    _write(path, _groups(examples, folder, split_reply), split_reply)


def write_shards(out: Path, examples: Iterable[Example], folder: Path, *, split_reply: bool) -> None:
    out.mkdir(parents=True)
    groups = _groups(examples, folder, split_reply)
    for number, first in enumerate(groups):
        shard = itertools.chain([first], itertools.islice(groups, GROUPS_PER_SHARD - 1))
        _write(out / f"train-{number:05}.parquet", shard, split_reply)


def _write(path: Path, groups: Iterable[list[dict[str, Any]]], split_reply: bool) -> None:
    text = datasets.Value("string")
    messages = datasets.List({"role": text, "content": datasets.List({"type": text, "text": text})})
    turns = dict.fromkeys(("prompt", "completion") if split_reply else ("messages",), messages)
    columns = {"id": text, **turns, "images": datasets.List(datasets.Image()), "meta": text}
    schema = datasets.Features(columns).arrow_schema
    with pq.ParquetWriter(path, schema, dictionary_pagesize_limit=8 * GROUP_BYTES) as writer:
        for rows in groups:
            writer.write_table(pa.Table.from_pylist(rows, schema))


def _groups(examples: Iterable[Example], folder: Path, split_reply: bool) -> Iterator[list[dict[str, Any]]]:
    rows: list[dict[str, Any]] = []
    size = 0
    for example in examples:
        images = [(folder / name).read_bytes() for name in example.images]
        messages = [message.model_dump() for message in example.messages]
        turns = (
            {"prompt": messages[:-1], "completion": messages[-1:]} if split_reply else {"messages": messages}
        )
        # Meta differs from row to row, and a column has one type.
        meta = json.dumps(example.meta, ensure_ascii=False)
        rows.append({"id": example.id, **turns, "images": [{"bytes": data} for data in images], "meta": meta})
        size += sum(map(len, images)) + sum(len(message.text) for message in example.messages) + 1024
        if size >= GROUP_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
