"""Against a real server that ignores schemas, and samples only when told in its own way."""

import json
import os
import subprocess

import pytest

import vlmcall
from processes import command, serving
from teachers import write_pdf
from vlmcall import SMALL_MODEL, ModelSpec, Request, Sampling, user

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    arguments = [command("transformers"), "serve", SMALL_MODEL, "--device", "cpu", "--dtype", "float32"]
    quiet = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with serving(arguments, tmp_path_factory.mktemp("serve") / "log", env=quiet) as origin:
        yield f"{origin}/v1"


async def test_greedy_replies_equal_ours_and_samples_differ(url, tmp_path):
    ask = (user("Write a line about the sea."),)
    async with vlmcall.Models(tmp_path / "replies.sqlite") as models:
        served = await models.client(ModelSpec(name=SMALL_MODEL, base_url=url))
        here = await models.client(ModelSpec(name=SMALL_MODEL))
        greedy = [await client.reply(Request(ask, Sampling(max_tokens=12))) for client in (served, here)]
        drawn = [await served.reply(Request(ask, Sampling(1.0, max_tokens=12), sample=n)) for n in range(3)]
        with pytest.raises(vlmcall.ModelError, match="does not serve the model 'other'"):
            await models.client(ModelSpec(name="other", base_url=url))
    assert greedy[0].text.strip() == greedy[1].text.strip()
    assert len({reply.text for reply in drawn}) > 1


def test_rank_gives_scores_or_says_why_the_reply_cannot_be_used(url, tmp_path):
    # A strip is few tiles, however the server scales it.
    pdf = write_pdf(tmp_path / "a.pdf", pages=1, size=(900, 220))
    options = ["--model", SMALL_MODEL, "--base-url", url, "--cache", tmp_path / "cache", "--json"]
    done = subprocess.run(
        [command("pagescore"), "rank", pdf, "-q", "Which sheet is this?", *options],
        capture_output=True,
        text=True,
    )
    print(done.stdout, done.stderr)
    if done.returncode:
        assert "page 1: after 3 attempts, the reply" in done.stderr
        assert "Traceback" not in done.stderr
    else:
        assert json.loads(done.stdout)[0]["question"] == "Which sheet is this?"
