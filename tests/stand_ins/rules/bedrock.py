"""Bedrock Converse."""

import itertools
import re

from tests.stand_ins.bodies import turns
from tests.stand_ins.rules.common import (
    MEGABYTE,
    check_bytes,
    check_cache_marks,
    check_image,
    check_round_thinks,
    check_signatures,
)


def check_bedrock(request, model=None, recorded=False):
    check_bytes(request)
    model, messages, system = model or "", request["messages"], request.get("system", [])
    assert messages, "no messages"
    assert all(isinstance(message["content"], list) for message in messages), "content is not a list"
    assert all(any("cachePoint" not in block for block in m["content"]) for m in messages), "empty turn"
    everything = [block for message in messages for block in message["content"]]
    assert all(len(block) == 1 for block in everything), "a block has more than one key"
    for texts in (found(content, "text") for content in [system, *(message["content"] for message in messages)]):
        # A recording shows that white space is accepted beside other text.
        assert all(texts) and (not texts or "".join(texts).strip()), "empty text"
    roles = [message["role"] for message in messages if message["role"] != "system"]
    assert roles[:1] == ["user"], "the user is not first"
    assert all(role != following for role, following in itertools.pairwise(roles)), "roles do not alternate"
    tools = request.get("toolConfig", {}).get("tools")
    assert tools or "toolConfig" not in request, "toolConfig has no tools"
    assert tools or not (found(everything, "toolUse") or found(everything, "toolResult")), "calls without toolConfig"
    check_calls(messages, model)
    for message in messages:
        check_media(message)
    check_cache_marks(found([*(tools or []), *system, *everything], "cachePoint"))
    assert "nova" not in model or not found(tools or [], "cachePoint"), "Nova takes no cache point in tools"
    # Other families do not sign their reasoning.
    if "claude" in model or not model:
        check_signatures(request, recorded, model)
        if (
            request.get("additionalModelRequestFields", {}).get("thinking", {}).get("type") == "enabled"
            and not recorded
        ):
            check_round_thinks(turns(messages), lambda block: next(iter(block)))


def found(content, key):
    return [block[key] for block in content if key in block]


def check_calls(messages, model):
    waiting = []
    for message in messages:
        content = [block for block in message["content"] if "cachePoint" not in block]
        calls, results = found(content, "toolUse"), found(content, "toolResult")
        ids = [call["toolUseId"] for call in calls]
        assert len(set(ids)) == len(ids), "repeated id"
        assert all(re.fullmatch("[a-zA-Z0-9_.:-]{1,64}", each) for each in ids), "bad id"
        assert all(re.fullmatch("[a-zA-Z0-9_-]{1,64}", call["name"]) for call in calls), "bad tool name"
        assert all(result["content"] for result in results if result.get("status") == "error"), "empty error result"
        answered = [result["toolUseId"] for result in results]
        if message["role"] == "user":
            assert len(set(answered)) == len(answered) and set(answered) <= set(waiting), "result without its call"
            assert set(waiting) <= set(answered), "call without its result"
            if "claude" in model:
                assert all("toolResult" in block for block in content[: len(results)]), "text before a result"
            if results and re.search("llama|mistral", model):
                assert len(results) == len(content), "results share their message"
        else:
            assert not waiting, "call without its result"
            by_server = {call["toolUseId"] for call in calls if call.get("type") == "server_tool_use"}
            assert set(answered) <= by_server, "server result without its call"
        waiting = [each for each in ids if each not in answered]
    assert not waiting, "call without its result"


def check_media(message):
    content = message["content"]
    with_results = [*content, *(block for result in found(content, "toolResult") for block in result["content"])]
    images, documents = found(with_results, "image"), found(with_results, "document")
    assert message["role"] == "user" or not (images or documents), "misplaced image or document"
    assert found(content, "text") or not found(content, "document"), "a document without text"
    assert len(images) <= 20, "too many images"
    assert len(documents) <= 5, "too many documents"
    # The SDK's limits are 3.75 MB and 4.5 MB. Base64 adds a third.
    for image in images:
        check_image(image["source"].get("bytes", ""), megabytes=5, pixels=8000)
    assert all(len(each["source"].get("bytes", "")) <= 6 * MEGABYTE for each in documents), "document too large"
