"""A request as the decoder's tokens, and the chunks in which those are read."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from vlmcall.errors import ModelError
from vlmcall.local.loading import LoadedModel
from vlmcall.local.vision import Picture, Vision
from vlmcall.messages import Request

# Activations grow with it, and a GPU is no faster beyond it.
CHUNK_TOKENS = 4096


@dataclass(frozen=True)
class Prompt:
    tokens: list[int]
    pictures: list[Picture]
    spans: list[range]
    """Where each picture's tokens are."""

    @property
    def head(self) -> int:
        """How many tokens there are up to the end of the last image."""
        return self.spans[-1].stop if self.spans else 0

    @cached_property
    def key(self) -> Hashable:
        """The same for prompts that agree up to the end of their last image."""
        return tuple(self.tokens[: self.head]), tuple(picture.key for picture in self.pictures)

    def chunks(self, start: int) -> Iterator[tuple[slice, list[Picture]]]:
        """The tokens from `start` on, with their pictures. A model takes each picture whole."""
        while start < len(self.tokens):
            stop = min(start + CHUNK_TOKENS, len(self.tokens))
            if cut := next((span for span in self.spans if span.start < stop < span.stop), None):
                stop = cut.start if cut.start > start else cut.stop
            placed = zip(self.pictures, self.spans, strict=True)
            yield slice(start, stop), [picture for picture, span in placed if start <= span.start < stop]
            start = stop


def prompt_of(request: Request, loaded: LoadedModel, vision: Vision) -> Prompt:
    """No weights are used, so a prompt that is too long costs little."""
    tokens = loaded.tokens_of(request)
    if not (images := request.images):
        return Prompt(tokens, [], [])
    options = loaded.image_options(images)
    pictures = [Picture(image, options) for image in images]
    placeholder = loaded.tokenizer.convert_tokens_to_ids(str(loaded.processor.image_token))
    places = [index for index, token in enumerate(tokens) if token == placeholder]
    if len(places) != len(pictures):
        name = loaded.checkpoint.name
        raise ModelError(f"the chat template of '{name}' shows {len(places)} of {len(pictures)} images")
    head: list[int] = []
    spans = []
    for start, place, picture in zip([-1, *places], places, pictures, strict=False):
        head += tokens[start + 1 : place]
        expanded = vision.layout(picture).tokens
        spans.append(range(len(head), len(head) + len(expanded)))
        head += expanded
    return Prompt(head + tokens[places[-1] + 1 :], pictures, spans)
