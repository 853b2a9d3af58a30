import asyncio
import pickle
import time

import pytest

import vlmcall
from fake_server import Completion, Failure, FakeServer
from runkit import UserError
from vlmcall import Image, Request, Sampling, assistant, system, user
from vlmcall.server import engine

HELLO = Request((user("Hello"),))
HOSTED = {"owned_by": "openai"}
LISTED = {"owned_by": "vllm", "root": "tests/fake", "max_model_len": 8192}


async def test_labels_and_images_keep_their_order_and_every_sampling_field_is_sent(serve, connect):
    server = serve(["ok"])
    pages = ("Page 1:", Image(b"\xff\xd8one"), "Page 2:", Image(b"\x89PNGtwo"), "Why?")
    async with connect(server) as client:
        await client.reply(Request((system("Be brief."), user(*pages)), schema={"type": "object"}))
    [chat] = server.requests
    assert [part["type"] for part in chat.parts] == ["text", "text", "image_url", "text", "image_url", "text"]
    assert chat.images == [b"\xff\xd8one", b"\x89PNGtwo"]
    assert chat.parts[4]["image_url"]["url"].startswith("data:image/png;")
    assert chat.body["response_format"]["json_schema"]["schema"] == {"type": "object"}
    assert {"temperature", "top_p", "top_k", "min_p", "repetition_penalty", "seed"} <= chat.body.keys()


async def test_samples_are_separate_requests_with_their_own_seeds(serve, connect):
    server = serve(lambda chat: str(chat.body["seed"]))
    async with connect(server) as client:
        drawn = await vlmcall.gather(client.reply(Request(HELLO.messages, sample=n)) for n in range(8))
    assert len({reply.text for reply in drawn}) == 8
    assert not any("n" in chat.body for chat in server.requests)


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
async def test_both_names_of_the_reasoning_field_are_read(field, serve, connect):
    async with connect(serve([Completion(None, "hmm", reasoning_field=field)])) as client:
        reply = await client.reply(HELLO)
    assert (reply.text, reply.reasoning) == ("", "hmm")


async def test_a_prefill_is_continued_or_refused_but_never_ignored(serve, connect):
    prefilled = Request((user("Solve"), assistant("<think>So")))
    server = serve(["ok"])
    async with connect(server) as client:
        await client.reply(prefilled)
    body = server.requests[0].body
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)
    async with connect(serve(["ok"], card=HOSTED)) as client:
        with pytest.raises(vlmcall.ModelError, match="prefilled"):
            await client.reply(prefilled)


@pytest.mark.parametrize(
    "failure",
    [
        Failure(429),
        Failure(500),
        Failure(503),
        Failure(0),
        Failure(200, raw=b'{"choices": ['),
        Failure(200, raw=b'{"choices": []}'),
        Completion("half", finish="abort"),
    ],
)
async def test_passing_failures_are_tried_again_and_never_stored(failure, serve, connect):
    async with connect(serve([failure, failure, failure, "fine"]), tries=2) as client:
        with pytest.raises(vlmcall.CallFailed, match="after 2 tries"):
            await client.reply(HELLO)
        assert (await client.reply(HELLO)).text == "fine"


async def test_a_stalled_request_times_out_and_is_tried_again(serve, connect):
    async def respond(_):
        await asyncio.sleep(60 if server.count == 1 else 0)
        return "fine"

    server = serve(respond)
    async with connect(server, timeout_seconds=0.3) as client:
        assert (await client.reply(HELLO)).text == "fine"


async def test_retry_after_and_the_rate_limit_are_kept(serve, connect):
    async with connect(serve([Failure(429, headers={"Retry-After-Ms": "300"}), "ok"])) as client:
        start = time.monotonic()
        await client.reply(HELLO)
        assert time.monotonic() - start >= 0.3
    async with connect(serve(["ok"]), requests_per_minute=600) as client:
        start = time.monotonic()
        await vlmcall.gather(client.reply(Request(HELLO.messages, sample=n)) for n in range(1, 5))
        assert time.monotonic() - start >= 0.29


@pytest.mark.parametrize(
    ("failure", "kind", "words"),
    [
        (Failure(429, "insufficient_quota"), vlmcall.ModelError, "out of credit"),
        (
            Failure(401, "bad key sk-secret"),
            vlmcall.ModelError,
            r"key \(401\); .* --api-key-env ",
        ),
        (Failure(400, "At most 2 image(s) may be provided"), vlmcall.ModelError, "--limit-mm-per-prompt"),
        (Failure(400, "maximum context length is 2048 tokens"), vlmcall.RequestRefused, "^too long"),
        (Failure(400, "Failed to load image"), vlmcall.RequestRefused, "Failed to load image"),
    ],
)
async def test_lasting_failures_are_not_tried_again(failure, kind, words, serve, connect):
    server = serve([failure])
    async with connect(server) as client:
        with pytest.raises(kind, match=words):
            await client.reply(HELLO)
    assert server.count == 1


