"""MMLongBench's questions, from its own archives or from VLMEvalKit's TSV files."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import runkit
from lcbench.benchmark import Question
from lcbench.sources import from_hub, unpack
from lcbench.task_suites import TaskSuite, passages, task_question
from lcbench.vlmevalkit import tsv_rows
from runkit import Row

HUB = "ZhaoweiWang/MMLongBench"
ARCHIVES = {"rag": "1_vrag", "icl": "3_icl", "summary": "4_summ", "docqa": "5_docqa"}
DEPTHS = {"infoseek": 3, "viquae": 6}
IMAGE_MARKER = "<image token>|<image>"


class MMLongBenchData:
    def __init__(self, suite: TaskSuite) -> None:
        self._suite, self._settings = suite, suite.settings

    def questions(self, task: str) -> Iterator[Question]:
        length, category, name = task.split("/")
        stem, folder = f"{name}_K{length[:-1]}", self._folder("mmlb_data", "0_mmlb_data")
        rows: Iterator[Row]
        if category == "rag":
            rows = (
                r
                for r in self._suite.read(folder / f"vrag/{stem}_dep{DEPTHS[name]}.jsonl")
                if '"' not in r["image"]
            )
        elif category == "icl":
            rows = self._classified(folder / f"ICL/{stem}.json")
        else:
            rows = self._suite.read(
                folder / ("summ" if category == "summary" else "documentQA") / f"{stem}.jsonl"
            )
        for group, depth, row in self._suite.draw(
            rows, lambda row: row["id"] if "id" in row else row["line"]
        ):
            text, answer, files, details = self._parts(category, name, row)
            yield self._with_images(task_question(task, group, depth, text, answer, **details), files)

    def _parts(self, category: str, name: str, row: Row) -> tuple[str, Any, list[str], Row]:
        if category == "rag":
            return row["question"], row["answer"], [row["image"]], {"context": passages(row["ctxs"])}
        if category == "icl":
            chance = runkit.seeded(self._settings.seed, "exemplars", row["id"])
            shots = [
                shot for each in chance.choice(row["exemplars"]) for shot in chance.sample(each, len(each))
            ]
            files = [shot["image"] for shot in (*shots, row)]
            return (
                "Which class is the picture?",
                row["answer"],
                files,
                {"labels": [shot["id"] for shot in shots]},
            )
        if category == "docqa":
            labels = [f"Document {Path(page).parent.name:.15}: " for page in row["page_list"]]
            text = f"In document {row['doc_name']:.15}: {row['question']}"
            return (
                text,
                row["answer"],
                row["page_list"],
                {"labels": labels, "answer_format": row["answer_format"]},
            )
        pages = [Path(page) for page in row["image_list"]]
        labels = [
            f"Document {page.parent.name:.15}, page {page.stem.rpartition('page')[2]}: " for page in pages
        ]
        summary = row["summary"]
        if not isinstance(summary, str):
            summary = "\n\n".join(
                "\n".join([f"{part['section_title']}:", *part["paragraphs"]]) for part in summary
            )
        details = {"labels": labels, "keypoints": self._claims(name, row["id"])}
        return f"Summarise {row['id']}", summary, row["image_list"], details

    def _classified(self, path: Path) -> Iterator[Row]:
        for domain, found in runkit.read_json(self._suite.existing(path)).items():
            for number, example in enumerate(found["test_example"]):
                yield {"id": f"{domain}-{number}", **example, "exemplars": found["exemplar_list"]}

    def _claims(self, name: str, document: object) -> list[str]:
        rows = self._suite.read(self._folder("mmlb_data", "0_mmlb_data") / f"summ/{name}_claims.jsonl")
        return list({str(row["id"]): row["claims"] for row in rows}[str(document)])

    def prebuilt(self, table: Path) -> Iterator[Question]:
        """VLMEvalKit's TSV, whose rows hold the published prompts in full."""
        self._suite.note("The prompts are those in the TSV file.")
        length = table.stem.rpartition("_")[2].lower()
        if length not in ("32k", "128k"):
            raise ValueError("a TSV file must be named MMLongBench_32K.tsv or MMLongBench_128K.tsv")
        for task in [task for task in self._suite.tasks() if task.startswith(length)]:
            _, category, name = task.split("/")
            rows = (r for _, r in tsv_rows(table) if r["source_dataset"] == name)
            for group, depth, row in self._suite.draw(rows, lambda row: row["question_id"]):
                extra = json.loads(row["extra_info"])
                details = {
                    "prebuilt": re.split(IMAGE_MARKER, row["question"]),
                    "answer_format": extra.get("answer_format"),
                }
                if category == "summary":
                    details["keypoints"] = self._claims(name, group)
                text, answer = (
                    re.sub(IMAGE_MARKER, "", extra.get("question", "")) or group,
                    extra.get("answer", row["answer"]),
                )
                question = task_question(task, group, depth, text, answer, **details)
                yield self._with_images(question, json.loads(row["image_path"]))

    def _folder(self, name: str, archive: str) -> Path:
        if not (data := self._settings.data):
            return unpack(from_hub(HUB, f"{archive}.tar.gz") / f"{archive}.tar.gz") / name
        beside = data.absolute().parent / name
        return beside if data.is_file() or data.absolute().name == "mmlb_data" else data / name

    def _with_images(self, question: Question, files: list[str]) -> Question:
        category = question.task.split("/")[1]
        if self._suite.unpack_to:
            folder = self._folder("mmlb_image", f"{ARCHIVES[category]}_image")
            by_length = folder / question.key["length"].upper()
            question.images = [(by_length if by_length.is_dir() else folder) / file for file in files]
        question.evidence = [len(files)] if category == "icl" else [1]
        return question
