"""Gemini generateContent."""

from itertools import groupby

from tests.stand_ins.bodies import either, objects
from tests.stand_ins.rules.common import check_bytes
from tests.stand_ins.signatures import GEMINI_PLACEHOLDERS, gemini_signature


def check_gemini(request, model=None, recorded=False):
    check_bytes(request, megabytes=100)
    media = filter(None, (either(each, "inlineData") for each in objects(request["contents"])))
    assert sum(either(each, "mimeType").startswith("image/") for each in media) <= 3600, "too many images"
    contents = [(content.get("role") or "user", content.get("parts")) for content in request["contents"]]
    assert contents, "no messages"
    assert all(role in ("user", "model") for role, _ in contents), "unknown role"
    assert all(parts for _, parts in contents), "empty turn"
    system = either(request, "systemInstruction") or {}
    assert all("text" in part for part in system.get("parts", [])), "the system prompt is not text"
    # Google's SDK keeps each chunk of a streamed reply as a content of its own, so these make one reply.
    contents = [each for role, run in groupby(contents, lambda content: content[0]) for each in joined(role, run)]
    check_calls(contents)
    for _, parts in contents:
        calls, answers = ([each.get("id") for each in found(parts, key)] for key in ("toolCall", "toolResponse"))
        assert set(calls) <= set(answers), "server call without its result"
        assert set(answers) <= set(calls), "server result without its call"
        if not recorded:
            for part in parts:
                given = either(part, "thoughtSignature")
                assert given in (None, gemini_signature(part), *GEMINI_PLACEHOLDERS), "signature changed or moved"
    if "gemini-3" in (model or ""):
        check_current_turn_is_signed(contents)


def joined(role, run):
    return [(role, [part for _, parts in run for part in parts])] if role == "model" else list(run)


def found(parts, key):
    return [value for part in parts if (value := either(part, key)) is not None]


def check_calls(contents):
    waiting, previous_role = [], None
    for role, parts in contents:
        answers = found(parts, "functionResponse")
        assert role == "user" or not answers, "a result outside a user turn"
        for answer in answers:
            assert isinstance(answer.get("response"), dict), "a response is not an object"
            matches = [call for call in waiting if is_answered_by(call, answer)]
            assert matches, "result without its call"
            waiting.remove(matches[0])
        assert not waiting, "call without its result"
        waiting = found(parts, "functionCall")
        assert not waiting or (previous_role, role) == ("user", "model"), "a call does not follow the user"
        assert all(isinstance(call.get("args", {}), dict) for call in waiting), "arguments are not an object"
        previous_role = role
    assert not waiting, "call without its result"


def is_answered_by(call, answer):
    key = "id" if call.get("id") and answer.get("id") else "name"
    return call[key] == answer.get(key)


def check_current_turn_is_signed(contents):
    """The turn starts at the last user content that is more than function responses."""
    for role, parts in reversed(contents):
        if role == "user" and len(found(parts, "functionResponse")) < len(parts):
            return
        calls = [part for part in parts if either(part, "functionCall")]
        assert not calls or either(calls[0], "thoughtSignature"), "unsigned call in the current turn"
