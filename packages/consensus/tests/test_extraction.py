import pytest

from consensus import equivalent, final_answer


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        (r"<think>maybe \boxed{140}</think><answer>40</answer>", "40"),
        ("<think>I will write <answer>7</answer></think>\n<answer> 40 </answer>", "40"),
        ("opened by the prompt, so 7</think>The answer is 40.", "40"),
        (r"<answer>7</answer> On reflection: <answer>\boxed{40}</answer>", "40"),
        ("<answer>AB is 3. Therefore, the answer is 40.</answer>", "40"),
        (r"First \boxed{40}, no: \boxed{140}", "140"),
        (r"So $\boxed{\frac{1}{2}}$. Check: 2 + 2 = 4.", "1/2"),
        (r"It is $\boxed{2}$ or $\boxed{8}$.", "2 or 8"),
        (r"So $\boxed{50}\%$ is shaded.", "50%"),
        (r"The side is \(\boxed{5}\) meters long.", "500 cm"),
        (r"The side is $\boxed{2}\sqrt{3}$.", "2√3"),
        ("Since angle C = 12, the answer is 24. I hope this helps!", "24"),
        ("The answer is 40. Wait, they are supplementary. So the answer is 140.", "140"),
        ("The answer is 40. But they are supplementary. Therefore, angle B = 140°.", "140"),
        ("AB = 3.\n\n### Final Answer\n\n$$\n2\\sqrt{3}\n$$", "2√3"),
        ("AB = 3.\n\nTherefore, the length of BC is:\n\\[\nBC = 7.75\n\\]", "7.75"),
        ("AC is 4 by symmetry. The length of segment DB is 2.5 cm.", "25 mm"),
        ("We have AB = 6, so the area of triangle ABC is **12**.", "12"),
        ("The radius is 3. So, the answer is approx. 9.42.", "9.42"),
        ("由勾股定理得AC=5。所以AB的长为6米。", "6 m"),
        (r"So x = \boxed{3}, y = \boxed{4}.", "(3, 4)"),
        ("x = 3\ny = 4", "(3, 4)"),
        ("The arc is \\boxed{80}, and the angle is half of it.\n\nFinal answer: 40", "40"),
        (r"The arc is \boxed{80}. Therefore, the angle is 40 degrees.", "40"),
        ("It gives \\boxed{2x = 80}.\n\n**Answer: D**", "D"),
        (r"圆心角为\boxed{80}，所以答案是40。", "40"),
        (r"The answer is \boxed{40}. This answer is rounded to 2 places.", "40"),
        (r"The answer is \boxed{40}. So the other angle is 140.", "40"),
        (r"\boxed{2√3}. So the answer is about 3.46.", "2√3"),
        (r"\boxed{40}. Final answer: see the box above.", "40"),
        ("#### 1. Add\n48 + 24 = 72 clips.\n#### 72", "72"),
        ("The answer is B. Here is why: the angles add to 180°. Option A is wrong.", "B"),
        ("The angle is <|begin_of_box|>40°<|end_of_box|>, half of 80°.", "40"),
        ("\\boxed{40}\nNote: a common wrong answer is 80.", "40"),
        ("\\boxed{40}\nA common wrong answer: 80", "40"),
        ("\\boxed{40}\nIf you meant the other angle, the answer is 140.", "40"),
        ("\\boxed{40}\n如果求补角，答案是140。", "40"),
        ("\\boxed{40}\nIn radians, the answer is 0.698.", "40"),
        ("\\boxed{40}\nSo, in radians, the answer is 0.698.", "40"),
        ("\\boxed{80}\n最終的な答え：40", "40"),
        ("\\boxed{80}\n**Final Answer**\n40", "40"),
        ("\\boxed{80}\n#### 40", "40"),
        ("\\boxed{80}\nActually, the correct answer is 40.", "40"),
        ("\\boxed{80}\nHalving it, the final answer is 40.", "40"),
        ("\\boxed{80}\nFinal answer: 40\nA common wrong answer is 20.", "40"),
        (r"[THINK]\boxed{80}[/THINK]40", "40"),
    ],
)
def test_finds_the_final_answer(reply, answer):
    assert equivalent(final_answer(reply), answer)


@pytest.mark.parametrize(
    "reply",
    [
        r"<think>It is \boxed{40}.",
        "<think>The answer is 40.</think>",
        "<think>a</think><answer>40",
        r"So it is \boxed{40",
        "The answer is 40 or 140.",
        r"\boxed{140} or \boxed{40}",
        r"\boxed{40} or 140",
        "The answer is not 40.",
        "The answer is 40. No, that is wrong.",
        r"So the arc is \boxed{40}. Therefore, the angle is 20.",
        r"\boxed{140}. If you meant the other angle, it is acute, so the answer is 40.",
        r"\boxed{40}. Wait, I forgot to halve it. Halved, the answer is 20.",
        "Angle A is 40. We still need angle B",
        "If angle A is 140, angle B is 40.",
        "<answer>Angle A is 70. Angle B is 40.</answer>",
    ],
)
def test_never_picks_a_number_out(reply):
    assert not equivalent(final_answer(reply), "40")
    assert not equivalent(reply, "40")


def test_a_cut_off_reply_has_no_answer():
    assert final_answer("<answer>40</answer>", cut_off=True) is None
