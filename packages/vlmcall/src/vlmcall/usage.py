"""Whether a server's own token counts agree with what it was sent."""

from collections import Counter
from collections.abc import Awaitable, Callable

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
    """Whether the server ignored `max_tokens`."""
    return not reply.cut_off and reply.output_tokens > limit + _slack(limit)


def is_cut_short(reply: Reply, limit: int) -> bool:
    """Whether something other than `limit` cut it: the context, or a cap of the server's."""
    most = reply.output_tokens or len(reply.reasoning) + len(reply.text)
    return reply.finish == "length" and most < limit - _slack(limit)


def fills(reply: Reply, context: int | None) -> bool:
    return context is not None and reply.prompt_tokens + reply.output_tokens >= context - _slack(context)


class PromptCheck:
    """Finds that a server dropped part of a prompt without a word, as Ollama does past its context."""

    def __init__(self) -> None:
        self._cut_to: set[int] = set()

    async def check(self, request: Request, reply: Reply, measure: Callable[[Size], Awaitable[int]]) -> None:
        """Raise `TooLong` if so. `measure` gives the server's count for one image of a size."""
        seen = reply.prompt_tokens
        if seen < _LEAST_CONTEXT:
            return
        text = request.text
        least = _least_text_tokens(text) if len(text) > seen else 0
        measured = 0
        # A count that the text alone explains may come from a server that counts no images.
        if len(request.images) > 1 and seen > len(text) / 2:
            sizes = _sizes(request)
            least += sum(n * min(_LEAST_PAGE_TOKENS, w * h // _MOST_PIXELS_A_TOKEN) for (w, h), n in sizes)
            if seen < sum(n * w * h for (w, h), n in sizes) / _USUAL_PIXELS_A_TOKEN:
                size, count = sizes[0]
                measured = count * await measure(size)
        if seen < _SEEN_SHARE * max(least, measured) or seen in self._cut_to:
            self._cut_to.add(seen)
            detail = (
                f"the server read only {seen} tokens of the prompt, and dropped the rest; give it a longer "
                "context (for Ollama, OLLAMA_CONTEXT_LENGTH)"
            )
            raise TooLongForServer(detail=detail, tokens=measured if measured > seen else None, limit=seen)


def _least_text_tokens(text: str) -> int:
    """A token for each word or, in scripts without spaces, for every four characters."""
    return max(len(text.split()), (len(text.encode(errors="replace")) - len(text)) // 8)


def _sizes(request: Request) -> list[tuple[Size, int]]:
    try:
        return Counter(image.size for image in request.images).most_common()
    except RequestRefused:  # a format that only the server reads
        return []
