from consensus import accuracy_reward, format_reward

GOOD = "<think>a</think>\n<answer>3.46</answer>"


def test_accuracy_in_each_of_trls_completion_layouts():
    completions = [
        GOOD,
        [{"role": "assistant", "content": GOOD}],
        [{"role": "assistant", "content": [{"type": "text", "text": GOOD}]}],
        [{"role": "assistant", "content": "2", "reasoning_content": r"\boxed{2√3}"}],
    ]
    golds = ["<answer> 2√{3} </answer>"] * 4
    assert accuracy_reward(completions=completions, prompts=[], solution=golds) == [1, 1, 1, 0]


def test_an_unreadable_gold_rewards_nothing():
    assert accuracy_reward(["banana", "banana"], answer=["√{3}", "√{"]) == [0, None]


def test_format():
    bad = ["<answer>1</answer>", GOOD + " more", GOOD * 2, "<think> </think><answer>1</answer>"]
    assert format_reward(completions=[GOOD, *bad], prompts=[]) == [1, 0, 0, 0, 0]


def test_the_prompt_may_open_the_thinking():
    assert format_reward([GOOD.removeprefix("<think>")] * 2, ["Find x.\n<think>\n", "Find x."]) == [1, 0]
