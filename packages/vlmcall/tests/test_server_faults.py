"""What servers say in their own dialects, and what a later run asks a mended one."""

import asyncio
import io
import json
import sqlite3
import tracemalloc

import pytest
from PIL import Image as Pillow

import vlmcall
from fake_server import Completion, Failure
from vlmcall import Image, ReplyStore, Request, Sampling, user

ASK = Request((user("Why?"),))
LONG_REPLY = Request(ASK.messages, Sampling(max_tokens=49_152))
OTHER = {"owned_by": "someone", "root": "tests/fake"}


def listing(context):
    return {"owned_by": "vllm", "root": "tests/fake", "max_model_len": context}


def raw(status, body):
    return Failure(status, raw=json.dumps(body).encode())


async def ask(connect, server, request=ASK, **spec):
    """One run."""
    async with connect(server, **spec) as client:
        return await client.reply(request)


@pytest.mark.parametrize("reason", ["eos", "eos_token", "STOP", "end_turn", "stop_sequence", "COMPLETE"])
async def test_only_a_reason_that_means_length_is_a_cut(reason, serve, connect):
    assert not (await ask(connect, serve([Completion("So.", finish=reason)]))).cut_off


@pytest.mark.parametrize("reason", ["length", "MAX_TOKENS", "model_length", "model_context_window_exceeded"])
async def test_a_cut_has_one_name(reason, serve, connect):
    assert (await ask(connect, serve([Completion("So", finish=reason)]))).finish == "length"


def choice(**fields):
    return raw(200, {"choices": [{"message": {"content": "Half"}, "finish_reason": "stop"} | fields]})


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Completion("Half", finish="network_error"), vlmcall.CallFailed),
        (Completion("Half", finish="insufficient_system_resource"), vlmcall.CallFailed),
        (Completion("Half", finish="a_new_word"), vlmcall.CallFailed),
        (choice(error={"code": 502, "message": "Upstream went away"}), vlmcall.CallFailed),
        (choice(native_finish_reason="network_error"), vlmcall.CallFailed),
        (choice(native_finish_reason="ABORTED"), vlmcall.CallFailed),
        (choice(native_finish_reason="timed_out"), vlmcall.CallFailed),
        (Completion("Half", finish="content_filter"), vlmcall.RequestRefused),
        (Completion("Half", finish="SAFETY"), vlmcall.RequestRefused),
        (choice(native_finish_reason="RECITATION"), vlmcall.RequestRefused),
        (choice(message={"content": None, "refusal": "No."}), vlmcall.RequestRefused),
    ],
)
async def test_part_of_a_text_that_ends_badly_is_a_failure(fault, kind, serve, connect):
    server = serve([fault, "Whole."])
    with pytest.raises(kind):
        await ask(connect, server, tries=1)
    assert (await ask(connect, server)).text == "Whole."


@pytest.mark.parametrize("blank", [Completion(""), Completion(" \n"), Completion(None, reasoning="So.")])
async def test_a_blank_reply_is_one_call_in_its_run_and_asked_again_by_the_next(
    blank, serve, connect, tmp_path
):
    server = serve([blank, "So."])
    async with connect(server) as client:
        assert await client.reply(ASK) == await client.reply(ASK)
    assert [(await ask(connect, server)).text for _ in range(2)] == ["So.", "So."]
    assert server.count == ReplyStore(tmp_path / "replies.sqlite").spending()["writer"].calls == 2


@pytest.mark.parametrize(
    ("finish", "text"), [("eos", "Old."), ("network_error", "New."), ("content_filter", "New.")]
)
async def test_what_the_first_release_stored_is_read_anew(finish, text, serve, connect, tmp_path):
    server = serve(["Old.", "New."])
    await ask(connect, server)
    with sqlite3.connect(tmp_path / "replies.sqlite") as database:
        database.execute("UPDATE replies SET finish = ?", [finish])
    database.close()
    reply = await ask(connect, server)
    assert (reply.text, reply.cut_off) == (text, False)


