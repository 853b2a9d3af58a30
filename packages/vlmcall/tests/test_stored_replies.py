import json
import os
import sqlite3
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import vlmcall
from fake_server import Completion, Failure
from runkit import UserError
from vlmcall import Image, Reply, ReplyStore, Request, Sampling, Spending, system, user

ASK = Request((user(Image(b"page"), "Why?"),), Sampling(temperature=0.7, max_tokens=100))


async def test_a_reply_is_paid_for_once_within_and_across_runs(serve, connect, tmp_path):
    first, moved = serve(["two words"]), serve(["never asked"])
    async with connect(first) as client:
        await vlmcall.gather(client.reply(ASK) for _ in range(5))
    (tmp_path / "page.jpg").write_bytes(b"page")
    async with connect(moved) as client:
        reply = await client.reply(replace(ASK, messages=(user(Image(tmp_path / "page.jpg"), "Why?"),)))
    assert (reply.text, first.count, moved.count) == ("two words", 1, 0)
    assert ReplyStore(tmp_path / "replies.sqlite").spending() == {"writer": Spending(1, 1, 2)}


async def test_all_that_changes_a_reply_changes_its_key(serve, connect):
    variants = [
        ASK,
        replace(ASK, messages=(user(Image(b"other page"), "Why?"),)),
        replace(ASK, messages=(user("Why?", Image(b"page")),)),
        replace(ASK, messages=(system("<cot>"), *ASK.messages)),
        replace(ASK, schema={"properties": {"a": {}, "b": {}}}),
        replace(ASK, schema={"properties": {"b": {}, "a": {}}}),
        replace(ASK, regex="a"),
        replace(ASK, sample=1),
        replace(ASK, attempt=1),
        *[
            replace(ASK, sampling=replace(ASK.sampling, **change))
            for change in ({"temperature": 1}, {"top_p": 0.5}, {"seed": 1}, {"stop": ("\n",)})
        ],
    ]
    server = serve(["ok"])
    for revision in ("one", "two"):
        async with connect(server, revision=revision) as client:
            await vlmcall.gather(map(client.reply, variants))
    assert server.count == 2 * len(variants)


async def test_servers_that_do_not_identify_their_weights_share_no_replies(serve, connect):
    for name in ("base", "tuned"):
        async with connect(serve([name], card={"owned_by": "vllm", "root": "/in/a/container"})) as client:
            assert (await client.reply(ASK)).text == name


async def test_a_served_folder_that_looks_like_a_hub_name_is_known_by_its_files(
    serve, connect, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run/merged").mkdir(parents=True)
    for name in ("first", "trained again"):
        (tmp_path / "run/merged/model.safetensors").write_text(name)
        async with connect(serve([name], card={"owned_by": "vllm", "root": "run/merged"})) as client:
            assert (await client.reply(ASK)).text == name


async def test_a_folder_served_from_another_directory_is_known_by_its_files(connect, tmp_path):
    script = """
import pathlib, fake_server
card = {"owned_by": "vllm", "root": "run/merged"}
with fake_server.FakeServer(lambda _: pathlib.Path("run/merged/weights").read_text(), card=card) as server:
    print(server.url, flush=True)
    input()
"""
    (tmp_path / "run/merged").mkdir(parents=True)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    imports = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, env=imports, **pipes) as process:
        server = SimpleNamespace(url=process.stdout.readline().strip())
        for name in ("first", "trained again"):
            (tmp_path / "run/merged/weights").write_text(name)
            async with connect(server) as client:
                assert (await client.reply(ASK)).text == name
        process.communicate("\n")


async def test_a_changed_token_limit_redoes_only_the_replies_it_affects(serve, connect):
    def respond(chat):
        words = int(chat.text)
        limit = chat.body["max_completion_tokens"]
        return Completion("word " * min(words, limit), finish="length" if words > limit else "stop")

    server = serve(respond)
    async with connect(server) as client:
        for limit, lengths, calls in [(10, [5, 10], 2), (100, [5, 50], 3), (8, [5, 8], 4), (10, [5, 10], 4)]:
            got = [await client.reply(Request((user(n),), Sampling(max_tokens=limit))) for n in ("5", "50")]
            assert ([reply.output_tokens for reply in got], server.count) == (lengths, calls)


async def test_unusable_replies_are_asked_again_and_then_dropped_for_good(serve, connect):
    server = serve(["Relevance: high", Completion("7", finish="length"), "8"])
    async with connect(server) as client:
        for _ in range(2):
            with pytest.raises(vlmcall.UnusableReply, match="cut off"):
                await client.parsed(ASK, lambda reply: int(reply.text), attempts=2)
        assert await client.parsed(ASK, lambda reply: int(reply.text), attempts=3) == 8
    assert server.count == 3


async def test_one_failure_wastes_no_other_reply(serve, connect):
    failures = {"3": Failure(429), "7": Failure(400)}
    server = serve(lambda chat: failures.get(chat.text, "ok"))
    requests = [Request((user(str(page)),)) for page in range(10)]
    async with connect(server, tries=1, concurrency=2) as client:
        with pytest.raises(vlmcall.RequestRefused):
            await vlmcall.gather(map(client.reply, requests))
        failures.clear()
        await vlmcall.gather(map(client.reply, requests))
    assert server.count == 12


async def test_a_store_of_format_1_opens_with_its_keys_unchanged(serve, connect, tmp_path):
    with sqlite3.connect(tmp_path / "replies.sqlite") as database:
        database.executescript((Path(__file__).parent / "fixtures/replies-v1.sql").read_text())
    database.close()
    server = serve(["asked again"])
    async with connect(server) as client:
        assert await client.reply(ASK) == Reply("stored in format 1", "thought", "stop", 1, 5)


@pytest.mark.parametrize("content", [json.dumps({"not": "SQLite"}) * 20, None])
async def test_a_foreign_or_later_store_is_refused_and_left_alone(content, tmp_path):
    path = tmp_path / "replies.sqlite"
    if content:
        path.write_text(content)
    else:
        sqlite3.connect(path).execute("PRAGMA user_version = 99").connection.close()
    before = path.read_bytes()
    with pytest.raises(UserError, match=r"replies\.sqlite"):
        await ReplyStore(path).get("key", 1)
    assert path.read_bytes() == before
