"""One corpus of awkward files, rendered once by the command."""

import io
import json
import os

import pymupdf
import pypdfium2
import pytest
from click.testing import CliRunner
from PIL import Image, ImageChops, ImageFilter, ImageStat

from made_pdfs import BLACK_SQUARE, numbered_pdf, page, pdf, stream, text_page
from pagescore.cli import main

ODD_NAME = "odd [v2] 100% #1 報告 'x'.PDF"
LATIN_1_NAME = os.fsdecode(b"caf\xe9.pdf")
TURNED = pdf(page(entries=b"/CropBox [0 0 200 100] /Rotate 90"))


def locked(**passwords):
    with pymupdf.open(stream=numbered_pdf(1)) as document:
        return document.tobytes(encryption=pymupdf.PDF_ENCRYPT_AES_256, permissions=0, **passwords)


def form(appearance=b""):
    field = (
        b"<< /Type /Annot /Subtype /Widget /FT /Tx /T (sum) /V (4200 USD) /Rect [20 80 280 120] /F 4 %s >>"
    )
    return pdf(
        page(b"", entries=b"/Annots [3 0 R]"),
        objects=[field % b"/DA (/Helv 24 Tf 0 g)"],
        catalog=b"/AcroForm << /Fields [3 0 R] %s >>" % appearance,
    )


