"""Small PDFs written object by object, so that tests can make the odd ones that no library would."""

import io

BLACK_SQUARE = b"0 g 20 20 60 60 re f"


def stream(content, entries=b""):
    return b"<< /Length %d %s >>\nstream\n%s\nendstream" % (len(content), entries, content)


def page(content=BLACK_SQUARE, box=(300, 200), entries=b"", resources=b"", stream_entries=b""):
    return box, entries, resources, stream(content, stream_entries)


def text_page(text):
    font = b"/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>"
    return page(b"BT /F 20 Tf 20 100 Td (%s) Tj ET" % text.encode(), resources=font)


def pdf(*pages, objects=(), catalog=b""):
    """`objects` are numbered from 3."""
    first = 3 + len(objects)
    kids = b" ".join(b"%d 0 R" % (first + 2 * index) for index in range(len(pages)))
    bodies = [
        b"<< /Type /Catalog /Pages 2 0 R %s >>" % catalog,
        b"<< /Type /Pages /Kids [%s] /Count %d >>" % (kids, len(pages)),
        *objects,
    ]
    for box, entries, resources, content in pages:
        form = (
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 %d %d] /Contents %d 0 R /Resources << %s >> %s >>"
        )
        bodies += [form % (*box, len(bodies) + 2, resources, entries), content]

    file, offsets = io.BytesIO(), []
    file.write(b"%PDF-1.7\n")
    for number, body in enumerate(bodies, 1):
        offsets.append(file.tell())
        file.write(b"%d 0 obj\n%s\nendobj\n" % (number, body))
    start, size = file.tell(), len(bodies) + 1
    file.write(b"xref\n0 %d\n0000000000 65535 f \n" % size)
    file.writelines(b"%010d 00000 n \n" % offset for offset in offsets)
    file.write(b"trailer\n<< /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n" % (size, start))
    return file.getvalue()


def numbered_pdf(count):
    return pdf(*(text_page(f"This is page {number}") for number in range(1, count + 1)))
