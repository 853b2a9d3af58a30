import subprocess
import sys
import time

import pytest

from tracefmt import parse_reply


@pytest.mark.parametrize(
    ("text", "options", "thinking", "answer"),
    [
        ("40", {}, "", "40"),
        ("<think>sum is 180</think>\n40", {}, "sum is 180", "40"),
        ("<think>\n\n</think>\n\n40", {}, "", "40"),
        ("sum is 180</think><answer>40</answer>", {}, "sum is 180", "<answer>40</answer>"),
        ("<think><think>sum is 180</think></think>40", {}, "sum is 180", "40"),
        ("40", {"reasoning": "sum is 180"}, "sum is 180", "40"),
        (" 180</think>40", {"prefill": "<think>sum is"}, "sum is 180", "40"),
        ("40", {"prefill": "<think>sum is", "reasoning": " 180"}, "sum is 180", "40"),
    ],
)
def test_thinking_is_found_wherever_the_server_left_it(text, options, thinking, answer):
    assert parse_reply(text, **options) == ("complete", thinking, answer, "")


@pytest.mark.parametrize(
    ("text", "options", "state", "problem"),
    [
        ("<think>maybe 40", {"cut_off": True}, "cut_off", "cut off"),
        ("<think>so</think>The answer is 4", {"cut_off": True}, "cut_off", "cut off"),
        ("maybe 40", {"cut_off": True}, "cut_off", "cut off"),
        ("<think>maybe 40", {}, "no_answer", "never closes"),
        ("maybe 40", {"prefill": "<think>"}, "no_answer", "never closes"),
        ("<think>a</think>40 <think>or not", {}, "no_answer", "never closes"),
        ("", {"reasoning": "40"}, "no_answer", "reasoning parser"),
        ("<think>40</think> ", {}, "no_answer", "no answer"),
        ("<think>40</think><answer> </answer>", {}, "no_answer", "no answer"),
        ("", {}, "no_answer", "no answer"),
    ],
)
def test_thinking_is_never_taken_for_the_answer(text, options, state, problem):
    reply = parse_reply(text, **options)
    assert (reply.state, reply.answer) == (state, "")
    assert problem in reply.problem


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("[THINK]", "[/THINK]"),
        ("<thought>", "</thought>"),
        ("<Thinking>", "</Thinking>"),
        ("<reasoning>", "</reasoning>"),
        ("◁think▷", "◁/think▷"),
        ("<seed:think>", "</seed:think>"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|channel>thought", "<channel|>"),
        ("<unused94>thought", "<unused95>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ],
)
def test_thinking_is_thinking_in_any_familys_tags(opening, closing):
    thought = r"maybe \boxed{80}"
    assert parse_reply(f"{opening}{thought}{closing}40") == ("complete", thought, "40", "")
    assert parse_reply(f"{thought}{closing}40") == ("complete", thought, "40", "")
    assert parse_reply(f"{opening}{thought}")[:3] == ("no_answer", thought, "")


@pytest.mark.parametrize(
    "answer",
    [
        "Put it between `<think>` and `</think>` tags.",
        "Put it between <think> and </think> tags.",
        "Wrap it as `<think>your steps</think>`, then answer.",
        "Wrap it as <think>...</think>, then answer.",
        'Put it between "<think>" and "</think>".',
        "Tags: <think> and </think>",
        "Open with the `<think>` tag.",
        "It ends at ``</think>`` and the answer follows.",
        "The price was <s>80</s>",
        "Like this:\n```\n<think>\nsteps\n</think>\n```",
        "把推理放在<think>和</think>之间。",
    ],
)
def test_an_answer_that_names_the_tags_is_whole(answer):
    assert parse_reply(answer) == ("complete", "", answer, "")
    assert parse_reply(answer, reasoning="hmm") == ("complete", "hmm", answer, "")
    assert parse_reply(f"<think>hmm</think>\n{answer}") == ("complete", "hmm", answer, "")


@pytest.mark.parametrize("opening", ["<think>", ""])
@pytest.mark.parametrize(
    "thought", ["Between <think> and </think>. Is it 80?", "End with `</think>`. Is it 80?"]
)
def test_thinking_that_names_the_tags_still_ends(opening, thought):
    assert parse_reply(f"{opening}{thought}</think>40") == ("complete", thought, "40", "")


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("so it is 80 I guess </think> the answer is 40", "the answer is 40"),
        (r"Let me think. <think> maybe \boxed{80} </think> 40", "40"),
        ("Sure <think> 80 </think> 40", "40"),
        ("好的<think>可能是80</think>40", "40"),
        ("<think>I must use <think> tags. Is it 80?</think>40", "40"),
        ("<think>```py\n80\n</think>\n```\n40\n```", "```\n40\n```"),
        ("```py\n80\n</think>\n```py\n40\n```", "```py\n40\n```"),
        ("a stray ` and 80</think>`40`", "`40`"),
        ("<answer>40</answer>\n<reasoning>not 80</reasoning>", "<answer>40</answer>"),
        ("<answer>40</answer><reasoning>not 80</reasoning> Bye.", "<answer>40</answer> Bye."),
        ("<think>80</think>40\n<reasoning>because</reasoning>", "40"),
        ("My steps:\n80\n[BEGIN FINAL RESPONSE]\n40\n[END FINAL RESPONSE]\n<|end|>", "40"),
    ],
)
def test_a_closing_tag_ends_thinking_wherever_it_stands(text, answer):
    reply = parse_reply(text)
    assert (reply.state, reply.answer) == ("complete", answer)
    assert "80" in reply.thinking
    assert "40" not in reply.thinking


@pytest.mark.parametrize("opening", ["<think>", ""])
@pytest.mark.parametrize("quotes", ['""', "“”", "「」", "``", "''"])
def test_quotes_on_both_sides_do_not_hide_a_closing_tag(opening, quotes):
    thought, answer = f"the label is {'A'.join(quotes)}", "Annual Report".join(quotes)
    assert parse_reply(f"{opening}{thought}</think>{answer}") == ("complete", thought, answer, "")


@pytest.mark.parametrize("end", ["<|im_end|>\n", "<｜end▁of▁sentence｜>", "</s>", "<|end|>\n<|endoftext|>"])
def test_the_tokens_that_end_a_turn_are_removed(end):
    assert parse_reply(f"<think>80</think>40{end}").answer == "40"


@pytest.mark.parametrize(
    "piece", ["`", "`a ", "```\n``", "\n", "</s> ", "<think> and ", "a<thought></thought>"]
)
def test_a_reply_that_loops_is_read_in_one_pass(piece):
    started = time.process_time()
    parse_reply(piece * 100_000 + "x")
    assert time.process_time() - started < 5


def test_the_marks_around_an_answer_are_removed():
    reply = parse_reply(
        "<think>So <|begin_of_box|>4<|end_of_box|>.</think>It is <|begin_of_box|>40<|end_of_box|>."
    )
    assert (reply.thinking, reply.answer) == ("So 4.", "It is 40.")


def test_the_parser_imports_nothing_heavy():
    code = (
        "import sys; from tracefmt import parse_reply; print({'pydantic', 'PIL', 'click'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
