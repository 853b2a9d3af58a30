from pathlib import Path

import pytest
from PIL import Image

import tracefmt
from tracefmt import Evidence


@pytest.fixture
def example_file(tmp_path):
    """A text-only example first, then a trace, no trace, and a diagram: every shape that a file mixes."""
    (tmp_path / "data/pages").mkdir(parents=True)
    pages = [Path(f"pages/{number}.jpg") for number in (1, 2)]
    for page, colour in zip(pages, ("red", "blue"), strict=True):
        Image.new("RGB", (64, 96), colour).save(tmp_path / "data" / page)
    ranked = [Evidence(page=2, score=8.5, evidence="It quotes <image> and <script>alert(1)</script>.")]
    document = tracefmt.document_parts(pages, "Which colour is last?")
    examples = [
        tracefmt.make_example("text", system=None, user=["Hello?"], answer="Hello.\x1b[2J"),
        tracefmt.make_example(
            "traced",
            system=tracefmt.system_prompt(True),
            user=document,
            answer="Blue.",
            thinking=tracefmt.trace_v2(ranked),
            meta={"branch": "text", "ranked": [{"page": 2, "score": 8.5}]},
        ),
        tracefmt.make_example(
            "plain",
            system=tracefmt.system_prompt(False),
            user=document,
            answer="Blue.",
            meta={"branch": "visual"},
        ),
        tracefmt.make_example(
            "diagram", system=None, user=[pages[0], "x?"], answer="40", thinking="180 - 140", answer_tags=True
        ),
    ]
    tracefmt.write_examples(tmp_path / "data/examples.jsonl", examples)
    return tmp_path / "data/examples.jsonl"
