"""Documents that are too long for a model: lower resolutions, and parts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import vlmcall
from pagescore import View, choose_parts, fit_document


@given(
    st.lists(st.lists(st.integers(1, 70), max_size=12), max_size=8),
    st.lists(st.integers(1, 9), min_size=1, max_size=60),
    st.integers(9, 200),
    st.none() | st.integers(1, 40),
)
def test_a_part_is_full_within_its_limits_and_holds_the_best_pages_that_fit(needs, sizes, budget, max_pages):
    tokens = dict(enumerate(sizes, 1))

    def fits(pages):
        return sum(map(tokens.get, pages)) <= budget and len(pages) <= (max_pages or len(pages))

    for wanted, part in zip(needs, choose_parts(needs, tokens, budget, max_pages), strict=True):
        assert part == sorted(set(part))
        assert fits(part)
        known = [page for page in dict.fromkeys(wanted) if page in tokens]
        assert all(set(known[:n]) <= set(part) for n in range(len(known) + 1) if fits(known[:n]))
        is_full = len(part) in (len(tokens), max_pages) or sum(map(tokens.get, part)) > budget - max(sizes)
        assert is_full


def test_questions_share_a_part_while_it_has_room_and_get_the_pages_around_theirs():
    parts = choose_parts([[10], [50, 10], [20, 30, 40, 60, 70]], dict.fromkeys(range(1, 101), 1), 6)
    assert parts == [[9, 10, 11, 49, 50, 51], [9, 10, 11, 49, 50, 51], [19, 20, 30, 40, 60, 70]]


class Model:
    """Its reply takes 50 tokens. A request's `prompt` holds its length."""

    def __init__(self, context, says_how_long=True):
        self.context_tokens, self.says_how_long, self.calls = context, says_how_long, 0

    async def reply(self, request):
        self.calls += 1
        tokens = int(request.prompt)
        if tokens >= self.context_tokens:
            raise (
                vlmcall.TooLong(tokens=tokens, limit=self.context_tokens)
                if self.says_how_long
                else vlmcall.TooLong()
            )
        finish = "stop" if tokens + 50 <= self.context_tokens else "length"
        return vlmcall.Reply("So.", finish=finish, prompt_tokens=tokens)


async def fit(model, pages, page_tokens=lambda side: side * side * 25 // 32**3, **options):
    async def request_for(view):
        return vlmcall.Request(prompt=str(20 + view.pages * page_tokens(view.side)))

    view, reply = await fit_document(model, request_for, View(1024, pages), **options)
    assert not reply.cut_off
    return view


@pytest.mark.parametrize(
    ("pages", "context", "side", "calls"),
    [(80, 65_536, 1024, 1), (336, 262_144, 960, 2), (150, 65_536, 704, 2), (10, 8030, 896, 2)],
    ids=["fits", "one step", "one jump", "no room to reply"],
)
async def test_pages_are_lowered_no_further_than_needed(pages, context, side, calls):
    model = Model(context)
    assert (await fit(model, pages), model.calls) == ((side, pages), calls)


async def test_a_server_that_gives_no_figures_is_fitted_in_steps():
    assert await fit(Model(65_536, says_how_long=False), 150) == (640, 150)


async def test_past_half_the_side_pages_are_cut_only_if_that_is_allowed():
    with pytest.raises(vlmcall.TooLong):
        await fit(Model(65_536), 468)
    assert await fit(Model(65_536), 468, may_cut=True) == (512, 307)
    with pytest.raises(vlmcall.TooLong):
        await fit(Model(100), 468, may_cut=True)


async def test_resolution_is_kept_where_lowering_it_saves_nothing():
    assert await fit(Model(8192), 468, lambda side: 72, may_cut=True) == (1024, 96)