async def test_a_reply_that_the_context_cut_is_redone_only_when_it_grows(serve, connect):
    small = serve(
        [Completion("So", finish="length", prompt_tokens=32_700, output_tokens=68)], card=listing(32_768)
    )
    assert [(await ask(connect, small)).cut_off for _ in range(2)] == [True, True]
    assert small.count == 1
    assert (await ask(connect, serve(["So it is."], card=listing(65_536)))).text == "So it is."


ROOM = [
    "Requested token count exceeds the model's maximum context length of 32768 tokens. You requested a "
    "total of {total} tokens: 30000 tokens from the input messages and {limit} tokens for the completion.",
    "'max_tokens' or 'max_completion_tokens' is too large: {limit}. This model's maximum context length "
    "is 32768 tokens and your request has 30000 input tokens ({limit} > 32768 - 30000).",
    "This model's maximum context length is 32768 tokens. However, you requested {total} tokens (30000 "
    "in the messages, {limit} in the completion).",
    "This endpoint's maximum context length is 32,768 tokens. However, you requested about {total} tokens "
    "(100 of text input, 29900 of image input, {limit} in the output).",
    "input length and `max_tokens` exceed context limit: 30000 + {limit} > 32768",
    "`inputs` tokens + `max_new_tokens` must be <= 32768. Given: 30000 `inputs` tokens and "
    "{limit} `max_new_tokens`",
]
CAPS = [
    "max_tokens is too large: {limit}. This model supports at most 8192 completion tokens.",
    "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
    "max_tokens: {limit} > 8,192, which is the maximum allowed number of output tokens for model-3-20241022",
    "maxOutputTokens is {limit} but the supported range is from 1 (inclusive) to 8193 (exclusive).",
    "`max_tokens` must be less than or equal to `8192`, which is less than the `context_window`",
    "max_tokens参数非法：限制数值范围[1,8192]",
    "max_tokens不能超过8,192个",
    "Error code: 20015 - max_tokens darf höchstens 8192 sein",
]


@pytest.mark.parametrize(
    ("words", "most"), [*((each, 2767) for each in ROOM), *((each, 8192) for each in CAPS)]
)
async def test_a_limit_that_is_too_high_is_lowered_to_the_room_that_is_left(words, most, serve, connect):
    def respond(chat):
        refusal = Failure(400, words.format(limit=chat.limit, total=30_000 + chat.limit))
        return refusal if chat.limit > most else "So."

    server = serve(respond, card=OTHER)
    assert [(await ask(connect, server, LONG_REPLY)).text for _ in range(2)] == ["So.", "So."]
    assert [chat.limit for chat in server.requests] == [49_152, most]


async def test_a_reply_cut_at_a_cap_is_paid_for_once_and_redone_when_the_cap_goes(serve, connect):
    def capped(chat):
        cut = Completion("So", finish="length", output_tokens=8192)
        return Failure(400, CAPS[1]) if chat.limit > 8192 else cut

    server = serve(capped, card=OTHER)
    assert [(await ask(connect, server, LONG_REPLY)).cut_off for _ in range(2)] == [True, True]
    assert [chat.limit for chat in server.requests].count(8192) == 1
    server.respond = lambda _: "So it is."
    assert (await ask(connect, server, LONG_REPLY)).text == "So it is."


@pytest.mark.parametrize("root", ["/model", "run/merged", "geo/checkpoint-40", None])
async def test_new_weights_behind_one_name_never_get_the_old_replies(root, serve, connect):
    server = serve(None, card={"owned_by": "vllm", "root": root})
    for weights in ("Base", "Base", "Tuned", "Tuned", "Base"):
        server.respond = lambda chat, weights=weights: f"{weights} on {chat.text}"
        assert (await ask(connect, server)).text == f"{weights} on Why?"
    assert [chat.text for chat in server.requests].count("Why?") == 2


