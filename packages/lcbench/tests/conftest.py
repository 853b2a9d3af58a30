"""Small data sets in each benchmark's published layout, and a scripted model that can answer them."""

import base64
import csv
import io
import json
import re

import pyarrow
import pyarrow.parquet
import pymupdf
import pytest
from click.testing import CliRunner
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

import runkit
from fake_server import FakeServer
from lcbench.cli import main


def pdf(pages):
    with pymupdf.open() as document:
        for number in range(1, pages + 1):
            document.new_page(width=200, height=100).insert_text((20, 50), f"Sheet {number} of {pages}")
        return document.tobytes()


def png(shade, size=(40, 30)):
    Image.new("L", size, shade).save(encoded := io.BytesIO(), "PNG")
    return encoded.getvalue()


def b64(content):
    return base64.b64encode(content).decode()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif path.suffix == ".jsonl":
        runkit.write_jsonl(path, content)
    elif path.suffix == ".json":
        runkit.write_json(path, content)
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(content[0]), delimiter="\t")
            writer.writeheader()
            writer.writerows(content)


def asks(reply):
    """A question that tells the scripted model what to say."""
    return f"What is it? SAY[{reply}]"


def document_rows():
    cases = [
        ("a.pdf", "3", "Int", "3.9", "[2]"),
        ("b.pdf", "['red', 'blue']", "List", "('blue', 'red')", "[1, 2]"),
        ("a.pdf", "Not answerable", "None", "Not answerable", "[]"),
        ("b.pdf", "Lisbon", "Str", "Lisbon", "[1]"),
    ]
    return [
        {"doc_id": doc, "doc_type": "Brochure", "question": asks(reply), "answer": gold}
        | {"evidence_pages": pages, "evidence_sources": "['Table']", "answer_format": kind}
        for doc, gold, kind, reply, pages in cases
    ]


def write_documents(root):
    rows, files = document_rows(), {"a.pdf": pdf(3), "b.pdf": pdf(2)}
    for name, content in files.items():
        for folder in ("doc", "hub"):
            put(root / folder / "documents" / name, content)
    put(root / "doc/samples.json", rows)
    put(root / "hub/data/train-00000-of-00001.parquet", rows)
    put(root / "doc/corrections.json", [{"og_question": asks("3.9"), "question": asks("4"), "answer": "4"}])
    images = [b64(files["a.pdf"]), b64(files["b.pdf"]), "0", "1"]
    packed = [{"index": n, **row, "image": images[n]} for n, row in enumerate(rows)]
    put(root / "tsv/MMLongBench_DOC.tsv", packed)
    put(
        root / "dude/DUDE_MINI.tsv",
        [row | {"answer": row["answer"].removeprefix("Not answerable")} for row in packed],
    )
    deck = str([b64(png(shade, (1200, 900))) for shade in (10, 20)])
    slides = [(0, "Lisbon", "lisbon", deck), (1, "None", "None", "0")]
    put(
        root / "slides/SLIDEVQA_MINI.tsv",
        [
            {"index": n, "question": asks(say), "answer": gold, "image": image}
            for n, gold, say, image in slides
        ],
    )


def write_short_tasks(root):
    tables = [("vwtq", "a|b", "B||A"), ("vwtq_syn", "1000", "1,000"), ("vtabfact", 1, "True")]
    tables += [("fintabnetqa", "$5 million", "5 billion"), ("vwtq", "x", "y")]
    put(
        root / "tables/tablevqa-bench.tsv",
        [
            {"index": n, "image": b64(png(n)), "question": asks(say), "answer": gold, "split": split}
            for n, (split, gold, say) in enumerate(tables)
        ],
    )
    for name, folder in (("geoqa", "Geo170K"), ("geometry3k", "geometry3k")):
        rows = []
        for n, (gold, say) in enumerate([("140°", "140"), ("2√{3}", "2")]):
            put(root / name / (path := f"./{folder}/images/test/{n}.png"), png(n))
            question = asks(f"<think>it is 7</think><answer>{say}</answer>")
            rows.append({"image_path": path, "question": question, "ground_truth": gold})
        put(root / name / f"{name}_test_prompts.jsonl", rows)
    put(
        root / "longbench/data.json",
        [
            {"_id": str(n), "domain": "Code", "difficulty": "easy", "length": "short", "question": asks(say)}
            | {f"choice_{letter}": letter for letter in "ABCD"}
            | {"answer": "B", "context": f"start {{question}} {'word ' * 500} end"}
            for n, say in enumerate(["The correct answer is (B)", "B"])
        ],
    )


