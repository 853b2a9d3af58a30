"""A scripted geometry teacher for FakeServer, and problems for it.

It reads its lines from the question: "[say 5]" is always answered with 5, and of the eight samples of
"[agree 6]", six say 1 and the other two differ from all. New questions agree as `levels(question)` says.
"""

import json
import random
import re
from collections import Counter

from PIL import Image, ImageDraw


def write_problems(folder, count, wrong=()):
    """Problem n has the gold n, which the teacher finds unless n is in `wrong`."""
    folder.mkdir(exist_ok=True)
    rows = []
    for n in range(count):
        diagram = Image.new("RGB", (64, 48), "white")
        ImageDraw.Draw(diagram).text((4, 4), str(n), fill="black")
        diagram.save(folder / f"{n}.png")
        question = f"Find angle {n}. [say {'999' if n in wrong else n}]"
        rows.append({"image_path": f"./{n}.png", "question": question, "ground_truth": f"{n}°"})
    (folder / "problems.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder / "problems.jsonl"


class Teacher:
    def __init__(self, levels=lambda question: [8, 7, 8, 2, 8]):
        self._levels = levels
        self._seeds = {}
        self.calls = Counter()

    def __call__(self, chat):
        if "new problems" in chat.text:
            self.calls["writer"] += 1
            original = re.search(r"Find angle \d+", chat.text)[0]
            texts = [f"{original} again, way {n}. [agree {k}]" for n, k in enumerate(self._levels(original))]
            return json.dumps([{"question": text} for text in texts])
        question, seed = chat.parts[-1]["text"], chat.body["seed"]
        if said := re.search(r"\[say (.*)\]", question):
            self.calls["trace"] += 1
            return f"<think>It is {said[1]}.</think><answer>{said[1]}</answer>"
        self.calls["vote"] += 1
        answers = [1] * int(re.search(r"\[agree (\d)\]", question)[1])
        answers += range(2, 10 - len(answers))
        random.Random(question).shuffle(answers)
        seeds = self._seeds.setdefault(question, {})
        answer = answers[seeds.setdefault(seed, len(seeds)) % 8]
        return f"<think>Draw {seed} gives {answer}.</think>\n<answer>{answer}</answer>"
