import pytest

import runkit
import tracefmt

SYSTEM = {"role": "system", "content": "Be brief."}
ANSWER = {"role": "assistant", "content": "A"}
SHOWN = [{"type": "image"}, {"type": "text", "text": "Q"}]


def chat(content="Q", *before, **columns):
    return {"messages": [*before, {"role": "user", "content": content}, ANSWER], **columns}


@pytest.fixture
def read(tmp_path):
    def read(*rows):
        runkit.write_jsonl(tmp_path / "rows.jsonl", rows)
        return list(tracefmt.read_examples(tmp_path / "rows.jsonl"))

    return read


@pytest.mark.parametrize("content", ["Q", "<image>\nQ", SHOWN, SHOWN[1:]])
@pytest.mark.parametrize("column", [{"image": "a.png"}, {"Image path": ["a.png"]}])
def test_a_picture_in_a_column_of_its_own_is_shown(content, column, read):
    assert read(chat(content, **column)) == read(chat(SHOWN, images=["a.png"]))


@pytest.mark.parametrize(
    "column",
    [
        {"system": "Be brief."},
        {"system_prompt": "Be brief."},
        {
            "chat_template_kwargs": {
                "custom_instructions": "Be brief.",
                "enable_thinking": False,
                "xml_tools": [],
            }
        },
    ],
)
def test_an_instruction_in_a_column_of_its_own_is_the_system_message(column, read):
    assert read(chat(**column)) == read(chat("Q", SYSTEM, **column)) == read(chat("Q", SYSTEM))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (chat("Q", SYSTEM, system="Be long."), "'system' and the system message differ"),
        (chat(SHOWN, images=["a.png"], image="b.png"), "different images"),
        (chat(image={"bytes": "..."}), "must hold paths"),
        (chat(tools=[{"name": "f"}]), "would not see 'tools'"),
        (chat(chat_template_kwargs={"xml_tools": ["f"]}), "would not see 'chat_template_kwargs.xml_tools'"),
        (chat("<image>Q", image=123), "would not see the picture"),
        (chat("<image>Q", source="a.png"), "would not see the picture"),
        (chat(context="1850"), "would not see 'context'"),
        (chat(context="The year is 1850."), "would not see 'context'"),
        (chat(screenshot="shots/1.PNG"), "would not see 'screenshot'"),
        (chat("Q \ud83d"), "surrogates"),
    ],
)
def test_what_cannot_be_shown_is_refused(row, cause, read):
    with pytest.raises(runkit.UserError, match=f"line 1: .*{cause}"):
        read(row)


def test_other_columns_are_named_once(read, capsys):
    row = chat(source="forum", prompt="Q", image=None, system="", tools="[]")
    assert read(row, row) == read(chat(), chat())
    assert capsys.readouterr().err.count("not used: 'source', 'prompt'.") == 1


@pytest.mark.parametrize(
    "columns",
    [
        {"num_tools": 0, "uses_tools": False, "n_functions": 2, "tools": "null"},
        {"image": False, "system": "None", "context": 4096},
        {"source": "scan_01.png", "source_file": "a.jpg", "page_id": "p1.png"},
        {"prompt": [{"role": "user", "content": "Q"}]},
        {"prompt": "q ", "prompt_id": "f0e3"},
        {"source": "smol-magpie-ultra", "category": "math", "reward_model_score": 0.1},
        {"prompt": "Q", "constraints": ["no commas"], "dataset": "personas"},
        {"system_prompt": None, "custom_instruction": False, "avatarUrl": "https://example.org/a.png"},
        {"options": ["Q"], "data_source": "coco", "has_image": False},
    ],
)
def test_remarks_change_nothing_and_are_named(columns, read, capsys):
    assert read(chat(**columns)) == read(chat())
    assert "not used" in capsys.readouterr().err


@pytest.mark.parametrize(
    "column",
    [
        {"image_base64": "AAAA"},
        {"image_bytes": [137, 80]},
        {"decoded_image": {"bytes": "AAAA", "path": None}},
        {"scan": "iVBORw0KGgoAAAA"},
        {"source_image": "a.png"},
        {"developer": "Be brief."},
        {"prompt": [SYSTEM, {"role": "user", "content": "Q"}]},
        {"options": ["A", "Q"]},
    ],
)
def test_a_picture_or_an_instruction_under_another_name_is_refused(column, read):
    with pytest.raises(runkit.UserError, match=f"would not see '{next(iter(column))}'"):
        read(chat(**column))


def test_a_copy_of_what_is_shown_is_a_remark(read):
    row = chat("Q", SYSTEM, image="a.png", decoded_image={"bytes": "AAAA"}, developer="Be brief.")
    assert read(row) == read(chat(SHOWN, SYSTEM, images=["a.png"]))