@pytest.mark.parametrize(
    ("status", "message", "tokens", "limit"),
    [
        (400, "Input length (2263) exceeds model's maximum context length (2048).", 2263, 2048),
        (400, "The decoder prompt (length 50) is longer than the maximum model length of 40.", 50, 40),
        (400, "maximum context length is 40 tokens. However, your prompt contains 50 input tokens", 50, 40),
        (400, "maximum context length is 40 tokens; your prompt contains at least 41 input tokens", None, 40),
        (400, "maximum context length is 40 tokens. However, your messages resulted in 50 tokens.", 50, 40),
        (400, "maximum context length is 40 tokens. You requested 59 tokens (50 in the messages, 9", 50, 40),
        (400, "Input tokens exceed the configured limit of 40 tokens. Your messages resulted in 50", 50, 40),
        (400, "Your input exceeds the context window of this model.", None, 8192),
        (413, "Request Entity Too Large", None, 8192),
    ],
)
async def test_a_prompt_that_is_too_long_says_by_how_much(status, message, tokens, limit, serve, connect):
    server = serve([Failure(status, message)], card=LISTED)
    async with connect(server) as client:
        with pytest.raises(vlmcall.TooLong, match=r"^too long for the model's context") as caught:
            await client.reply(HELLO)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.tokens, error.limit, str(error)) == (tokens, limit, str(caught.value))
    assert client.context_tokens == 8192


async def test_fields_that_a_hosted_api_refuses_are_left_out(serve, connect):
    def respond(chat):
        refused = {"response_format", "seed", "max_completion_tokens"} & chat.body.keys()
        return Failure(400, f"Unsupported parameter: '{min(refused)}'") if refused else "{}"

    server = serve(respond, card=HOSTED)
    async with connect(server) as client:
        assert (await client.reply(Request(HELLO.messages, schema={"type": "object"}))).text == "{}"
    assert server.requests[-1].body.keys() == {"model", "messages", "temperature", "max_tokens"}


async def test_a_budget_above_the_context_is_lowered_to_it(serve, connect):
    """vLLM refuses a larger one, and reads a raw completion's null as 16."""
    server = serve(["ok"], card=LISTED)
    async with connect(server) as client:
        await client.reply(Request(HELLO.messages, Sampling(max_tokens=48_000)))
        await client.reply(Request(prompt="Q:", sampling=Sampling(max_tokens=48_000)))
    chat, raw = server.requests
    assert (chat.body["max_completion_tokens"], raw.body["max_tokens"]) == (8192, 8192)


async def test_the_image_limit_is_found_before_the_work(serve, connect):
    server = serve(lambda chat: Failure(400, "At most 2 image(s)") if len(chat.images) > 2 else "ok")
    async with connect(server) as client:
        await client.check_images(2)
        with pytest.raises(vlmcall.ModelError, match="--limit-mm-per-prompt"):
            await client.check_images(24)


async def test_a_page_stays_on_one_replica_and_a_lost_replica_is_passed_over(serve, connect):
    def requests(word):
        return [Request((user(Image(bytes([page])), f"{word} {n}"),)) for page in range(20) for n in range(3)]

    first, second = serve(["ok"]), serve(["ok"])
    async with connect(first, second) as client:
        await vlmcall.gather(map(client.reply, requests("Why")))
        seen = [{chat.images[0] for chat in server.requests} for server in (first, second)]
        assert all(seen)
        assert not seen[0] & seen[1]
        second.respond = lambda _: Failure(0)
        assert len(await vlmcall.gather(map(client.reply, requests("How")))) == 60


async def test_concurrency_is_bounded(serve, connect):
    async def respond(_):
        await asyncio.sleep(0.05)
        return "ok"

    server = serve(respond)
    async with connect(server, concurrency=3) as client:
        await vlmcall.gather(client.reply(Request(HELLO.messages, sample=n)) for n in range(12))
    assert server.peak_in_flight == 3


async def test_a_server_that_stays_down_stops_the_run(serve, connect, monkeypatch):
    monkeypatch.setattr(engine, "FAILURES_OF_A_DEAD_SERVER", 5)
    server = serve([Failure(500)])
    async with connect(server, tries=1, concurrency=1) as client:
        with pytest.raises(vlmcall.ModelError, match="when the server is back"):
            await vlmcall.gather(client.reply(Request(HELLO.messages, sample=n)) for n in range(100))
    assert server.count < 10


async def test_wrong_servers_and_models_are_refused_at_once(serve, connect):
    with FakeServer(str) as stopped:
        pass
    cases = [
        ([stopped], {}, "no server answers at http://127.0.0.1"),
        ([serve(["ok"])], {"name": "other"}, "does not serve the model 'other'; it lists fake"),
        ([serve(["ok"]), serve(["ok"], model="other")], {}, "must serve the same model"),
    ]
    for servers, spec, words in cases:
        with pytest.raises(UserError, match=words):
            async with connect(*servers, **spec):
                pass


async def test_the_key_is_sent_and_never_stored(serve, connect, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    server = serve(["ok"])
    async with connect(server, api_key_env="OPENAI_API_KEY") as client:
        await client.reply(HELLO)
    assert server.requests[0].headers["Authorization"] == "Bearer sk-secret"
    assert not any(b"sk-secret" in path.read_bytes() for path in tmp_path.iterdir())
