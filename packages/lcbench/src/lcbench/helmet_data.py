"""HELMET's questions: from its archive, and for classification and summaries from seven hub data sets."""

import itertools
import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import runkit
from lcbench.benchmark import Question
from lcbench.sources import from_hub, read_table, unpack
from lcbench.task_suites import TaskSuite, passages, task_question
from lcbench.tokens import head, load_tokenizer
from runkit import Row, UserError

HUB = "princeton-nlp/HELMET"
TOKENIZER = "meta-llama/Llama-2-7b-hf"
DEMOS = 2
MIN_SUMMARY_TOKENS = 65_536
OMISSION = " [The rest is left out.]"


class Classes(NamedTuple):
    repository: str
    config: str
    test_split: str | None
    """None: a tenth of the training rows is held out."""
    field: str
    classes: int
    shots: dict[str, int]


CLASSES = {
    "trec_coarse": Classes("CogComp/trec", "default", "test", "coarse_label", 6, {"32k": 1600, "128k": 6600}),
    "trec_fine": Classes("CogComp/trec", "default", "test", "fine_label", 50, {"32k": 1600, "128k": 6400}),
    "banking77": Classes("PolyAI/banking77", "default", "test", "label", 77, {"32k": 1450, "128k": 5900}),
    "clinic150": Classes("clinc/clinc_oos", "plus", "validation", "intent", 151, {"32k": 1750, "128k": 7050}),
    "nlu": Classes(
        "xingkunliuxtracta/nlu_evaluation_data", "default", None, "label", 68, {"32k": 2040, "128k": 8296}
    ),
}
RULER = {"ruler_mk_2": "niah_multikey_2", "ruler_mk_3": "niah_multikey_3", "ruler_mv": "niah_multivalue"}
RAG_DEPTHS = {"nq": 6, "triviaqa": 6, "hotpotqa": 3, "popqa": 6}
SUMMARY_TOKENS = {
    "infbench_sum": {"32k": 31_368, "128k": 129_672},
    "multi_lexsum": {"32k": 32_068, "128k": 130_372},
}
SIZES = {
    "32k": {"ruler": 32_768, "json_kv": 440, "rag": 220, "rerank": 285},
    "128k": {"ruler": 131_072, "json_kv": 1800, "rag": 1000, "rerank": 1000},
}
DATA_SETS = {
    "recall": (*RULER, "json_kv"),
    "rag": (*RAG_DEPTHS,),
    "rerank": ("msmarco",),
    "icl": (*CLASSES,),
    "summary": (*SUMMARY_TOKENS,),
}


