"""One request at a time through `generate`, for families whose caches or images we cannot share."""

from concurrent.futures import Future

import torch

from vlmcall.images import pixels_of
from vlmcall.local.generation import Generation, Grammars
from vlmcall.local.loading import LoadedModel
from vlmcall.messages import Reply, Request


def generate_alone(request: Request, loaded: LoadedModel, grammars: Grammars, reply: Future[Reply]) -> None:
    if images := request.images:
        inputs = loaded.processor(
            text=[loaded.text_of(request)],
            images=[[pixels_of(image) for image in images]],
            add_special_tokens=False,
            return_tensors="pt",
            **loaded.image_options(images),
        ).to(loaded.model.device, loaded.model.dtype)
    else:
        input_ids = torch.tensor([loaded.tokens_of(request)], device=loaded.model.device)
        inputs = {"input_ids": input_ids, "attention_mask": torch.ones_like(input_ids)}
    generation = Generation(request, inputs["input_ids"].shape[1], loaded, grammars, reply)

    def choose(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        generation.advance(logits[0])
        forced = torch.full_like(logits, -torch.inf)
        forced[0, loaded.end_tokens[0] if reply.done() else generation.tokens[-1]] = 0
        return forced

    loaded.model.generate(
        **inputs,
        max_new_tokens=generation.limit,
        do_sample=False,
        repetition_penalty=1.0,
        eos_token_id=loaded.end_tokens,
        pad_token_id=loaded.end_tokens[0],
        logits_processor=[choose],
    )
