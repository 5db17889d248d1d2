"""The `ratio` counter, written apart from the product.

It is exact for text, thinking, images, calls, results and tools. Other content counts as little as it could.
"""

import math

from tests.stand_ins.bodies import compact, either, listed, objects

IMAGE, PDF = 300, 500
SCHEMA_KEYS = ("input", "arguments", "args", "input_schema", "parameters", "parametersJsonSchema")
HOLDERS = {
    *("text", "thinking", "content", "output", "tool_calls", "function", "encrypted_content"),
    *("parts", "functionCall", "function_call", "functionDeclarations", "function_declarations"),
    *("tools", "toolSpec", "toolUse", "toolResult", "reasoningContent", "reasoningText"),
}


def pieces(value):
    """The strings that a model reads, and a number for each thing that costs a fixed amount."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, list):
        return [piece for item in value for piece in pieces(item)]
    if not value:
        return []
    if value.get("type") in ("image", "image_url", "input_image") or "image" in value:
        return [IMAGE]
    if media := either(value, "inlineData"):
        return [IMAGE if either(media, "mimeType").startswith("image/") else PDF]
    if answer := either(value, "functionResponse"):
        given = list(answer["response"].values())
        is_text = len(given) == 1 and isinstance(given[0], str)
        return [given[0] if is_text else compact(answer["response"]), *pieces(answer.get("parts"))]
    if "images" in value:
        return [IMAGE] * len(value["images"]) + pieces({key: value[key] for key in value if key != "images"})
    if "json" in value:
        return [compact(value["json"])]
    if "inputSchema" in value:
        return [value["name"], value.get("description", ""), *pieces(value["inputSchema"])]
    if "name" in value and (key := next((key for key in SCHEMA_KEYS if key in value), None)):
        given = value[key]
        return [value["name"], value.get("description", ""), given if isinstance(given, str) else compact(given)]
    return pieces([value[key] for key in value if key in HOLDERS])


def loaded_tools(request):
    """A deferred tool costs nothing until a reference loads it."""
    tools = request.get("tools") or request.get("toolConfig", {}).get("tools", [])
    if not any(tool.get("defer_loading") for tool in tools):
        return tools
    loaded = {each.get("tool_name") for each in objects(listed(request))}
    return [tool for tool in tools if not tool.get("defer_loading") or tool["name"] in loaded]


def size(request, count=lambda text: math.ceil(len(text.encode()) / 4), per_message=4):
    system = request.get("system") or request.get("instructions") or request.get("systemPrompt")
    system = system or either(request, "systemInstruction")
    everything = pieces([system, loaded_tools(request), listed(request)])
    tokens = sum(piece if isinstance(piece, int) else count(piece) for piece in everything)
    return tokens + per_message * (len(listed(request)) + bool(system))