CONTEXTS = [{"title": "Title", "text": "A passage."}]


def write_mmlongbench(root):
    data, pages = root / "mmlb_data", ["docs/report/page1.png", "docs/report/page2.png"]
    for shade, name in enumerate([*pages, "cat.png", "dog.png"]):
        put(root / "mmlb_image" / name, png(shade))
    shots = [[[{"image": "cat.png", "id": 0}, {"image": "dog.png", "id": 1}]] * 2]
    classes = {"pets": {"exemplar_list": shots, "test_example": [{"image": "dog.png", "answer": 1}]}}
    summaries = {"gov": [{"section_title": "Why", "paragraphs": ["Because."]}], "lexsum": "It settled."}
    for size in ("K32", "K128"):
        for name, depths in (("infoseek", 3), ("viquae", 6)):
            rag = {"question": asks("a party"), "answer": ["art"], "image": "cat.png", "ctxs": CONTEXTS}
            put(
                data / f"vrag/{name}_{size}_dep{depths}.jsonl", [{"id": n, **rag} for n in range(25)] * depths
            )
        for name in ("cars196", "food101", "inat2021", "sun397"):
            put(data / f"ICL/{name}_{size}.json", classes)
        for name, summary in summaries.items():
            put(data / f"summ/{name}_{size}.jsonl", [{"id": "r1", "image_list": pages, "summary": summary}])
            put(data / f"summ/{name}_claims.jsonl", [{"id": "r1", "claims": ["One.", "Two."]}])
        for name in ("longdocurl", "mmlongdoc", "slidevqa"):
            asked = {"doc_name": "report", "page_list": pages, "question": asks("7")}
            put(
                data / f"documentQA/{name}_{size}.jsonl",
                [asked | {"answer": "7", "answer_format": "Integer"}],
            )
    prebuilt = {"index": 0, "question_id": "q", "question": f"See <image token> {asks('Answer: art')}"}
    prebuilt |= {"answer": "['art']", "image_path": '["cat.png"]', "source_dataset": "infoseek"}
    put(root / "port/MMLongBench_32K.tsv", [prebuilt | {"extra_info": json.dumps({"answer": ["art"]})}])
    put(root / "port/mmlb_image/cat.png", png(0))