async def test_a_passing_difference_is_not_taken_for_new_weights(serve, connect):
    server = serve(["Same."], card={"owned_by": "vllm", "root": "/model"})
    await ask(connect, server)
    odd = ["Odd.", "", "Other."]
    server.respond = lambda _: odd.pop() if odd else "Same."
    await ask(connect, server)
    server.respond = lambda _: ""
    with pytest.raises(vlmcall.ModelError, match="whether its weights"):
        await ask(connect, server)
    assert (await ask(connect, server, check_weights=False)).text == "Same."
    assert [chat.text for chat in server.requests].count("Why?") == 1


@pytest.mark.parametrize(
    ("field", "refusal"),
    [
        ("top_p", Failure(400, "`temperature` and `top_p` cannot both be specified for this model.")),
        ("response_format", Failure(400, "This response_format type is unavailable now")),
        ("seed", Failure(400, "不支持seed参数")),
        ("temperature", Failure(400, "invalid temperature: only 1 is allowed for this model")),
        ("seed", raw(422, {"message": {"detail": [{"type": "extra_forbidden", "loc": ["body", "seed"]}]}})),
        ("seed", raw(422, {"detail": [{"loc": ["seed"], "msg": "Extra inputs", "input": {"top_p": 0.9}}]})),
    ],
)
async def test_any_refusal_that_names_a_field_is_learnt_from(field, refusal, serve, connect):
    server = serve(lambda chat: refusal if field in chat.body else "{}", card=OTHER)
    async with connect(server) as client:
        for sample in range(2):
            await client.reply(Request(ASK.messages, Sampling(top_p=0.9), {"type": "object"}, sample=sample))
    first, *later = (chat.body.keys() for chat in server.requests)
    assert [first - each for each in later] == [{field}, {field}]


async def test_a_neutral_top_p_is_not_sent_to_a_hosted_api(serve, connect):
    await ask(connect, server := serve(["So."], card=OTHER))
    assert "top_p" not in server.requests[0].body


async def test_content_in_chunks_is_read_with_its_thinking_apart(serve, connect):
    chunks = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]},
        {"type": "text", "text": "So "},
        {"type": "reference", "reference_ids": [1]},
        {"type": "text", "text": "it is."},
    ]
    reply = await ask(connect, serve([Completion(chunks)]))
    assert (reply.text, reply.reasoning) == ("So it is.", "Hmm.")


def pages(count, text="Why?"):
    encoded = io.BytesIO()
    Pillow.new("L", (792, 1024)).save(encoded, "JPEG")
    return Request((user(*[Image(encoded.getvalue())] * count, text),))


@pytest.mark.parametrize(
    "long", [pages(60), pages(8), Request((user("word " * 9000),))], ids=["60", "8", "text"]
)
async def test_a_prompt_that_the_server_silently_cut_is_too_long(long, serve, connect):
    def ollama(context):
        def respond(chat):
            tokens = len(chat.text.split()) + 800 * len(chat.images)
            return Completion(f"Read with {context}.", prompt_tokens=tokens if tokens < context else 2050)

        return respond

    server = serve(ollama(4096), card=OTHER)
    for _ in range(2):
        with pytest.raises(vlmcall.TooLong, match="only 2050 tokens"):
            await ask(connect, server, long)
    server.respond = ollama(65_536)
    assert (await ask(connect, server, long)).text == "Read with 65536."


@pytest.mark.parametrize("card", [None, OTHER], ids=["vllm without a context", "other"])
@pytest.mark.parametrize("page_tokens", [800, 1000, 1500])
@pytest.mark.parametrize("long", [pages(60), pages(60, "word " * 900), pages(8)], ids=["60", "text", "8"])
async def test_a_cut_is_seen_beside_a_long_text_and_when_the_checks_are_cut_too(
    long, page_tokens, card, serve, connect
):
    def respond(chat):
        return Completion(
            "So.", prompt_tokens=min(2050, len(chat.text.split()) + page_tokens * len(chat.images))
        )

    with pytest.raises(vlmcall.TooLong, match="only 2050 tokens"):
        await ask(connect, serve(respond, card=card), long)


