"""From an example to tokens and the spans to learn, through the model's own chat template."""

import re
from typing import Any, NamedTuple

import jinja2
from transformers.utils.chat_template_utils import _compile_jinja_template

from cpsft.families.base import Family
from cpsft.words import CUT, Encoder
from runkit import Dropped, UserError, one_line
from tracefmt import Example, Message

Turn = dict[str, Any]

_TAGS = {"<think>", "</think>", "<answer>", "</answer>", "<cot>"}
_OPEN_THINKING = re.compile(r"<think>\s*$")
_HEADER = 80
"""Characters enough for a turn's header."""
_IMAGE = {"type": "image"}


class Tokenized(NamedTuple):
    tokens: list[int]
    """Each image is still a single token."""
    spans: list[tuple[int, int]]
    """The start and end of each assistant reply, with its stop token."""


class Chat:
    def __init__(self, family: Family) -> None:
        self._family = family
        self._template = family.processor.chat_template or family.tokenizer.chat_template
        if isinstance(self._template, dict):
            self._template = self._template.get("default")
        if not self._template:
            raise UserError(f"the model in {family.folder} has no chat template; add a chat_template.jinja")
        self._variables = family.tokenizer.special_tokens_map
        backend: Any = getattr(family.tokenizer, "backend_tokenizer", None)
        if backend is None:
            raise UserError(
                f"the tokenizer in {family.folder} loads as {type(family.tokenizer).__name__}; "
                "give a model folder with a tokenizer.json and no tekken.json"
            )
        backend.no_truncation()
        backend.no_padding()

        added = family.tokenizer.added_tokens_decoder.values()
        controls = {token.content for token in added if token.special} | {family.image_token}
        self._control = re.compile("|".join(map(re.escape, sorted(controls - _TAGS - {""}, reverse=True))))
        self._encoder = Encoder(backend)
        adds_start = family.tower and backend.encode("").ids[:1] == [family.tokenizer.bos_token_id]
        self._start = [family.tokenizer.bos_token_id] if adds_start else []
        self._typed_text = bool(family.tower) and self._takes_typed_text()
        self._image_text = self._probe_image_text() if family.tower else None

    def tokenize(self, example: Example) -> Tokenized:
        if example.images and not self._family.tower:
            raise UserError(f"it has images, but the model in {self._family.folder} reads only text")
        turns = [self._turn(message) for message in example.messages]
        try:
            text = self._render(turns)
            replies = [
                self._reply_edges(text, turns, index, message.text)
                for index, message in enumerate(example.messages)
                if message.role == "assistant"
            ]
        except jinja2.TemplateError as error:
            raise Dropped("refused by the chat template", one_line(error)) from error
        if example.messages[0].role == "system" and not _holds(text, example.messages[0].text):
            raise UserError("the model's chat template leaves out the system prompt; use one that keeps it")

        if example.images and text.count(self._family.image_token) != len(example.images):
            raise Dropped("the chat template leaves out an image", "images belong in the user's messages")
        return self._tokens(text, replies)

    def count(self, text: str) -> int:
        """The tokens of a message's text."""
        return len(self._encode(self._as_text(text)))

    def _render(self, turns: list[Turn], *, prompt: bool = False) -> str:
        # transformers' own wrapper spends as long on copying the turns as the template does on writing them.
        text: str = _compile_jinja_template(self._template).render(
            messages=turns, add_generation_prompt=prompt, tools=None, documents=None, **self._variables
        )
        return text

    def _turn(self, message: Message) -> Turn:
        texts = [part.text for part in message.content]
        if None not in texts:
            whole = self._as_text(message.text)
            return {"role": message.role, "content": _parts([whole]) if self._typed_text else whole}
        if message.role == "assistant":
            raise Dropped("image in a reply")
        if self._control.search("".join(filter(None, texts))):
            texts = [text and self._as_text(text) for text in texts]
        return {"role": message.role, "content": _parts(_collapsed(texts, self._image_text))}

    def _as_text(self, text: str) -> str:
        return self._control.sub(lambda token: f"{token[0][0]}{CUT}{token[0][1:]}", text)

    def _reply_edges(self, text: str, turns: list[Turn], index: int, reply: str) -> tuple[int, int]:
        """Where the model takes over from its prompt, and where the stop token stands."""
        if not reply.strip() or index == 0:
            raise Dropped("empty reply" if index else "reply without a prompt")
        prompt = self._render(turns[:index], prompt=True)
        if not text.startswith(prompt):
            prompt = _OPEN_THINKING.sub("", prompt)
        if not text.startswith(prompt):
            raise Dropped("the chat template rewrites earlier turns", "split it into single exchanges")
        stop = self._control.search(text, len(prompt))
        if stop is None:
            raise UserError("the model's chat template ends a reply without a stop token; use another")
        # A template that opens the thinking itself has put the reply's first tag into the prompt.
        if not _holds(text[len(prompt) : stop.start()], reply.lstrip().removeprefix("<think>")):
            if index < len(turns) - 1:
                raise Dropped("the chat template strips an earlier trace", "split it into single exchanges")
            raise UserError(
                "the model's chat template strips the trace from the reply; use one that keeps it"
            )
        return len(prompt), stop.start()

    def _tokens(self, text: str, replies: list[tuple[int, int]]) -> Tokenized:
        """Text is encoded in pieces that begin at control tokens, where every tokenizer starts afresh."""
        opened = self._start and not text.startswith(self._family.tokenizer.bos_token)
        tokens, spans, done = list(self._start) if opened else [], [], 0
        for start, stop in replies:
            nearby = self._control.finditer(text, max(done, start - _HEADER), start)
            opening = max((control.start() for control in nearby), default=done)
            tokens += self._encode(text[done:opening])
            header, turn = self._encode(text[opening:start]), self._encode(text[opening:stop])
            # A token that joins the end of the header to the start of the reply is learned.
            given = next((at for at, token in enumerate(header) if turn[at : at + 1] != [token]), len(header))
            spans.append((len(tokens) + given, len(tokens) + len(turn) + 1))
            tokens += turn
            done = stop
        return Tokenized(tokens + self._encode(text[done:]), spans)

    def _encode(self, text: str) -> list[int]:
        image = self._family.image_token
        first, *rest = text.split(image) if image else [text]
        return self._encoder.encode([first, *[image + piece for piece in rest]])

    def _takes_typed_text(self) -> bool:
        turns = [{"role": role, "content": _parts([CUT])} for role in ("user", "assistant")]
        try:
            return self._render(turns).count(CUT) == 2
        except (jinja2.TemplateError, TypeError):
            return False

    def _probe_image_text(self) -> str | None:
        """What the template writes for an image, provided that it does nothing but join a message's parts."""
        texts = ["a", None, f" b{CUT}", None, f"{CUT}c\n", " d ", None, None, "e ", None, "f"]
        try:
            whole = self._render([{"role": "user", "content": _parts(texts)}])
            image = whole.partition(CUT)[2].partition(CUT)[0]
            short = self._render([{"role": "user", "content": _parts(_collapsed(texts, image))}])
        except (jinja2.TemplateError, TypeError):
            return None
        return image if short == whole else None


def _parts(texts: list[str | None]) -> list[dict[str, str]]:
    return [_IMAGE if text is None else {"type": "text", "text": text} for text in texts]


def _collapsed(texts: list[str | None], image: str | None) -> list[str | None]:
    """The inner parts as one text, because a template takes milliseconds to walk hundreds of them."""
    if image is None or len(texts) < 6:
        return texts
    return [*texts[:2], "".join([image if text is None else text for text in texts[2:-2]]), *texts[-2:]]


def _holds(text: str, part: str) -> bool:
    """Whether `part` is in `text`, white space aside."""
    return part in text or "".join(part.split()) in "".join(text.replace(CUT, "").split())
