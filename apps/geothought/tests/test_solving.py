import json

import pytest
from click.testing import CliRunner

from fake_server import Completion
from geothought.cli import main

START = "These angles are co-interior, so"


@pytest.fixture
def solve(server, problems, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def invoke(replies, *options):
        server.respond = lambda chat: replies.pop(0)
        arguments = ["solve", str(problems.parent / "0.png"), "Find x.", "--base-url", server.url, *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return invoke


def test_prints_the_reasoning_and_the_answer(solve):
    assert solve(["<think>180 - 40</think><answer>140°</answer>"]).stdout == "180 - 40\n\nAnswer: 140°\n"


@pytest.mark.parametrize(
    "replies",
    [
        [" x = 140.</think><answer>140</answer>"],
        [Completion("<answer>140</answer>", reasoning=" x = 140.")],
        [" x = 140.", "140"],
    ],
)
def test_continues_from_corrected_thinking(solve, server, replies):
    solution = json.loads(solve(replies, "--continue-from", START, "--json").stdout)
    assert (solution["thinking"], solution["answer"]) == (f"{START} x = 140.", "140")
    chat = server.requests[0]
    assert (chat.body["messages"][-1]["role"], chat.parts[-1]["text"]) == ("assistant", f"<think>{START}")
    assert (chat.body["continue_final_message"], chat.body["add_generation_prompt"]) == (True, False)


def test_a_cut_off_reply_is_no_answer(solve):
    result = solve([Completion("<think>x is 14", finish="length")])
    assert (result.exit_code, result.stdout, "cut off" in result.stderr) == (1, "x is 14\n", True)