def write_helmet(root):
    data = root / "data"
    ranked = [{"id": str(n), "text": "A passage.", "label": label} for n, label in enumerate([0, 2, 1])]
    for tokens, keys, passages, candidates in ((32768, 440, 220, 285), (131072, 1800, 1000, 1000)):
        needles = {
            "context": asks("11 22"),
            "query": "key",
            "type_needle_v": "numbers",
            "outputs": ["11", "22"],
        }
        for name in ("multikey_2", "multikey_3", "multivalue"):
            put(data / f"ruler/niah_{name}/validation_{tokens}.jsonl", [needles])
        pairs = {
            "context": "{}",
            "question": asks("v"),
            "answer": "v",
            "demos": [["k", "w"]],
            "num_kvs": keys,
        }
        put(data / f"json_kv/test_k{keys}_dep6.jsonl", [pairs])
        rag = [
            {"question": f"{n} {asks('Paris')}", "answers": ["Paris"], "ctxs": CONTEXTS, "s_pop": 9}
            for n in range(3)
        ]
        for name, depth in (("nq", 6), ("triviaqa", 6), ("hotpotqa", 3)):
            put(data / f"kilt/{name}-dev-multikilt_1000_k{passages}_dep{depth}.jsonl", rag[:1] * depth)
            put(data / f"kilt/{name}-train-multikilt_1000_k3_dep{depth}.jsonl", rag[1:])
        for size in (3, passages):
            famous = rag[2] | {"s_pop": 10**4, "answers": ["Rome"]}
            put(data / f"kilt/popqa_test_1000_k{size}_dep6.jsonl", [*rag[:2], famous])
        for size in (10, candidates):
            queries = [{"qid": qid, "query": asks("1 > 2 > 0"), "ctxs": ranked} for qid in "ab"]
            put(data / f"msmarco/test_reranking_data_k{size}_dep3.jsonl", queries)
    texts = [{"text": f"kind{n % 3} number{n}"} for n in range(20)]
    labelled = [
        row | dict.fromkeys(("coarse_label", "fine_label", "label", "intent"), n % 3)
        for n, row in enumerate(texts)
    ]
    for folder, test in [
        ("trec/default", "test"),
        ("banking77/default", "test"),
        ("clinc_oos/plus", "validation"),
    ]:
        put(data / folder / "train/0000.parquet", labelled[2:])
        put(data / folder / test / "0000.parquet", labelled[:2])
    put(data / "nlu_evaluation_data/default/train/0000.parquet", labelled)
    long = "w " * 66_000
    books = [{"id": n, "context": text, "answer": ["A plot."]} for n, text in enumerate([long, "too short"])]
    put(data / "infinitebench/longbook_sum_eng.jsonl", books)
    put(data / "infbench/longbook_sum_eng_keypoints.jsonl", [{"id": 0, "keypoints": ["One.", "Two."]}])
    case = {"id": "c", "sources": [long], "summary/short": "Short.", "summary/long": "Long."}
    for split in ("train", "validation"):
        put(data / f"multi_lexsum/v20230518/{split}/0000.parquet", [case])
    put(
        data / "multi_lexsum/multi_lexsum_val.jsonl",
        [{"id": "c", "summary/short_keypoints": ["One.", "Two."]}],
    )


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_documents(root)
    write_short_tasks(root)
    write_mmlongbench(root / "mmlb")
    write_helmet(root / "helmet")
    tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(root / "tokenizer.json"))
    return root


def scripted(chat):
    """Says what a question tells it to, learns classes from examples, and judges by equal text."""
    if "response_format" in chat.body:
        fields = chat.body["response_format"]["json_schema"]["schema"]["properties"]
        response = chat.text.partition("Response: ")[2].partition("\n\n")[0]
        is_same = f": {response}\n\nResponse" in chat.text
        values = {"answer": response.replace("(", "[").replace(")", "]"), "answer_score": int(is_same)}
        values |= {"equivalent": is_same, "abstained": response == "Not answerable"}
        values |= {"fluency": 1, "recall": 1, "precision": 2, "sentence_count": 4}
        return json.dumps({name: values[name] for name in fields})
    if kinds := re.findall(r"kind\d", chat.text[-40:]):
        return re.search(rf"{kinds[-1]} number\d+\nlabel:( \d+)", chat.text)[1]
    if "label:" in chat.text:
        return re.findall(r"label: (\d+)", chat.text)[chat.images.index(chat.images[-1])]
    said = [" A summary.", *re.findall(r"SAY\[(.*?)\]", chat.text)][-1]
    return said.replace("‹", "<").replace("›", ">")  # tags in a question arrive escaped


@pytest.fixture
def server():
    with FakeServer(scripted) as running:
        yield running


@pytest.fixture
def lcbench(tmp_path, monkeypatch):
    """Runs the command in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def invoke(*arguments, code=0):
        outcome = CliRunner().invoke(main, [str(each) for each in arguments], catch_exceptions=False)
        assert outcome.exit_code == code, outcome.output
        outcome.json = json.loads(outcome.stdout) if "--json" in arguments and outcome.stdout else None
        return outcome

    return invoke


@pytest.fixture
def run(lcbench, server, data, tmp_path):
    """`lcbench run` against the scripted server, which also judges."""
    (tmp_path / "quick.toml").write_text("[model]\ntries = 1\n")

    def invoke(benchmark, folder, *options, out="out", code=0):
        common = ["--base-url", server.url, "--recipe", "quick.toml", "--out", out, "--json"]
        return lcbench("run", benchmark, "--data", data / folder, *common, *options, code=code)

    return invoke
