"""Rules that several providers share."""

import base64
import re
import struct

from tests.stand_ins.bodies import blocks, compact
from tests.stand_ins.signatures import Signer, thinking_in

MEGABYTE = 2**20
SURROGATE = re.compile("[\ud800-\udfff]")


def check_bytes(request, megabytes=None):
    body = compact(request)
    # A JSON parser joins a whole pair into one character, so any half that is left is alone.
    assert not SURROGATE.search(body), "lone surrogate"
    assert megabytes is None or len(body.encode()) <= megabytes * MEGABYTE, "request too large"


def check_image(data, megabytes, pixels):
    """`megabytes` limits the base64 text. Only a PNG's sides are read, since the tests make no other kind."""
    assert len(data) <= megabytes * MEGABYTE, "image too large"
    if data.startswith("iVBORw0KGg"):
        assert max(struct.unpack(">II", base64.b64decode(data[:32])[16:])) <= pixels, "image too wide or tall"


def check_cache_marks(marks):
    """`marks` are in the order that the provider reads them: tools, system, messages."""
    assert len(marks) <= 4, "too many breakpoints"
    lasts_an_hour = [mark.get("ttl") == "1h" for mark in marks]
    assert lasts_an_hour == sorted(lasts_an_hour, reverse=True), "a one-hour mark after a five-minute one"


def checks_the_prefix(model):
    """Fable from 5.1 on does, and Claude's other models from 5.5 on. With no model named, one of those is assumed."""
    found = re.search(r"(opus|sonnet|haiku|fable|mythos)-(\d)(?:-(\d)\b)?", model or "")
    if not found:
        return not model
    return (int(found[2]), int(found[3] or 0)) >= ((5, 1) if found[1] == "fable" else (5, 5))


def check_signatures(request, recorded, model):
    recorded = recorded or not checks_the_prefix(model or request.get("model"))
    signer, previous = Signer(request), None
    for message in request["messages"]:
        for text, given in filter(None, map(thinking_in, blocks(message))):
            assert given, "unsigned thinking"
            if not recorded:
                assert given[:64] == signer.sign(text), "voided thinking"
                assert previous is None or given[64:] == previous[:8], "thinking dropped from the middle"
            previous = given
        signer.read(message)


def check_round_thinks(turns, kind_of):
    """With a fixed budget for thinking, the tool round that Claude is to go on with must open with a thinking block."""
    kinds = [(role, [kind_of(block) for block in turn]) for role, turn in turns if role != "system"]
    opening = None
    for role, found in reversed(kinds):
        if role == "user" and not {"tool_result", "toolResult"} & set(found):
            break
        opening = found[0] if role == "assistant" else opening
    is_in_a_round = kinds and kinds[-1][0] == "user" and opening
    thinks = opening in ("thinking", "redacted_thinking", "reasoningContent")
    assert thinks or not is_in_a_round, "a tool round has lost its thinking"


def check_adjacent(messages, calls_of, answers):
    """For formats in which each result is a message, directly after its call."""
    waiting = []
    for message in messages:
        if (call_id := answers(message)) is not None:
            assert call_id in waiting, "result without its call"
            waiting.remove(call_id)
        else:
            assert not waiting, "call without its result"
            waiting = calls_of(message)
    assert not waiting, "call without its result"
