import subprocess
import sys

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


def test_the_parser_imports_nothing_heavy():
    code = (
        "import sys; from tracefmt import parse_reply; print({'pydantic', 'PIL', 'click'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
