"""A summary's score from three judge calls: fluency times the F1 of recall and precision."""

from lcbench.benchmark import Grade, Question
from lcbench.judging import COUNT, Judge
from lcbench.metrics.text import harmonic_mean
from runkit import Row

FLUENCY = """\
Say whether this text is readable prose: 1 if it is, 0 if it is gibberish, repeats itself or has no content. \
A last sentence that breaks off does not count against it.

Text: {text}

Reply in JSON: {{"fluency": 0 or 1}}"""

RECALL = """\
Count the numbered key points that the summary states, in any wording. A point counts only if its main \
facts are there.

Key points:
{keypoints}

Summary: {summary}

Reply in JSON: {{"recall": the count}}"""

PRECISION = """\
Count the sentences of the candidate summary, and how many of them the reference supports. A sentence that \
contradicts the reference, or whose main facts are not in it, is not supported.

Reference: {expert_summary}

Candidate: {summary}

Reply in JSON: {{"precision": supported sentences, "sentence_count": all sentences}}"""


def summary_templates(*data_sets: str) -> dict[str, str]:
    """The published judges word their prompts for each data set, so each has its own names."""
    ours = {"fluency": FLUENCY, "recall": RECALL, "precision": PRECISION}
    return {f"{name}_{part}": text for name in data_sets for part, text in ours.items()}


async def judge_summary(judge: Judge, question: Question, reply: str) -> Row:
    name, summary = question.task.rpartition("/")[2], reply.strip().removeprefix("Summary:").strip()
    points = "\n".join(f"{n}. {point}" for n, point in enumerate(question.details["keypoints"], 1))
    counts = {"precision": COUNT, "sentence_count": COUNT}
    return {
        **await judge.ask(f"{name}_fluency", {"fluency": COUNT | {"maximum": 1}}, {"text": summary}),
        **await judge.ask(f"{name}_recall", {"recall": COUNT}, {"keypoints": points, "summary": summary}),
        **await judge.ask(
            f"{name}_precision", counts, {"expert_summary": question.answer, "summary": summary}
        ),
    }


def grade_summary(question: Question, verdict: Row | None) -> Grade:
    if not verdict:
        return Grade.of(0, 0)
    points, sentences = len(question.details["keypoints"]), verdict["sentence_count"]
    recall = verdict["recall"] / points if points else 0
    precision = verdict["precision"] / sentences if sentences else 0
    # The official rule believes a judge that finds more points than there are.
    scores = harmonic_mean(precision, recall), harmonic_mean(min(precision, 1), min(recall, 1))
    read_as = f"{verdict['recall']} of {points} points, {verdict['precision']} of {sentences} sentences"
    return Grade.of(verdict["fluency"] * scores[0], verdict["fluency"] * scores[1], read_as)
