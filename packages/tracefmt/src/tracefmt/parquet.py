"""Examples as Parquet with their images inside, typed so that `datasets` decodes them."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tracefmt.examples import Example

# One group is in memory at a time. Within it, an image that several examples show is stored once.
GROUP_BYTES = 32 * 2**20
GROUPS_PER_SHARD = 16

# What `datasets` would write, which takes longer to import than most exports take.
_FEATURES = {"info": {"features": {"images": {"_type": "List", "feature": {"_type": "Image"}}}}}
_PARTS = pa.list_(pa.struct({"type": pa.string(), "text": pa.string()}))
_MESSAGES = pa.list_(pa.struct({"role": pa.string(), "content": _PARTS}))


def write_file(path: Path, examples: Iterable[Example], folder: Path, *, split_reply: bool) -> None:
    _write(path, (_table(group, folder, split_reply) for group in _groups(examples, folder)))


def write_shards(out: Path, examples: Iterable[Example], folder: Path, *, split_reply: bool) -> None:
    out.mkdir(parents=True)
    tables = (_table(group, folder, split_reply) for group in _groups(examples, folder))
    for number, first in enumerate(tables):
        shard = itertools.chain([first], itertools.islice(tables, GROUPS_PER_SHARD - 1))
        _write(out / f"train-{number:05}.parquet", shard)


def _write(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(
        path,
        first.schema,
        compression="none",  # images are compressed already, and are nearly all of the file
        write_statistics=False,
        dictionary_pagesize_limit=8 * GROUP_BYTES,
        store_schema=False,  # readers then see plain bytes, not a dictionary
    ) as writer:
        writer.add_key_value_metadata({"huggingface": json.dumps(_FEATURES)})
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _groups(examples: Iterable[Example], folder: Path) -> Iterator[list[Example]]:
    """An image counts each time that it is shown, as a reader holds it so."""
    bytes_of = functools.lru_cache(maxsize=4096)(lambda name: (folder / name).stat().st_size)
    group: list[Example] = []
    size = 0
    for example in examples:
        group.append(example)
        size += sum(map(bytes_of, example.images)) + sum(len(each.text) for each in example.messages) + 1024
        if size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _table(group: list[Example], folder: Path, split_reply: bool) -> pa.Table:
    chats = [[message.model_dump() for message in example.messages] for example in group]
    spans = {"prompt": slice(-1), "completion": slice(-1, None)} if split_reply else {"messages": slice(None)}
    turns = {name: pa.array([chat[span] for chat in chats], _MESSAGES) for name, span in spans.items()}
    # Meta differs from row to row, and a column has one type.
    meta = [json.dumps(example.meta, ensure_ascii=False) for example in group]
    ids = [example.id for example in group]
    return pa.table({"id": ids, **turns, "images": _images(group, folder), "meta": meta})


def _images(group: list[Example], folder: Path) -> pa.ListArray:
    names = pa.array([example.images for example in group], pa.list_(pa.string()))
    shown = names.values.dictionary_encode()
    files = pa.array([(folder / name).read_bytes() for name in shown.dictionary.to_pylist()], pa.binary())
    fields = [pa.DictionaryArray.from_arrays(shown.indices, files), pa.nulls(len(shown), pa.string())]
    return pa.ListArray.from_arrays(names.offsets, pa.StructArray.from_arrays(fields, ["bytes", "path"]))
