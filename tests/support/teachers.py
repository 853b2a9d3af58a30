"""Documents, and a server that plays every role of a longdoc build as a pure function of the request."""

import json
import zlib

from reportlab.pdfgen.canvas import Canvas

from fake_server import Completion


def write_pdf(path, pages=5, size=(200, 260)):
    path.parent.mkdir(parents=True, exist_ok=True)
    canvas = Canvas(str(path), pagesize=size, invariant=True)
    for number in range(1, pages + 1):
        canvas.drawString(20, 200, f"{path.stem}, sheet {number}")
        canvas.showPage()
    canvas.save()
    return path


def role_of(chat):
    if "response_format" in chat.body:
        return "extractor"
    if "Write one question" in chat.text:
        return "writer"
    if "Reply yes or no" in chat.text:
        return "checker"
    if chat.text == "Hello":
        return "probe"
    return "visual_teacher" if chat.images else "text_teacher"


def teach(chat):
    images = b"".join(chat.images)
    mark = zlib.crc32(images + chat.text.encode())
    role = role_of(chat)
    if role == "writer":
        return f"What is item {chat.body['seed']}?"
    if role == "checker":
        return "No."
    if role == "extractor":
        fields = {
            "evidence": f"Fact {mark}.",
            "relevance_score": mark % 11,
            "equivalent": True,
            "abstained": False,
        }
        asked = chat.body["response_format"]["json_schema"]["schema"]["properties"]
        if "enum" in asked.get("evidence", ()):
            fields["evidence"] = asked["evidence"]["enum"][0]
        return json.dumps({name: fields[name] for name in asked})
    return Completion(f"The {role} says {mark}.", reasoning="Let me look.")
