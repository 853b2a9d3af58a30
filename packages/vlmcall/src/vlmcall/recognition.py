"""Telling apart weights that a server does not identify, by their greedy replies to fixed prompts."""

import asyncio
import re

from runkit import fingerprint, note
from vlmcall.engine import Engine
from vlmcall.errors import CallFailed, ModelError, RequestRefused
from vlmcall.messages import Request, Sampling, user
from vlmcall.store import ReplyStore

# Open-ended, so that a little training changes the wording.
_PROMPTS = (
    "Hello",
    "Invent a name for a ship, and say why it suits her.",
    "How would you look for one figure in a long report?",
    "Make up a short problem about a triangle.",
)
_TOKENS = 32
# Greedy replies vary on a busy server, so only one that differs in this many rounds counts.
_ROUNDS = 3
_TAGS_AND_SPACES = re.compile(r"<[^<>]{1,30}>|\[/?[A-Z]+\]|\s")

Answers = list[str | None]
"""For each prompt, a hash of the reply, or None where there was none to go by."""


async def recognise(engine: Engine, store: ReplyStore) -> str:
    """The identity that these weights had before, or a new one. The first weights keep the engine's own."""
    known = await store.known_weights(engine.identity)
    rounds: list[Answers] = []
    for _ in range(_ROUNDS if known else 2):
        rounds.append(list(await asyncio.gather(*(_answer(engine, prompt) for prompt in _PROMPTS))))
        for identity, answers in known.items():
            if _agree(answers, rounds):
                return identity
        if not known and not any(rounds[0]):
            break
    steady = [seen[0] if len(set(seen)) == 1 else None for seen in zip(*rounds, strict=True)]
    if not any(steady) and known:
        raise ModelError(
            f"'{engine.name}' gives no steady replies by which to tell whether its weights are those of the "
            "stored replies; run the same command again when it is mended, or set check_weights = false"
        )
    if not any(steady):
        note(f"The weights behind '{engine.name}' cannot be checked; set a new `revision` when they change.")
        return engine.identity
    if known:
        note(
            f"'{engine.name}' replies differently than before, so it is asked anew, as new weights. "
            "If they are the same, stop, and set check_weights = false in the model's table."
        )
    identity = fingerprint(engine.identity, steady) if known else engine.identity
    await store.put_weights(engine.identity, identity, steady)
    return identity


def _agree(before: Answers, rounds: list[Answers]) -> bool:
    """One earlier reply came again, and every other did too or, after the last round, proved unsteady."""
    pairs = [(old, set(seen)) for old, seen in zip(before, zip(*rounds, strict=True), strict=True) if old]
    missed = [seen for old, seen in pairs if old not in seen]
    are_unsteady = len(rounds) == _ROUNDS and all(len(seen) > 1 or None in seen for seen in missed)
    return len(missed) < len(pairs) and (not missed or are_unsteady)


async def _answer(engine: Engine, prompt: str) -> str | None:
    try:
        reply = await engine.generate(Request((user(prompt),), Sampling(max_tokens=_TOKENS)))
    except (CallFailed, RequestRefused):
        return None
    words = _TAGS_AND_SPACES.sub("", reply.reasoning + reply.text)
    return fingerprint(words) if words and not reply.is_blank else None
