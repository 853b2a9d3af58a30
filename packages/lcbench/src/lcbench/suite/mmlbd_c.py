"""MMLBD-C: MMLongBench-Doc with corrected questions and answers, from a file that you supply."""

from collections.abc import Iterator
from pathlib import Path

from lcbench.sources import find_file, from_hub, read_table
from lcbench.suite.mmlongbench_doc import FILES, HUB, MMLongBenchDoc
from runkit import Row, UserError


class CorrectedMMLongBenchDoc(MMLongBenchDoc):
    has_own_documents = False
    documents_revision = "38bceac8784469e70ad783dbf26c0b6ff08e0a9a"

    def table(self) -> Path:
        if not self.settings.data:
            raise UserError(
                "mmlbd-c needs --data: the corrected rows, or a list of og_question, question, answer"
            )
        return find_file(self.settings.data, "*correct*.tsv", "*correct*.json", *FILES)

    def rows(self, table: Path) -> Iterator[tuple[Row, Path | None]]:
        listed = [] if table.suffix.lower() == ".tsv" else list(read_table(table, []))
        corrections = {row["og_question"].strip(): row for row in listed if "og_question" in row}
        if not corrections:
            yield from super().rows(table)
            return
        beside = [path for pattern in FILES for path in sorted(table.parent.glob(pattern)) if path != table]
        unused = set(corrections)
        for row, document in super().rows(
            beside[0] if beside else find_file(from_hub(HUB, "data/*"), *FILES)
        ):
            change = corrections.get(row["question"].strip(), {})
            unused.discard(row["question"].strip())
            yield row | {name: change[name] for name in ("question", "answer") if name in change}, document
        if unused:
            self.note(f"Corrections that match no question: {len(unused)}.")


BENCHMARK = CorrectedMMLongBenchDoc