def encoded(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def grey(level, size=(120, 160)):
    return Image.new("L", size, level)


def files():
    upright = Image.Exif()
    upright[0x0112] = 6
    four_pages = numbered_pdf(4)
    lost_image = b"/XObject << /I 3 0 R >>"
    jpeg = (
        b"/Subtype /Image /Width 50 /Height 50 /BitsPerComponent 8 /ColorSpace /DeviceRGB /Filter /DCTDecode"
    )
    return {
        "plain.pdf": numbered_pdf(3),
        "copy.pdf": numbered_pdf(3),
        "a/report.pdf": numbered_pdf(1),
        "b/report.pdf": numbered_pdf(2),
        ODD_NAME: pdf(text_page("odd")),
        LATIN_1_NAME: pdf(text_page("latin")),
        "._plain.pdf": b"\0\5\26\7",
        "turned.pdf": TURNED,
        "repaired.pdf": TURNED.replace(b"startxref\n", b"startxref\n9"),
        "slide.pdf": pdf(page(box=(960, 540))),
        "huge.pdf": pdf(page(b"0 g 0 0 7000 7000 re f", box=(14400, 14400), entries=b"/UserUnit 10")),
        "strip.pdf": pdf(page(box=(14400, 60))),
        "cmyk.pdf": pdf(page(b"1 0 0 0 k 0 0 300 200 re f")),
        "cmyk-scan.pdf": encoded(Image.new("CMYK", (90, 120), (255, 0, 0, 0)), "PDF"),
        "transparent.pdf": pdf(page(entries=b"/Group << /S /Transparency /I true >>")),
        "form.pdf": form(b"/NeedAppearances true"),
        "bare-form.pdf": form(),
        "blank.pdf": pdf(page(b"")),
        "blank-bad-profile.pdf": pdf(
            page(b"/C cs 1 1 1 sc 0 0 9 9 re f", resources=b"/ColorSpace << /C [/ICCBased 3 0 R] >>"),
            objects=[stream(b"no profile", b"/N 3")],
        ),
        "owner-locked.pdf": locked(owner_pw="owner"),
        "locked.pdf": locked(owner_pw="owner", user_pw="sesame"),
        "empty.pdf": b"",
        "no-pages.pdf": pdf(),
        "error-page.pdf": b"<!doctype html><html><body>Not found</body></html>",
        "noise.pdf": b"%PDF-1.7\n" + bytes(range(256)),
        "half-downloaded.pdf": four_pages[: four_pages.index(b"8 0 obj")],
        "bad-stream.pdf": pdf(page(), page(BLACK_SQUARE, stream_entries=b"/Filter /FlateDecode"), page()),
        "bad-scan.pdf": pdf(
            page(b"300 0 0 200 0 0 cm /I Do", resources=lost_image), objects=[stream(b"no picture", jpeg)]
        ),
        "bad-logo.pdf": pdf(
            page(b"q 9 0 0 9 0 0 cm /I Do Q " + BLACK_SQUARE, resources=lost_image),
            objects=[stream(b"no picture", jpeg)],
        ),
        "bad-operator.pdf": pdf(page(BLACK_SQUARE + b" nonsense")),
        "long.pdf": numbered_pdf(9),
        **{f"scans/p{number}.png": encoded(grey(number * 20), "PNG") for number in (1, 2, 10)},
        "scans/Thumbs.db": b"",
        "fax/all.TIF": encoded(grey(50), "TIFF", save_all=True, append_images=[grey(150)]),
        "photos/1.jpg": encoded(grey(90, (3000, 1500)), "JPEG", exif=upright),
        "photos/2.png": encoded(Image.new("RGBA", (64, 64), (0, 0, 0, 0)), "PNG"),
        "photos/3.png": encoded(Image.new("I;16", (64, 64), 128 * 257), "PNG"),
        "photos/4.jpg": encoded(Image.new("CMYK", (64, 64), (255, 0, 0, 0)), "JPEG"),
        "torn/1.png": encoded(grey(0), "PNG"),
        "torn/2.png": b"",
    }


class Rendered:
    def __init__(self, folder):
        self.folder, self.out = folder, folder / "pages"
        self.result = self.run()
        self.rows = {row["doc_id"]: row for row in json.loads(self.result.stdout)}

    def run(self):
        arguments = ["render", str(self.folder), "--out", str(self.out), "--max-pages", "8", "--json"]
        return CliRunner().invoke(main, [*arguments, "--workers", "1"], catch_exceptions=False)

    def image(self, doc_id, number=1):
        with Image.open(self.out / self.rows[doc_id]["folder"] / f"{number:04}.jpg") as image:
            assert (image.format, image.mode) == ("JPEG", "RGB")
            return image.copy()


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    for name, content in files().items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    (folder / "gone.pdf").symlink_to("nowhere")
    (folder / "a/loop").symlink_to(folder)
    return Rendered(folder)


def brightness(image):
    return ImageStat.Stat(image.convert("L")).mean[0]


REFUSED = {
    "empty.pdf": "empty file",
    "no-pages.pdf": "empty file: it has no pages",
    "error-page.pdf": "not a PDF",
    "noise.pdf": "damaged file",
    "locked.pdf": "locked with a password",
    "gone.pdf": "unreadable file",
    "long.pdf": "too many pages: it has 9, and the limit is 8",
}


def test_each_bad_file_is_named_with_its_reason_and_stops_no_other(corpus):
    assert corpus.result.exit_code == 1
    assert {doc_id for doc_id, row in corpus.rows.items() if "error" in row} == set(REFUSED)
    for doc_id, reason in REFUSED.items():
        assert f"{doc_id}: {reason}" in corpus.result.stderr


def test_damaged_pages_fail_alone_and_differ_from_blank_ones(corpus):
    failed = {
        doc_id: list(row["failed_pages"]) for doc_id, row in corpus.rows.items() if row.get("failed_pages")
    }
    assert failed == {
        "bad-stream.pdf": ["2"],
        "bad-scan.pdf": ["1"],
        "half-downloaded.pdf": ["3", "4"],
        "torn": ["2"],
    }
    assert "bad-stream.pdf: page 2 is damaged" in corpus.result.stderr
    assert brightness(corpus.image("bad-stream.pdf", 3)) < 250
    assert (
        corpus.rows["blank.pdf"]["blank_pages"] == corpus.rows["blank-bad-profile.pdf"]["blank_pages"] == [1]
    )
    assert corpus.rows["plain.pdf"]["blank_pages"] == []


def test_a_page_that_draws_with_complaints_keeps_them(corpus):
    assert "nonsense" in corpus.rows["bad-operator.pdf"]["warnings"]["1"]
    assert list(corpus.rows["bad-logo.pdf"]["warnings"]) == ["1"]
    assert corpus.rows["plain.pdf"]["warnings"] == {}


@pytest.mark.parametrize(
    ("doc_id", "size"),
    [
        ("turned.pdf", (700, 1400)),
        ("repaired.pdf", (700, 1400)),
        ("slide.pdf", (1400, 788)),
        ("huge.pdf", (1400, 1400)),
        ("strip.pdf", (1400, 32)),
        ("photos", (700, 1400)),
        ("scans", (120, 160)),
    ],
)
def test_size_follows_the_visible_page(corpus, doc_id, size):
    assert corpus.image(doc_id).size == size


@pytest.mark.parametrize("doc_id", ["plain.pdf", "turned.pdf", "transparent.pdf", "owner-locked.pdf"])
def test_pages_look_as_pdfium_draws_them(corpus, doc_id):
    ours = corpus.image(doc_id)
    with pypdfium2.PdfDocument(corpus.folder / doc_id) as document:
        theirs = document[0].render(scale=1400 / max(document[0].get_size())).to_pil().convert("RGB")
    blurred = [
        image.resize((70, 70), Image.Resampling.BOX).filter(ImageFilter.SMOOTH) for image in (ours, theirs)
    ]
    assert ImageChops.difference(*blurred).convert("L").getextrema()[1] < 40
    assert 150 < brightness(ours) < 254


@pytest.mark.parametrize("doc_id", ["form.pdf", "bare-form.pdf"])
def test_filled_forms_show_their_values(corpus, doc_id):
    assert brightness(corpus.image(doc_id).crop((90, 370, 700, 560))) < 240


@pytest.mark.parametrize(("doc_id", "number"), [("cmyk.pdf", 1), ("cmyk-scan.pdf", 1), ("photos", 4)])
def test_cyan_ink_stays_cyan(corpus, doc_id, number):
    red, green, blue = corpus.image(doc_id, number).getpixel((30, 30))
    assert red < 40 < 150 < green <= blue + 5


def test_page_images_come_in_reading_order_opaque_and_with_their_tones(corpus):
    def levels(doc_id):
        return [brightness(corpus.image(doc_id, n + 1)) for n in range(corpus.rows[doc_id]["pages"])]

    assert levels("scans") == pytest.approx([20, 40, 200], abs=1)
    assert levels("fax") == pytest.approx([50, 150], abs=1)
    assert levels("photos")[:3] == pytest.approx([90, 255, 128], abs=1)


def test_names_and_copies(corpus):
    assert [corpus.rows[name]["pages"] for name in ("a/report.pdf", "b/report.pdf")] == [1, 2]
    assert corpus.rows[ODD_NAME]["pages"] == corpus.rows["caf\\xe9.pdf"]["pages"] == 1
    assert corpus.rows["copy.pdf"]["folder"] == corpus.rows["plain.pdf"]["folder"]
    assert "._plain.pdf" not in corpus.rows


def test_a_second_run_draws_nothing_and_takes_no_output_for_a_document(corpus):
    def written():
        return {path: path.stat().st_mtime_ns for path in corpus.out.rglob("*.jpg")}

    before = written()
    assert corpus.run().stdout == corpus.result.stdout
    assert written() == before
    index = (corpus.out / "documents.jsonl").read_text(encoding="utf-8").splitlines()
    assert list(map(json.loads, index)) == list(corpus.rows.values())


def test_a_password_opens_a_locked_file(corpus, tmp_path):
    arguments = ["render", str(corpus.folder / "locked.pdf"), "--out", str(tmp_path)]
    assert CliRunner().invoke(main, arguments, env={"PAGESCORE_PASSWORD": "sesame"}).exit_code == 0
    (image,) = tmp_path.rglob("*.jpg")
    assert (
        image.read_bytes() == (corpus.out / corpus.rows["a/report.pdf"]["folder"] / "0001.jpg").read_bytes()
    )
    assert not any(b"sesame" in path.read_bytes() for path in tmp_path.rglob("*.json*"))
