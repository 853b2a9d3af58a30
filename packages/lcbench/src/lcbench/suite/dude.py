"""DUDE Mini: questions on PDFs of many kinds, scored by ANLS."""

from lcbench.benchmark import Grade, Question
from lcbench.metrics.text import abstains, anls, literal_list, pair_up
from lcbench.metrics.typed_strict import item_score, split_items, strict_score
from lcbench.suite.slidevqa import SlideVQA, official_gold
from runkit import Row


class Dude(SlideVQA):
    file, md5 = "DUDE_MINI.tsv", "e0c0d998114f0cca7516d12039d2b538"

    def grade(self, question: Question, answer: str, verdict: Row | None) -> Grade:
        pred = verdict["pred"] if verdict else ""
        return Grade.of(anls(official_gold(question), pred.lower()), _strict(question.answer, pred), pred)


def _strict(gold: str, pred: str) -> float:
    """Lists are matched item to item, as DUDE's authors do, and not as one text."""
    golds = literal_list(gold)
    if not golds or abstains(pred):
        return strict_score(gold, pred)
    preds = literal_list(pred) or split_items(pred, len(golds))
    scores = pair_up([*map(str, golds)], [*map(str, preds)], item_score)
    return sum(scores) / max(len(golds), len(preds))


BENCHMARK = Dude