def tiles_a_lone_image(chat):
    return Completion("So.", prompt_tokens=20 + (7000 if len(chat.images) == 1 else 500 * len(chat.images)))


@pytest.mark.parametrize("card", [OTHER, OTHER | {"max_model_len": 32_768}])
async def test_a_model_that_tiles_only_a_lone_image_is_not_taken_to_cut_prompts(card, serve, connect):
    async with connect(serve(tiles_a_lone_image, card=card)) as client:
        await client.check_images(24, (792, 1024))
        assert [(await client.reply(pages(count))).text for count in (2, 3, 5, 24)] == ["So."] * 4


@pytest.mark.parametrize("owner", ["vllm", "sglang"])
async def test_a_server_that_refuses_long_prompts_is_not_suspected(owner, serve, connect):
    server = serve([Completion("So.", prompt_tokens=2050)], card=listing(32_768) | {"owned_by": owner})
    assert ((await ask(connect, server, pages(60))).text, server.count) == ("So.", 1)


async def test_a_server_that_counts_no_images_is_not_taken_to_cut_prompts(serve, connect):
    server = serve(lambda chat: Completion("So.", prompt_tokens=9 + len(chat.text)), card=OTHER)
    assert (await ask(connect, server, pages(24, "请根据文档回答问题。" * 30))).text == "So."


async def test_thinking_that_is_counted_apart_is_not_held_against_the_limit(serve, connect):
    server = serve([Completion("So.", output_tokens=1510, reasoning_tokens=1500)], card=OTHER)
    request = Request(ASK.messages, Sampling(max_tokens=1000))
    replies = [await ask(connect, server, request) for _ in range(2)]
    assert [(reply.text, reply.output_tokens) for reply in replies] == [("So.", 1510)] * 2
    assert server.count == 1


async def test_an_errors_code_is_no_cap(serve, connect):
    refusal = Failure(400, "400 Bad Request: max_completion_tokens is unknown")
    server = serve(lambda chat: refusal if "max_completion_tokens" in chat.body else "So.", card=OTHER)
    await ask(connect, server)
    assert [chat.limit for chat in server.requests] == [1024, 1024]


async def test_a_model_that_spends_few_tokens_on_a_page_is_not_taken_to_cut_prompts(serve, connect):
    server = serve(lambda chat: Completion("So.", prompt_tokens=9 + 66 * len(chat.images)), card=OTHER)
    await ask(connect, server, pages(60))
    server.requests.clear()
    assert (await ask(connect, server, pages(60))).text == "So."
    assert server.requests == []