class HelmetData:
    def __init__(self, suite: TaskSuite) -> None:
        self._suite, self._settings = suite, suite.settings
        self._training: dict[str, dict[int, list[str]]] = {}

    def questions(self, task: str) -> Iterator[Question]:
        length, category, name = task.split("/")
        loaders = {"rag": self._rag, "rerank": self._rerank, "icl": self._classes, "summary": self._summaries}
        return loaders.get(category, self._recall)(task, length, name)

    def shots(self, question: Question) -> str:
        """Rounds that each hold one example of every class. They are long, so they are made when needed."""
        name = question.key["dataset"]
        chance, labels = (
            runkit.seeded(self._settings.seed, "shots", question.text),
            self._labels(name, question.text),
        )
        count, training = CLASSES[name].shots[question.key["length"]], self._training[name]
        decks = {
            label: itertools.cycle(chance.sample(texts, len(texts))) for label, texts in training.items()
        }
        rounds = (label for _ in itertools.count() for label in chance.sample(list(decks), len(decks)))
        return "\n\n".join(f"{next(decks[n])}\nlabel: {labels[n]}" for n in itertools.islice(rounds, count))

    @cached_property
    def _root(self) -> Path:
        data = self._settings.data or unpack(from_hub(HUB, "data.tar.gz") / "data.tar.gz")
        return data / "data" if (self._suite.existing(data) / "data").is_dir() else data

    def _read(self, name: str) -> Iterator[Row]:
        return self._suite.read(self._root / name)

    def _hub_file(self, repository: str, pattern: str, revision: str | None = None) -> list[Path]:
        """From the folder of the data set's name under `--data`, if there is one."""
        folder = self._root / repository.partition("/")[2] if self._settings.data else None
        folder = folder if folder and folder.is_dir() else from_hub(repository, pattern, revision=revision)
        if not (files := sorted(folder.glob(pattern))):
            raise UserError(f"{folder} has no {pattern}; add it, or choose what you have with --task")
        return files

    def _hub_rows(self, repository: str, config: str, split: str) -> Iterator[Row]:
        # The hub's Parquet copy needs none of the data set's own code.
        for file in self._hub_file(repository, f"{config}/*{split}/*.parquet", "refs/convert/parquet"):
            yield from read_table(file, [])

    def _demos(self, rows: Iterable[Row], key: str, unlike: object) -> list[Row]:
        distinct = list({row[key]: row for row in rows if str(row[key]) != str(unlike)}.values())
        chance = runkit.seeded(self._settings.seed, "demos", unlike)
        return chance.sample(distinct, min(DEMOS, len(distinct)))

    def _recall(self, task: str, length: str, name: str) -> Iterator[Question]:
        file = f"json_kv/test_k{SIZES[length]['json_kv']}_dep6.jsonl"
        if name in RULER:
            file = f"ruler/{RULER[name]}/validation_{SIZES[length]['ruler']}.jsonl"
        for group, depth, row in self._suite.draw(self._read(file), lambda row: row["line"]):
            if name in RULER:
                details = {field: row[field] for field in ("context", "query", "type_needle_v")}
                yield task_question(
                    task, group, depth, row["query"], row.get("answer") or row["outputs"], **details
                )
            else:
                demos = "".join(
                    f"Key: {key}\nCorresponding value: {value}\n\n" for key, value in row["demos"][:DEMOS]
                )
                yield task_question(
                    task, group, depth, row["question"], row["answer"], context=row["context"], demos=demos
                )

    def _rag(self, task: str, length: str, name: str) -> Iterator[Question]:
        def rows(split: str, size: int) -> Iterator[Row]:
            stem = "popqa_test" if name == "popqa" else f"{name}-{split}-multikilt"
            for row in self._read(f"kilt/{stem}_1000_k{size}_dep{RAG_DEPTHS[name]}.jsonl"):
                if name != "popqa" or math.log10(row["s_pop"]) < 3:  # only little-known subjects
                    yield {"id": row["question"], **row}

        examples = list(rows("train", 3))
        for group, depth, row in self._suite.draw(rows("dev", SIZES[length]["rag"]), lambda row: row["id"]):
            demos = "".join(
                f"{passages(demo['ctxs'])}\n\nQuestion: {demo['question']}\nAnswer: {demo['answers'][0]}\n\n"
                for demo in self._demos(examples, "id", group)
            )
            context = passages(row["ctxs"])
            yield task_question(
                task, group, depth, row["question"], row["answers"], context=context, demos=demos
            )

    def _rerank(self, task: str, length: str, name: str) -> Iterator[Question]:
        examples = list(self._read("msmarco/test_reranking_data_k10_dep3.jsonl"))
        rows = self._read(f"msmarco/test_reranking_data_k{SIZES[length]['rerank']}_dep3.jsonl")
        for group, depth, row in self._suite.draw(rows, lambda row: row["qid"]):
            demos = "".join(
                f"{_numbered(demo)}\n\nQuery: {demo['query']}\nRanking: {_best_order(demo)}\n\n"
                for demo in self._demos(examples, "qid", group)
            )
            labels = {str(context["id"]): int(context["label"]) for context in row["ctxs"]}
            details = {"context": _numbered(row), "demos": demos, "labels": labels}
            yield task_question(task, group, depth, row["query"], _best_order(row), **details)

    def _classes(self, task: str, length: str, name: str) -> Iterator[Question]:
        spec, lot = CLASSES[name], self._suite.lot
        training = list(self._hub_rows(spec.repository, spec.config, "train"))
        if spec.test_split:
            tests = list(self._hub_rows(spec.repository, spec.config, spec.test_split))
        else:
            training.sort(key=lambda row: lot(["held out", row["text"]]))
            tests = training[: math.ceil(len(training) / 10)]
            training = training[len(tests) :]
        self._training[name] = _texts_by_label(training, spec.field)
        source = runkit.fingerprint(self._training[name])
        # One question of each class in turn, so that a small draw is balanced.
        order = sorted(
            (turn, lot(text), text, label)
            for label, texts in _texts_by_label(tests, spec.field).items()
            for turn, text in enumerate(sorted(set(texts), key=lot))
        )
        for _, _, text, label in order[: self._settings.limit or self._suite.limit]:
            yield task_question(task, text, 0, text, str(self._labels(name, text)[label]), source=source)

    def _labels(self, name: str, text: str) -> list[int]:
        """Each question numbers the classes anew, so that only its examples can teach them."""
        count = CLASSES[name].classes
        return runkit.seeded(self._settings.seed, "labels", text).sample(range(count), count)

    def _summaries(self, task: str, length: str, name: str) -> Iterator[Question]:
        tokenizer = load_tokenizer(self._settings.tokenizer or TOKENIZER)
        rows, examples, keypoints = self._books() if name == "infbench_sum" else self._cases()
        rows.sort(key=lambda row: self._suite.lot(str(row["id"])))
        long = (
            row for row in rows if head(tokenizer, row["context"], MIN_SUMMARY_TOKENS - 1) != row["context"]
        )
        for row in itertools.islice(long, self._settings.limit or self._suite.limit):
            context = head(tokenizer, row["context"], SUMMARY_TOKENS[name][length])
            is_cut = context != row["context"]
            shown = "".join(f"{demo['demo'].strip()}\n\n" for demo in self._demos(examples, "id", row["id"]))
            yield task_question(
                *(task, str(row["id"]), 0, f"Summarise {row['id']}", row["reference"]),
                context=context + OMISSION if is_cut else context,
                is_cut=is_cut,
                demo=f"Summaries of other texts, as examples:\n\n{shown}The text:\n\n",
                keypoints=keypoints[row["id"]],
            )

    def _books(self) -> tuple[list[Row], list[Row], dict[object, list[str]]]:
        [file] = self._hub_file("xinrongzhang2022/infinitebench", "longbook_sum_eng.jsonl")
        rows = [
            row | {"reference": row["answer"][0], "demo": row["answer"][0]} for row in self._suite.read(file)
        ]
        points = self._read("infbench/longbook_sum_eng_keypoints.jsonl")
        return rows, list(rows), {row["id"]: row["keypoints"] for row in points}

    def _cases(self) -> tuple[list[Row], list[Row], dict[object, list[str]]]:
        def cases(split: str) -> Iterator[Row]:
            return (
                row
                for row in self._hub_rows("allenai/multi_lexsum", "v20230518", split)
                if row["summary/short"]
            )

        rows = [
            {"id": row["id"], "context": "\n\n".join(row["sources"]), "reference": row["summary/long"]}
            for row in cases("validation")
        ]
        examples = [{"id": row["id"], "demo": row["summary/short"]} for row in cases("train")]
        points = self._read("multi_lexsum/multi_lexsum_val.jsonl")
        return rows, examples, {row["id"]: row["summary/short_keypoints"] for row in points}


def _texts_by_label(rows: list[Row], field: str) -> dict[int, list[str]]:
    texts: dict[int, list[str]] = {}
    for row in rows:
        texts.setdefault(row[field], []).append(row["text"])
    return texts


def _numbered(row: Row) -> str:
    return "\n\n".join(
        f"[ID: {each['id']}] {each['title'] + ': ' if each.get('title') else ''}{each['text']}"
        for each in row["ctxs"]
    )


def _best_order(row: Row) -> str:
    return " > ".join(str(each["id"]) for each in sorted(row["ctxs"], key=lambda each: -int(each["label"])))
