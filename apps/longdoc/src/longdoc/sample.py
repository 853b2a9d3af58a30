"""A short made-up report, in type large enough for the smallest model, for a first run with no PDF."""

from pathlib import Path

from reportlab.pdfgen.canvas import Canvas

from runkit import atomic_path

SIDE = 512
MARGIN = 35
LINE = 46
FIRST_LINE = SIDE - 150

TEXT_PAGES = {
    "Harbour annual report": [
        "The harbour opened in 1987.",
        "The harbour has 14 berths.",
        "It employs 230 people.",
        "Its main cargo is timber.",
    ],
    "Money": [
        "Revenue was 48 million euros.",
        "Costs were 39 million euros.",
        "Fuel was the largest cost.",
    ],
    "Safety": [
        "There were 3 accidents.",
        "Fire drills are held every month.",
        "The speed limit is 5 knots.",
    ],
    "Plans": [
        "A new crane arrives in March.",
        "The crane can lift 60 tonnes.",
        "A rail link will open in 2031.",
    ],
}
FERRY_PRICES = [("Ticket", "Price"), ("Adult", "12 euros"), ("Child", "6 euros"), ("Car", "35 euros")]
SHIPS_BY_SEASON = {"Spring": 120, "Summer": 210, "Autumn": 150, "Winter": 80}


def write_sample(folder: Path) -> Path:
    path = folder / "harbour-report.pdf"
    if not path.exists():
        with atomic_path(path) as partial:
            canvas = Canvas(str(partial), pagesize=(SIDE, SIDE), invariant=True)
            for title, lines in TEXT_PAGES.items():
                _text_page(canvas, title, lines)
            _table_page(canvas)
            _chart_page(canvas)
            canvas.save()
    return path


def _heading(canvas: Canvas, title: str) -> None:
    canvas.setFont("Helvetica-Bold", 36)
    canvas.drawString(MARGIN, SIDE - 75, title)
    canvas.setFont("Helvetica", 28)


def _text_page(canvas: Canvas, title: str, lines: list[str]) -> None:
    _heading(canvas, title)
    for row, line in enumerate(lines):
        canvas.drawString(MARGIN, FIRST_LINE - row * LINE, line)
    canvas.showPage()


def _table_page(canvas: Canvas) -> None:
    _heading(canvas, "Ferry prices")
    for row, cells in enumerate(FERRY_PRICES):
        for column, cell in enumerate(cells):
            left, bottom = MARGIN + column * 200, FIRST_LINE - row * LINE
            canvas.rect(left, bottom, 200, LINE)
            canvas.drawString(left + 12, bottom + 13, cell)
    canvas.showPage()


def _chart_page(canvas: Canvas) -> None:
    _heading(canvas, "Number of ships by season")
    for row, (season, ships) in enumerate(SHIPS_BY_SEASON.items()):
        bottom = FIRST_LINE - row * 70
        canvas.setFillColor("steelblue")
        canvas.rect(160, bottom - 10, ships, 40, stroke=False, fill=True)
        canvas.setFillColor("black")
        canvas.drawString(MARGIN, bottom, season)
        canvas.drawString(170 + ships, bottom, str(ships))
    canvas.showPage()