async def test_a_stated_context_is_checked_at_real_size_for_the_price_of_a_few_pages(serve, connect):
    def respond(chat):
        return Completion("Hi.", prompt_tokens=9 + sum(w * h // 1024 for w, h in chat.sizes))

    server = serve(respond, card=listing(32_768))
    async with connect(server) as client:
        await client.check_images(3, (1082, 1400))
        assert sum(chat.sizes.count((1082, 1400)) for chat in server.requests) == 1
        with pytest.raises(vlmcall.TooLong, match="35496 tokens, and it takes 32768"):
            await client.check_images(24, (1082, 1400))
    assert sum(chat.sizes.count((1082, 1400)) for chat in server.requests) == 6


async def test_a_token_limit_holds_or_the_reply_is_refused(serve, connect):
    def knows_max_tokens(chat):
        return Completion(
            "word " * chat.body.get("max_tokens", 500),
            finish="length" if "max_tokens" in chat.body else "stop",
        )

    short = Request(ASK.messages, Sampling(max_tokens=20))
    with pytest.raises(vlmcall.RequestRefused, match="ignores the token limit"):
        await ask(connect, serve(["word " * 500], card=OTHER), short)
    assert (await ask(connect, serve(knows_max_tokens, card=OTHER), short)).output_tokens == 20


async def test_the_cause_that_a_gateway_wraps_is_shown(serve, connect):
    cause = json.dumps({"error": {"message": "Image 3 is not a JPEG"}})
    server = serve([raw(400, {"error": {"message": "Provider returned error", "metadata": {"raw": cause}}})])
    with pytest.raises(vlmcall.RequestRefused, match="Provider returned error Image 3 is not a JPEG"):
        await ask(connect, server)


@pytest.mark.parametrize(("status", "words"), [(None, "busy, or stuck"), (503, "answered 503: Loading")])
async def test_a_silent_wait_is_explained(status, words, serve, connect, capsys, monkeypatch):
    loop = asyncio.get_running_loop()
    server = serve(lambda _: Failure(status, "Loading") if status else asyncio.sleep(60))
    async with connect(server, tries=10_000, backoff_seconds=0.01) as client:
        waiting = asyncio.ensure_future(client.reply(ASK))
        while server.count < (2 if status else 1):
            await asyncio.sleep(0.01)
        now = loop.time
        monkeypatch.setattr(loop, "time", lambda: now() + 50)
        await asyncio.sleep(0.05)
        said = capsys.readouterr().err
        waiting.cancel()
    assert f"Waiting for {server.url}" in said
    assert words in said


async def test_long_requests_are_not_held_in_memory(connect, tmp_path):
    async def slow(reader, writer):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                left = int(head.lower().partition(b"content-length:")[2].partition(b"\r")[0] or 0)
                while left:
                    left -= len(await reader.read(min(left, 2**16)))
                await asyncio.sleep(0.2)
                said = {"choices": [{"text": "So.", "finish_reason": "stop"}]}
                body = json.dumps(said | {"data": [{"id": "fake", **OTHER}]}).encode()
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        except asyncio.IncompleteReadError:
            writer.close()

    (page := tmp_path / "page.jpg").write_bytes(bytes(100_000))
    requests = [Request((user(*[Image(page)] * 60, f"Why {n}?"),)) for n in range(12)]
    server = await asyncio.start_server(slow, "127.0.0.1")
    async with server, connect(base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}") as client:
        tracemalloc.start()
        await vlmcall.gather(map(client.reply, requests))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 24e6  # the bodies are 96 MB


async def test_the_bytes_that_a_server_holds_are_bounded(serve, connect, monkeypatch):
    monkeypatch.setattr("vlmcall.server.uploads.MAX_BYTES_UNDER_WAY", 5 * 2**20)
    page = Image(bytes(1_500_000))
    server = serve(lambda chat: asyncio.sleep(0.1, str(chat.images == [page.read()])))
    async with connect(server) as client:
        replies = await vlmcall.gather(client.reply(Request((user(page, f"{n}?"),))) for n in range(6))
    assert {reply.text for reply in replies} == {"True"}
    assert server.peak_in_flight <= 2


async def test_thinking_and_extra_fields_are_sent_and_have_their_own_replies(serve, connect):
    server = serve(lambda chat: json.dumps([chat.body.get("chat_template_kwargs"), chat.body["top_k"]]))
    off, on = ({"enable_thinking": each, "thinking": each} for each in (False, True))
    unthinking = Request(ASK.messages, thinking=False)
    extra = {"top_k": 20, "chat_template_kwargs": {"effort": "low"}}
    for request, spec, sent in [
        (ASK, {}, [None, 0]),
        (unthinking, {}, [off, 0]),
        (unthinking, {"thinking": "on"}, [on, 0]),
        (ASK, {"thinking": "off", "extra_body": extra}, [off | {"effort": "low"}, 20]),
    ]:
        assert json.loads((await ask(connect, server, request, **spec)).text) == sent


async def test_a_refused_extra_field_stops_the_run(serve, connect):
    with pytest.raises(vlmcall.ModelError, match="change 'top_k' in the model's extra_body"):
        await ask(connect, serve([Failure(400, "Unknown parameter: top_k")]), extra_body={"top_k": 20})
