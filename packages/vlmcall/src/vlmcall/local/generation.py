"""One reply as it is written: its constraint, its random draws and its end."""

import contextlib
import json
from concurrent.futures import Future, InvalidStateError
from functools import cached_property
from typing import Any

import llguidance
import llguidance.hf
import torch

from runkit import one_line
from vlmcall.errors import ModelError
from vlmcall.local.loading import LoadedModel
from vlmcall.messages import Reply, Request

# With free white space, a weak model fills its whole budget with it.
_JSON_STYLE: Any = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
}


class Grammars:
    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded = loaded

    @cached_property
    def _tokenizer(self) -> llguidance.LLTokenizer:
        loaded = self._loaded
        return llguidance.hf.from_tokenizer(
            loaded.tokenizer, loaded.text_config.vocab_size, loaded.end_tokens
        )

    def matcher(self, request: Request) -> llguidance.LLMatcher | None:
        if request.schema is not None:
            grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(request.schema), _JSON_STYLE)
        elif request.regex is not None:
            grammar = llguidance.LLMatcher.grammar_from_regex(request.regex)
        else:
            return None
        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ModelError(f"replies cannot be held to this format: {one_line(matcher.get_error())}")
        return matcher


class Generation:
    def __init__(
        self,
        request: Request,
        prompt_tokens: int,
        loaded: LoadedModel,
        grammars: Grammars,
        reply: Future[Reply],
    ) -> None:
        loaded.checkpoint.check_length(prompt_tokens, loaded.context_tokens)
        self.reply = reply
        self.tokens: list[int] = []
        self.limit = min(request.sampling.max_tokens, loaded.context_tokens - prompt_tokens)
        self._sampling, self._prompt_tokens, self._loaded = request.sampling, prompt_tokens, loaded
        self._matcher = grammars.matcher(request)
        # A generator of its own keeps the reply the same whatever shares its batch.
        self._generator = torch.Generator().manual_seed(request.seed)

    def advance(self, logits: torch.Tensor) -> None:
        """Choose the next token. `reply` is done once it was the last."""
        if self._matcher:
            allowed = torch.frombuffer(bytearray(self._matcher.compute_logit_bias()), dtype=torch.uint8)
            logits = logits.masked_fill(allowed[: len(logits)].to(logits.device) == 0, -torch.inf)
        token = self._draw(logits.float())
        self.tokens.append(token)
        if token in self._loaded.end_tokens:
            self._end("stop", self._text(self.tokens[:-1]))
        elif self._matcher and not self._matcher.consume_token(token):
            self._end("grammar_error", self._text(self.tokens))
        elif self._matcher and self._matcher.is_stopped():
            self._end("stop", self._text(self.tokens))
        elif (text := self._text_before_stop()) is not None:
            self._end("stop", text)
        elif len(self.tokens) >= self.limit:
            self._end("length", self._text(self.tokens))

    def _draw(self, logits: torch.Tensor) -> int:
        if not logits.max().isfinite():
            raise ModelError(
                f"'{self._loaded.checkpoint.name}' gives non-finite logits; its weights are damaged"
            )
        if not self._sampling.temperature:
            return int(logits.argmax())
        chances, order = (logits / self._sampling.temperature).softmax(-1), None
        if self._sampling.top_p < 1:
            chances, order = chances.sort(descending=True)
            chances[1:][chances.cumsum(-1)[:-1] >= self._sampling.top_p] = 0
        totals = chances.double().cumsum(-1)
        point = torch.rand((), generator=self._generator, dtype=torch.float64).item() * totals[-1]
        index = int(torch.searchsorted(totals, point, right=True))
        return index if order is None else int(order[index])

    def _text_before_stop(self) -> str | None:
        stops = self._sampling.stop
        # A token holds at least one byte, so a stop string that has just ended lies within this many.
        if not stops or not any(stop in self._text(self.tokens[-len(stop.encode()) - 1 :]) for stop in stops):
            return None
        text = self._text(self.tokens)
        return text[: min(ends)] if (ends := [text.index(stop) for stop in stops if stop in text]) else None

    def _text(self, tokens: list[int]) -> str:
        # Special tokens stay: in some models, <think> is one.
        text: str = self._loaded.tokenizer.decode(tokens, clean_up_tokenization_spaces=False)
        return text

    def _end(self, finish: str, text: str) -> None:
        with contextlib.suppress(InvalidStateError):  # the caller has stopped waiting
            self.reply.set_result(Reply(text, "", finish, self._prompt_tokens, len(self.tokens)))
