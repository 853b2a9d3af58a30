import json

import pymupdf
import pytest
from click.testing import CliRunner
from PIL import Image

import runkit
from pagescore import Source
from pagescore.cli import main

XFA = b'<xdp:xdp xmlns:xdp="http://ns.adobe.com/xdp/"><template/></xdp:xdp>'


def write(path, *, attached=False, xfa=False, field=False, **catalog):
    document = pymupdf.open()
    page = document.new_page()
    page.insert_text((72, 72), path.name)
    if attached:
        document.embfile_add("report.pdf", document.tobytes())
    if field:
        widget = pymupdf.Widget()
        widget.field_type, widget.field_name = pymupdf.PDF_WIDGET_TYPE_TEXT, "name"
        widget.rect = pymupdf.Rect(72, 100, 200, 120)
        page.add_widget(widget)
    if xfa:
        document.update_object(stream := document.get_new_xref(), "<<>>")
        document.update_stream(stream, XFA)
        catalog["AcroForm/XFA"] = f"{stream} 0 R"
    for key, value in catalog.items():
        document.xref_set_key(document.pdf_catalog(), key, value)
    document.save(path)


def render(folder):
    arguments = ["render", str(folder), "--out", str(folder / ".pages"), "--max-side", "220", "--json"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return {row["doc_id"]: row for row in json.loads(result.stdout)}


def store_as_first_release(path, size, folder):
    pages = folder / ".pages" / f"{Source.at(path).digest()[:20]}-220"
    pages.mkdir(parents=True)
    Image.new("RGB", size).save(pages / "0001.jpg")
    record = {"bytes": (pages / "0001.jpg").stat().st_size, "blank": False, "warning": ""}
    runkit.write_json(pages / "pages.json", {"format_version": 1, "page_count": 1, "pages": {"1": record}})


def test_a_cover_sheet_never_passes_as_the_document(tmp_path):
    write(tmp_path / "portfolio.pdf", attached=True, Collection="<</Type/Collection/View/D>>")
    write(tmp_path / "stored.pdf", attached=True, Collection="<</View/T>>")
    store_as_first_release(tmp_path / "stored.pdf", (170, 220), tmp_path)
    write(tmp_path / "dynamic.pdf", xfa=True, field=True, NeedsRendering="true")
    write(tmp_path / "fieldless.pdf", xfa=True)
    write(tmp_path / "static.pdf", xfa=True, field=True, NeedsRendering="false")
    write(tmp_path / "attachment.pdf", attached=True)
    assert {name: row.get("error", "").partition(":")[0] for name, row in render(tmp_path).items()} == {
        "portfolio.pdf": "a PDF portfolio",
        "stored.pdf": "a PDF portfolio",
        "dynamic.pdf": "an XFA form",
        "fieldless.pdf": "an XFA form",
        "static.pdf": "",
        "attachment.pdf": "",
    }


@pytest.mark.parametrize(
    ("options", "is_stored", "size"),
    [({}, False, (169, 220)), ({}, True, (169, 220)), ({"tiffinfo": {274: 6}}, False, (220, 169))],
    ids=["upright", "stored squashed", "turned"],
)
def test_a_fax_has_its_true_shape(options, is_stored, size, tmp_path):
    Image.new("1", (1728, 1078), 1).save(tmp_path / "fax.tif", dpi=(204, 98), compression="group3", **options)
    if is_stored:
        store_as_first_release(tmp_path, (220, 137), tmp_path)
    [row] = render(tmp_path).values()
    assert Image.open(tmp_path / ".pages" / row["folder"] / "0001.jpg").size == size


def test_a_link_to_itself_is_named_and_stops_no_other(tmp_path):
    write(tmp_path / "good.pdf")
    (tmp_path / "loop.pdf").symlink_to("loop.pdf")
    rows = render(tmp_path)
    assert rows["good.pdf"]["pages"] == 1
    assert "symbolic links" in rows["loop.pdf"]["error"]
