import asyncio
import contextlib
import json
import random

import pytest

from runkit import Dropped, Failure, Flow, Run, Step, Tally, Unfinished, UserError, tally, write_jsonl


class Job:
    """Doubles numbers, then adds `offset`, and notes each call."""

    def __init__(self, folder, count=6):
        self.folder, self.calls, self.errors, self.offset = folder, [], {}, 1
        self.doubled, self.added = folder / "doubled.jsonl", folder / "added.jsonl"
        write_jsonl(folder / "in.jsonl", ({"doc": n // 2, "n": n} for n in range(count)))

    async def double(self, _, rows):
        self.calls.append("double")
        await asyncio.sleep(random.Random(rows[0]["n"]).random() / 100)
        return [row | {"n": row["n"] * 2} for row in rows]

    async def add(self, _, rows):
        self.calls.append("add")
        return [
            Failure(str(row["n"]), self.errors[row["n"]])
            if row["n"] in self.errors
            else row | {"n": row["n"] + self.offset}
            for row in rows
        ]

    async def run(self, **options):
        self.calls.clear()
        steps = [Step("double", self.doubled, self.double), Step("add", self.added, self.add, self.offset)]
        with Run(self.folder) as run:
            await Flow(self.folder / "in.jsonl", steps, "doc", contextlib.nullcontext, **options).run(run)
        return [json.loads(line)["n"] for line in self.added.read_text().splitlines()]


async def test_steps_overlap_and_rows_keep_their_order(tmp_path):
    job = Job(tmp_path, count=200)
    assert await job.run(concurrency=3) == [2 * n + 1 for n in range(200)]
    assert "add" in job.calls[:5]


async def test_with_two_models_here_one_step_ends_before_the_next_starts(tmp_path):
    job = Job(tmp_path)
    await job.run(local_models=2, concurrency=1)
    assert job.calls == ["double"] * 3 + ["add"] * 3


async def test_a_changed_setting_redoes_only_what_it_affects(tmp_path):
    job = Job(tmp_path)
    await job.run()
    await job.run()
    assert job.calls == []
    job.offset = 5
    assert await job.run() == [5, 7, 9, 11, 13, 15]
    assert set(job.calls) == {"add"}


async def test_unfinished_work_publishes_nothing_and_is_retried(tmp_path):
    job = Job(tmp_path)
    job.errors = {4: Unfinished("the server is busy")}
    with pytest.raises(Unfinished, match=r"add: 1 unfinished.*the server is busy"):
        await job.run()
    assert (job.doubled.exists(), job.added.exists(), list(tmp_path.rglob("*.partial"))) == (True, False, [])
    job.errors = {}
    assert len(await job.run()) == 6


async def test_drops_are_named_and_too_many_stop_the_run(tmp_path):
    job = Job(tmp_path)
    job.errors = {n: Dropped("odd one out", "why") for n in (0, 2, 4, 6)}
    with pytest.raises(UserError, match=r"dropped 4 of 6.*odd one out"):
        await job.run()
    assert not job.added.exists()
    job.errors = {4: Dropped("odd one out", "why")}
    assert await job.run() == [1, 3, 7, 9, 11]
    assert tally(job.added) == Tally(5, {"odd one out": 1})


async def test_a_users_file_is_used_and_never_overwritten(tmp_path):
    job = Job(tmp_path)
    write_jsonl(job.doubled, [{"doc": 0, "n": 100}])
    assert await job.run() == [101]
    write_jsonl(job.doubled, [{"doc": 0, "n": 200}])
    assert await job.run() == [201]
    write_jsonl(tmp_path / "in.jsonl", [{"doc": 0, "n": 4}])
    assert await job.run() == [9]
    assert "200" in (tmp_path / "doubled.yours-1.jsonl").read_text()


async def test_a_users_file_after_a_stale_step_is_kept(tmp_path):
    job = Job(tmp_path)
    write_jsonl(job.added, [{"doc": 0, "n": 77}])
    assert await job.run() == [77]


async def test_a_source_that_is_edited_while_it_streams_is_read_again(tmp_path):
    job = Job(tmp_path, count=1)
    double = job.double

    async def double_and_edit(context, rows):
        write_jsonl(tmp_path / "in.jsonl", [{"doc": 0, "n": 4}])
        return await double(context, rows)

    job.double = double_and_edit
    assert await job.run() == [1]
    assert await job.run() == [9]


async def test_drops_are_not_counted_against_a_file_that_the_user_replaced(tmp_path):
    job = Job(tmp_path)
    job.errors = {4: Dropped("odd one out")}
    await job.run()
    write_jsonl(job.added, [{"doc": 0, "n": 77}])
    await job.run()
    assert tally(job.added) == Tally(1, {})
    assert "odd one out" in (tmp_path / "dropped/added.replaced.jsonl").read_text()


async def test_the_drops_of_a_failed_try_are_not_counted_against_the_earlier_output(tmp_path):
    job = Job(tmp_path)
    await job.run()
    job.offset, job.errors = 2, {n: Dropped("odd one out") for n in (0, 2, 4, 6)}
    with pytest.raises(UserError, match="dropped 4 of 6"):
        await job.run()
    job.offset, job.errors = 1, {}
    await job.run()
    assert tally(job.added) == Tally(6, {})


async def test_ray_is_refused_for_a_model_in_this_process(tmp_path):
    with pytest.raises(UserError, match="--ray needs every model on a server"):
        await Job(tmp_path).run(ray_address="unused", local_models=1)
