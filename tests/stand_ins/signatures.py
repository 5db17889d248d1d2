"""Made-up signatures, which break on the same edits as real ones."""

import base64
import hashlib
import json

from tests.stand_ins.bodies import blocks, either, objects

# Gemini takes these in place of a signature, as they are or in base64.
PLACEHOLDERS = [b"skip_thought_signature_validator", b"context_engineering_is_the_way_to_go"]
GEMINI_PLACEHOLDERS = [
    form.decode()
    for plain in PLACEHOLDERS
    for form in (base64.b64encode(plain), base64.urlsafe_b64encode(plain), plain)
]


def thinking_in(block):
    """The text and signature of a thinking block from Claude, in any format. None for other blocks."""
    if block.get("type") == "thinking":
        return block["thinking"], block.get("signature") or block.get("thinkingSignature")
    if (reasoning := block.get("reasoningContent", {}).get("reasoningText")) is not None:
        return reasoning["text"], reasoning.get("signature")
    return None


def unmarked(items):
    """Moving a cache mark is not an edit."""
    return [
        json.dumps({key: value for key, value in item.items() if key != "cache_control"}, sort_keys=True)
        for item in items
        if "cachePoint" not in item
    ]


class Signer:
    """Claude's signature covers the system prompt, the tools, all earlier messages and the thinking's own text."""

    def __init__(self, request):
        system = blocks({"content": request.get("system") or request.get("systemPrompt")})
        tools = request.get("tools") or request.get("toolConfig", {}).get("tools", [])
        # A deferred tool counts only from the message that refers to it.
        self.deferred = {tool["name"]: tool for tool in tools if tool.get("defer_loading")}
        loaded = [tool for tool in tools if not tool.get("defer_loading")]
        self.covered = hashlib.sha256(repr([unmarked(system), sorted(unmarked(loaded))]).encode())

    def read(self, message):
        for block in unmarked(block for block in blocks(message) if not thinking_in(block)):
            self.covered.update(f"{message['role']} {message.get('toolCallId')} {block}".encode())
        referred = [self.deferred.get(each.get("tool_name"), {}) for each in objects(message) if "tool_name" in each]
        self.covered.update("".join(unmarked(referred)).encode())

    def sign(self, text):
        return hashlib.sha256(self.covered.digest() + ascii(text).encode()).hexdigest()


def signature(request, earlier, text=""):
    """It ends with the start of the signature before it, so that a block missing from the middle shows."""
    signer, previous = Signer(request), ""
    for message in earlier:
        signer.read(message)
        for _, given in filter(None, map(thinking_in, blocks(message))):
            previous = given or ""
    return signer.sign(text) + previous[:8]


def gemini_signature(part):
    """Nothing is known to bind Gemini's signature to earlier text, so this one only names its part."""
    call = either(part, "functionCall")
    named = [call["name"], call.get("id")] if call else "text"
    return base64.urlsafe_b64encode(hashlib.sha256(repr(named).encode()).digest()).decode()
