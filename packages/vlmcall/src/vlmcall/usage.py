"""Whether a server's own token counts agree with what it was sent."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from vlmcall.errors import RequestRefused, TooLongForServer
from vlmcall.messages import Reply, Request

Size = tuple[int, int]

# No context is smaller, so a lower count is a server's placeholder.
_LEAST_CONTEXT = 256
# A count below this share of the least that the prompt can have means that part of it was dropped.
_SEEN_SHARE = 0.75
# The thriftiest models give a page 64 tokens; Qwen3-VL gives it one for every 1,024 pixels.
_LEAST_PAGE_TOKENS = 64
_MOST_PIXELS_A_TOKEN, _USUAL_PIXELS_A_TOKEN = 4096, 1100


def _slack(tokens: int) -> int:
    return 2 + tokens // 100


def is_over_limit(reply: Reply, limit: int) -> bool:
    """Whether the server ignored `max_tokens`. Some do not count thinking against it."""
    return not reply.cut_off and reply.output_tokens - reply.reasoning_tokens > limit + _slack(limit)


def was_over_limit(stored: Reply, limit: int) -> bool:
    """The same for a stored reply, whose count may be mostly thinking, so that its text must show it."""
    return is_over_limit(stored, limit) and _least_text_tokens(stored.text) > limit


def is_cut_short(reply: Reply, limit: int) -> bool:
    """Whether something other than `limit` cut it: the context, or a cap of the server's."""
    most = reply.output_tokens or len(reply.reasoning) + len(reply.text)
    return reply.finish == "length" and most < limit - _slack(limit)


def fills(reply: Reply, context: int | None) -> bool:
    return context is not None and reply.prompt_tokens + reply.output_tokens >= context - _slack(context)


class ImageCounts(NamedTuple):
    """A server's count for a greeting after so many images. Some models tile only a lone image."""

    none: int = 0
    two: int = 0
    three: int = 0

    @property
    def further(self) -> int:
        """What an image costs among several."""
        return max(0, self.three - self.two)

    @property
    def may_be_cut(self) -> bool:
        """Images are counted, and yet the third added nothing."""
        return self.none < self.two >= self.three


Measure = Callable[[Size], Awaitable[ImageCounts]]


class PromptCheck:
    """Finds that a server dropped part of a prompt without a word, as Ollama does past its context."""

    def __init__(self) -> None:
        self._cut_to: set[int] = set()

    async def check(self, request: Request, reply: Reply, measure: Measure) -> None:
        """Raise `TooLong` if so."""
        seen = reply.prompt_tokens
        if seen < _LEAST_CONTEXT:
            return
        text = request.text
        least = _least_text_tokens(text) if len(text) > seen else 0
        measured, is_ceiling = 0, seen in self._cut_to
        sizes = _sizes(request) if len(request.images) > 1 else []
        if seen < sum(n * w * h for (w, h), n in sizes) / _USUAL_PIXELS_A_TOKEN:
            size, count = sizes[0]
            counts = await measure(size)
            measured = count * counts.further
            is_counted = counts.two - counts.none >= _least_image_tokens(size)
            # A server that counts no images reports a count that the text explains.
            if is_counted or not counts.none < seen <= counts.none + measured + _bytes(text):
                least += max(measured, sum(n * _least_image_tokens(each) for each, n in sizes))
            # Different prompts that come to one count were cut to it.
            is_ceiling |= is_counted and seen == counts.three and (count > 3 or counts.may_be_cut)
        if seen < _SEEN_SHARE * least or is_ceiling:
            self._cut_to.add(seen)
            detail = (
                f"the server read only {seen} tokens of the prompt, and dropped the rest; give it a longer "
                "context (for Ollama, OLLAMA_CONTEXT_LENGTH)"
            )
            raise TooLongForServer(detail=detail, tokens=measured if measured > seen else None, limit=seen)


def _least_text_tokens(text: str) -> int:
    """A token for each word or, in scripts without spaces, for every four characters."""
    return max(len(text.split()), (_bytes(text) - len(text)) // 8)


def _bytes(text: str) -> int:
    return len(text.encode(errors="replace"))


def _least_image_tokens(size: Size) -> int:
    return max(1, min(_LEAST_PAGE_TOKENS, size[0] * size[1] // _MOST_PIXELS_A_TOKEN))


def _sizes(request: Request) -> list[tuple[Size, int]]:
    try:
        return Counter(image.size for image in request.images).most_common()
    except RequestRefused:  # a format that only the server reads
        return []
