"""PDF pages as pixels. The only module that imports PyMuPDF, and only worker processes import it."""

import mmap
import re
from contextlib import suppress
from pathlib import Path

import pymupdf
from PIL import Image
from pymupdf import mupdf

from runkit import Dropped, one_line

# What MuPDF complains of is kept with the page instead.
pymupdf.TOOLS.mupdf_display_errors(False)
_COLOUR_PROFILE = re.compile(r"ICC|lcms|cmsOpenProfile|^\.\.\. repeated")


class Pdf:
    reshaped: frozenset[int] = frozenset()

    def __init__(self, path: Path, password: str | None) -> None:
        with path.open("rb") as file:
            if b"%PDF-" not in (head := file.read(1024)):
                # MuPDF would lay out a saved error page as if it were the document.
                raise Dropped("not a PDF", f"it starts with {head[:24]!r}") if head else Dropped("empty file")
            # MuPDF cannot open every name that the file system allows.
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        try:
            self._document = pymupdf.open(stream=content, filetype="pdf")
            if self._document.needs_pass and not self._document.authenticate(password or ""):
                fix = "the password is wrong" if password else "give its password, or save an unlocked copy"
                raise Dropped("locked with a password", fix)
            self.page_count: int = self._document.page_count
            self._refuse_cover_sheet()
        except (RuntimeError, mupdf.FzErrorBase) as error:
            raise Dropped("damaged file", one_line(error.__cause__ or error)) from error
        if not self.page_count:
            raise Dropped("damaged file" if self._document.is_repaired else "empty file", "it has no pages")
        # Faults of the whole page tree show at the first load, and must not be laid on some page.
        with suppress(RuntimeError, ValueError, mupdf.FzErrorBase):
            self._document.load_page(0)

    def _refuse_cover_sheet(self) -> None:
        """Some files have pages only to tell other viewers that the content needs Adobe's."""
        document, catalog = self._document, self._document.pdf_catalog()

        def entry(key: str) -> str:
            kind, value = document.xref_get_key(catalog, key) if catalog > 0 else ("null", "")
            if kind == "xref":
                value = document.xref_object(int(value.split()[0]), compressed=True)
            return "" if value in ("null", "false", "[]") else str(value)

        if entry("Collection"):
            fix = "its pages are only a cover sheet; save the files inside it, and give those"
            raise Dropped("a PDF portfolio", fix)
        # A static XFA form has ordinary fields too, on pages that show them.
        has_only_a_notice = self.page_count == 1 and not entry("AcroForm/Fields")
        if entry("AcroForm/XFA") and (entry("NeedsRendering") or has_only_a_notice):
            raise Dropped("an XFA form", "only Adobe Reader can draw it; print it to a PDF there")

    def draw(self, number: int, max_side: int) -> tuple[Image.Image, str]:
        """The visible part of the page, upright and on white, and what MuPDF had to say about it."""
        # Only reading them makes MuPDF forget its last one, which it would not say again for this page.
        pymupdf.TOOLS.mupdf_warnings()
        page = self._document[number - 1]
        scale = max_side / max(page.rect.width, page.rect.height)
        # Page.get_pixmap gives the same pixels through a display list, which is slower, can fill memory, and
        # complains of accessibility tags that draw nothing.
        matrix = mupdf.fz_scale(scale, scale)
        box = mupdf.fz_round_rect(mupdf.fz_transform_rect(mupdf.fz_bound_page(page.this), matrix))
        pixmap = mupdf.fz_new_pixmap_with_bbox(mupdf.fz_device_rgb(), box, mupdf.FzSeparations(), 0)
        mupdf.fz_clear_pixmap_with_value(pixmap, 255)
        device = mupdf.fz_new_draw_device(matrix, pixmap)
        mupdf.fz_run_page(page.this, device, mupdf.FzMatrix(), mupdf.FzCookie())
        mupdf.fz_close_device(device)
        image = Image.frombytes("RGB", (pixmap.w(), pixmap.h()), mupdf.fz_pixmap_samples_memoryview(pixmap))
        # A broken colour profile is common, and loses nothing.
        lines = pymupdf.TOOLS.mupdf_warnings().splitlines()
        return image, "; ".join(line for line in lines if not _COLOUR_PROFILE.search(line))

    def text(self, number: int) -> str:
        """The text layer, with a blank line between blocks. The file's own order follows columns best."""
        blocks = self._document[number - 1].get_text("blocks", flags=pymupdf.TEXT_MEDIABOX_CLIP)
        text = "\n\n".join(filter(None, (block[4].strip() for block in blocks)))
        return text.encode(errors="replace").decode()  # a broken font can map to half a surrogate pair
