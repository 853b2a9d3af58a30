import pytest

from runkit import Run, UserError, atomic_path, atomic_text, write_json


def test_two_runs_cannot_share_a_folder(tmp_path):
    with Run(tmp_path), pytest.raises(UserError, match="another run is using"):
        Run(tmp_path).__enter__()
    with Run(tmp_path):
        pass


@pytest.mark.parametrize("is_killed_after_writing", [False, True])
def test_a_killed_stage_never_passes_old_output_as_new(is_killed_after_writing, tmp_path):
    output = tmp_path / "out.json"

    def make(setting, is_killed=False):
        def work():
            if not is_killed or is_killed_after_writing:
                write_json(output, setting)
            if is_killed:
                raise KeyboardInterrupt

        Run(tmp_path).make("stage", work, output=output, settings=setting)
        return int(output.read_text())

    for resumed_with in (2, 1, 3):
        assert make(1) == 1
        with pytest.raises(KeyboardInterrupt):
            make(2, is_killed=True)
        assert make(resumed_with) == resumed_with


def test_a_record_of_format_1_still_counts(tmp_path):
    (tmp_path / "out.txt").write_text("made")
    record = {
        "format": 1,
        "inputs": "fcbc8f09d01cfc3049129552c47dac600574ab2e79ab8953b6a7e0cca7a848d9",
        "output": "ea0890697a77af0a2e054cccec587c8a42feb5cf38e778c6c6e2a96bfb945c0b",
        "state": "made",
    }
    write_json(tmp_path / ".stages/stage.json", record)
    stage = Run(tmp_path).stage("stage", tmp_path / "out.txt", settings={"top_k": 24})
    assert (stage.holds_users_output(), stage.is_current()) == (False, True)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "file").write_text("old")

    def write():
        with atomic_text(tmp_path / "file") as file:
            file.write("new")
            raise OSError

    with pytest.raises(OSError):  # noqa: PT011
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("old", "new"):
        with atomic_path(tmp_path / "model") as partial:
            partial.mkdir()
            (partial / name).touch()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["model", "new"]


def test_an_input_that_is_edited_during_the_work_leaves_the_output_stale(tmp_path):
    source, output = tmp_path / "in.txt", tmp_path / "out.txt"

    def work():
        output.write_text(source.read_text())
        source.write_text("edited")

    source.write_text("first")
    for expected in ("first", "edited"):
        Run(tmp_path).make("copy", work, output=output, inputs=[source])
        assert output.read_text() == expected
