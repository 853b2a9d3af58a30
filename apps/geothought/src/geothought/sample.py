"""Problems that are drawn here, for a run with no input. Some are easy enough for a very small model."""

import math
import random
from collections.abc import Iterator
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from runkit import Row, atomic_path, seeded, write_jsonl

SIDE = 336
Point = tuple[float, float]


class _Figure:
    def __init__(self) -> None:
        self.image = Image.new("RGB", (SIDE, SIDE), "white")
        self.pen = ImageDraw.Draw(self.image)

    def lines(self, *points: Point) -> None:
        self.pen.line(points, fill="black", width=3, joint="curve")

    def text(self, at: Point, text: object) -> None:
        self.pen.text(at, str(text), fill="black", font=ImageFont.load_default(24), anchor="mm")

    def polygon(self, *corners: Point) -> None:
        self.lines(*corners, corners[0])
        centre = _mean(*corners)
        for name, corner in zip("ABCDEFGH", corners, strict=False):
            self.text(_towards(corner, centre, -20), name)

    def circle(self, radius: int) -> None:
        self.pen.ellipse((48, 48, 288, 288), outline="black", width=3)
        self.lines((168, 168), (288, 168))
        self.text((152, 168), "O")
        self.text((228, 150), radius)


def _mean(*points: Point) -> Point:
    return sum(x for x, _ in points) / len(points), sum(y for _, y in points) / len(points)


def _towards(start: Point, goal: Point, distance: float) -> Point:
    share = distance / math.dist(start, goal)
    return start[0] + share * (goal[0] - start[0]), start[1] + share * (goal[1] - start[1])


def _rectangle(figure: _Figure, rng: random.Random) -> tuple[int, int]:
    width = rng.randint(6, 15)
    height = rng.randint(width // 3 + 1, width - 1)
    half = 110 * height / width
    figure.polygon((50, 168 + half), (270, 168 + half), (270, 168 - half), (50, 168 - half))
    figure.text((160, 188 + half), width)
    figure.text((292, 168), height)
    return width, height


def _side(figure: _Figure, rng: random.Random) -> tuple[str, object]:
    return "ABCD is a rectangle. What is the length of its longer side?", _rectangle(figure, rng)[0]


def _radius(figure: _Figure, rng: random.Random) -> tuple[str, object]:
    figure.circle(radius := rng.randint(2, 40))
    return "What is the radius of the circle?", radius


def _equilateral(figure: _Figure, rng: random.Random) -> tuple[str, object]:
    figure.polygon((53, 270), (283, 270), (168, 71))
    figure.text((168, 292), side := rng.randint(2, 40))
    return "Triangle ABC is equilateral. What is the length of side BC?", side


def _vertical_angles(figure: _Figure, rng: random.Random) -> tuple[str, object]:
    angle = rng.randrange(40, 120, 5)
    x, y = 140 * math.cos(math.radians(angle / 2)), 140 * math.sin(math.radians(angle / 2))
    figure.lines((168 - x, 168 - y), (168 + x, 168 + y))
    figure.lines((168 - x, 168 + y), (168 + x, 168 - y))
    figure.text((238, 168), f"{angle}°")
    figure.text((108, 168), "x")
    return "Two straight lines cross. How many degrees is angle x?", f"{angle}°"


def _area(figure: _Figure, rng: random.Random) -> tuple[str, object]:
    return "What is the area of rectangle ABCD?", math.prod(_rectangle(figure, rng))


def _third_angle(figure: _Figure, rng: random.Random) -> tuple[str, object]:
    a, b = rng.randrange(40, 65, 5), rng.randrange(40, 65, 5)
    left, right = (1 / math.tan(math.radians(angle)) for angle in (a, b))
    height = 260 / (left + right)
    corners = (38, 280), (298, 280), (38 + height * left, 280 - height)
    figure.polygon(*corners)
    for corner, angle in zip(corners, (a, b), strict=False):
        figure.text(_towards(corner, _mean(*corners), 58), f"{angle}°")
    return "In triangle ABC, how many degrees is angle C?", f"{180 - a - b}°"


def _diagonal(figure: _Figure, rng: random.Random) -> tuple[str, object]:
    square = sum(side**2 for side in _rectangle(figure, rng))
    root = math.isqrt(square)
    return "How long is diagonal AC of rectangle ABCD?", root if root**2 == square else f"√{square}"


def _circumference(figure: _Figure, rng: random.Random) -> tuple[str, object]:
    figure.circle(radius := rng.randint(2, 40))
    return "What is the circumference of the circle with centre O?", f"{2 * radius}π"


_EASY = [_radius, _vertical_angles, _equilateral]
_KINDS = [*_EASY, _side, _area, *_EASY, _third_angle, _diagonal, _circumference]


def _problems() -> Iterator[tuple[_Figure, str, object]]:
    """No diagram comes twice, so no test problem is also a training problem."""
    rng, seen = seeded("sample problems"), set()
    while True:
        for kind in _KINDS:
            while True:
                question, answer = kind(figure := _Figure(), rng)
                if (pixels := figure.image.tobytes()) not in seen:
                    break
            seen.add(pixels)
            yield figure, question, answer


def write_sample(folder: Path) -> None:
    """Write train.jsonl and test.jsonl, in the layout of the GeoQA test file, with their diagrams."""
    problems = _problems()
    with atomic_path(folder) as partial:
        partial.mkdir()
        for split, count in (("train", 16), ("test", 12)):
            rows: list[Row] = []
            for number, (figure, question, answer) in zip(range(1, count + 1), problems, strict=False):
                figure.image.save(partial / (name := f"{split}-{number}.png"))
                rows.append({"image_path": name, "question": question, "ground_truth": str(answer)})
            write_jsonl(partial / f"{split}.jsonl", rows)
