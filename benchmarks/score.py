"""In-process page scoring beside one `generate` for each page and question.

Both run SmolVLM-256M in fp32 on the same 512 px pages, prompts and schema, greedily, and must give the same
replies. Loading the model is outside both timings. Exits 1 if the replies differ or the target is missed.
"""

import argparse
import asyncio
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import llguidance
import llguidance.hf
import torch
import transformers
from PIL import Image

import pagescore
import vlmcall
from longdoc.sample import write_sample

TARGET = 3
QUESTIONS = [
    "What is the name of the system?",
    "How many parts does it have?",
    "Which data sets are used?",
    "In which year did it start?",
    "What is the largest figure in the table?",
    "Who is it meant for?",
    "What is planned next?",
    "How much does it cost?",
]
JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


class Recording:
    """Passes requests on to a client, and keeps them for the peer."""

    def __init__(self, client):
        self._client, self.requests = client, []

    def __getattr__(self, name):
        return getattr(self._client, name)

    async def parsed(self, request, parse, attempts):
        self.requests.append(request)
        return await self._client.parsed(request, parse, attempts)


def clocks():
    return time.perf_counter(), time.process_time()


def since(start):
    """Seconds by the wall clock, and CPU seconds, which other work on the machine changes less."""
    return [now - then for now, then in zip(clocks(), start, strict=True)]


async def ours(pdf, pages, folder):
    async with pagescore.Renderer(folder, 512, with_text=True) as renderer:
        document = await renderer.render(pdf, first_pages=pages)
    scoring = pagescore.Scoring.for_model(vlmcall.SMALL_MODEL, in_process=True, attempts=1)
    async with vlmcall.Models(folder / "replies.sqlite") as models:
        client = await models.client(vlmcall.ModelSpec(name=vlmcall.SMALL_MODEL, engine="transformers"))
        await client.reply(vlmcall.Request((vlmcall.user("Hello"),), regex="Hi"))
        recording, start = Recording(client), clocks()
        images = [vlmcall.Image(page) for page in document.pages]
        questions = [pagescore.Question(text) for text in QUESTIONS]
        await pagescore.score_pages(recording, images, questions, scoring, texts=document.texts)
        seconds = since(start)
        return seconds, recording.requests, [(await client.reply(each)).text for each in recording.requests]


def peer(requests):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    processor = transformers.AutoProcessor.from_pretrained(vlmcall.SMALL_MODEL, do_image_splitting=False)
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        vlmcall.SMALL_MODEL, dtype="float32" if device == "cpu" else "auto"
    ).to(device)
    vocabulary = llguidance.hf.from_tokenizer(processor.tokenizer, model.config.text_config.vocab_size)
    model.generate(**processor(text="Hello", return_tensors="pt").to(device), max_new_tokens=2)

    def generate(request):
        image, prompt = request.messages[0].parts
        chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
        text = processor.apply_chat_template(chat, add_generation_prompt=True)
        inputs = processor(
            text=text, images=[Image.open(image.source)], size={"longest_edge": 512}, return_tensors="pt"
        )
        grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(request.schema), JSON_STYLE)
        matcher = llguidance.LLMatcher(vocabulary, grammar)

        def constrain(_, logits):
            allowed = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
            return logits.masked_fill(allowed.to(device) == 0, -torch.inf)

        def is_done(tokens, _, **__):
            matcher.consume_token(int(tokens[0, -1]))
            return torch.tensor([matcher.is_stopped()], device=device)

        with torch.inference_mode():
            tokens = model.generate(
                **inputs.to(device, model.dtype),
                do_sample=False,
                max_new_tokens=request.sampling.max_tokens,
                logits_processor=[constrain],
                stopping_criteria=[is_done],
            )
        return processor.decode(tokens[0, inputs["input_ids"].shape[1] :], clean_up_tokenization_spaces=False)

    start = clocks()
    replies = [generate(request) for request in requests]
    return since(start), replies


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pdf", type=Path, help="default: a paper under TRACEMILL_DATA, else the sample")
    parser.add_argument("--pages", type=int, default=2)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        data = os.environ.get("TRACEMILL_DATA")
        default = (
            Path(data, "mmlongbench-doc/documents/2310.07609v1.pdf") if data else write_sample(Path(scratch))
        )
        (our_seconds, our_cpu), requests, our_replies = asyncio.run(
            ours(options.pdf or default, options.pages, Path(scratch))
        )
        (peer_seconds, peer_cpu), peer_replies = peer(requests)
    result = {
        "ratio": round(peer_seconds / our_seconds, 2),
        "target": TARGET,
        "pairs": len(requests),
        "same_replies": sum(a == b for a, b in zip(our_replies, peer_replies, strict=True)),
        "our_seconds": round(our_seconds, 1),
        "generate_seconds": round(peer_seconds, 1),
        "our_cpu_seconds": round(our_cpu, 1),
        "generate_cpu_seconds": round(peer_cpu, 1),
    }
    print(
        json.dumps(result)
        if options.json
        else "\n".join(f"{name}: {value}" for name, value in result.items())
    )
    sys.exit(result["ratio"] < TARGET or result["same_replies"] < result["pairs"])


if __name__ == "__main__":
    main()
