"""Ways to look inside a request body of any format."""

import json


def list_key(request):
    return next(key for key in ("input", "contents", "messages") if key in request)


def listed(request):
    return request[list_key(request)]


def blocks(message):
    content = message.get("content", message.get("parts"))
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def is_reply(message):
    """Whether the model wrote it. Most Responses items have no role."""
    if "role" in message:
        return message["role"] in ("assistant", "model")
    return "type" in message and not message["type"].endswith("_output")


def turns(messages):
    """Pairs of a role and its blocks, with neighbours of one role merged."""
    merged = []
    for message in messages:
        if merged and merged[-1][0] == message["role"]:
            merged[-1][1].extend(blocks(message))
        else:
            merged.append((message["role"], list(blocks(message))))
    return merged


def objects(value):
    """Every JSON object inside `value`, in order, at any depth."""
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(child, dict | list):
            yield from objects(child)


def either(value, key):
    """Gemini takes each key in camelCase or in snake_case."""
    if key in value:
        return value[key]
    return value.get(SNAKE_CASE[key])


SNAKE_CASE = {
    key: "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in key)
    for key in """codeExecutionResult executableCode fileData functionCall functionDeclarations functionResponse
    inlineData mimeType parametersJsonSchema systemInstruction thoughtSignature toolCall toolResponse""".split()
}


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
