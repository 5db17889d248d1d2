"""One reply, as each of the five APIs sends it: whole, and as the events of a stream."""

import json
import struct
import zlib
from typing import NamedTuple

from tests.stand_ins.bodies import compact
from tests.stand_ins.signatures import gemini_signature, signature


class Reply(NamedTuple):
    """`call` is a tool's name and its arguments. `read` and `written` split the prompt by what the cache did."""

    request: dict
    model: str
    step: int
    text: str
    call: tuple[str, dict] | None
    thought: str | None
    read: int
    written: int

    @property
    def call_id(self):
        return f"c{self.step}"

    @property
    def prompt(self):
        return self.read + self.written

    @property
    def output(self):
        return 4 + len(compact([self.text, self.call, self.thought])) // 4

    @property
    def signature(self):
        return signature(self.request, self.request["messages"], self.thought)


def halves(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def sse(data, name=None):
    return ((f"event: {name}\n" if name else "") + f"data: {compact(data)}\n\n").encode()


def typed_event(kind, **fields):
    return sse({"type": kind, **fields}, kind)


def anthropic(reply):
    parts = []
    if reply.thought:
        block = {"type": "thinking", "thinking": reply.thought, "signature": reply.signature}
        deltas = [{"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")]
        parts.append((block, {"thinking": "", "signature": ""}, deltas))
    deltas = [{"type": "text_delta", "text": half} for half in halves(reply.text)]
    parts.append(({"type": "text", "text": reply.text}, {"text": ""}, deltas))
    if reply.call:
        name, arguments = reply.call
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(compact(arguments))]
        parts.append(
            ({"type": "tool_use", "id": reply.call_id, "name": name, "input": arguments}, {"input": {}}, deltas)
        )
    usage = {"input_tokens": 0, "cache_read_input_tokens": reply.read, "cache_creation_input_tokens": reply.written}
    opening = {"id": f"msg_{reply.step}", "type": "message", "role": "assistant", "model": reply.model}
    stop = {"stop_reason": "tool_use" if reply.call else "end_turn", "stop_sequence": None}
    started = {**opening, "content": [], **dict.fromkeys(stop), "usage": {**usage, "output_tokens": 1}}
    events = [typed_event("message_start", message=started)]
    for index, (block, emptied, deltas) in enumerate(parts):
        events.append(typed_event("content_block_start", index=index, content_block=block | emptied))
        events += [typed_event("content_block_delta", index=index, delta=delta) for delta in deltas]
        events.append(typed_event("content_block_stop", index=index))
    events += [typed_event("message_delta", delta=stop, usage={"output_tokens": reply.output})]
    events += [typed_event("message_stop")]
    content = [block for block, _, _ in parts]
    return {**opening, "content": content, **stop, "usage": {**usage, "output_tokens": reply.output}}, events


def chat(reply):
    message = {"role": "assistant", "content": reply.text}
    deltas = [{"role": "assistant", "content": ""}, *({"content": half} for half in halves(reply.text))]
    if reply.call:
        function = {"name": reply.call[0], "arguments": compact(reply.call[1])}
        message["tool_calls"] = [{"id": reply.call_id, "type": "function", "function": function}]
        deltas.append({"tool_calls": [{"index": 0, **message["tool_calls"][0]}]})
    usage = {
        "prompt_tokens": reply.prompt,
        "completion_tokens": reply.output,
        "total_tokens": reply.prompt + reply.output,
        "prompt_tokens_details": {"cached_tokens": reply.read},
    }
    opening = {"id": f"chatcmpl-{reply.step}", "created": 1, "model": reply.model}
    finish = {"index": 0, "finish_reason": "tool_calls" if reply.call else "stop"}
    chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas]
    chunks.append({"choices": [{**finish, "delta": {}}]})
    if (reply.request.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    events = [*(sse({**opening, "object": "chat.completion.chunk", **chunk}) for chunk in chunks), b"data: [DONE]\n\n"]
    return {**opening, "object": "chat.completion", "choices": [{**finish, "message": message}], "usage": usage}, events


def response_in_progress(model, step=0):
    fields = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "output": [], "status": "in_progress"}
    return {"id": f"resp_{step}", "object": "response", "created_at": 1, "model": model, **fields}


def numbered(events):
    return [typed_event(kind, sequence_number=number, **fields) for number, (kind, fields) in enumerate(events)]


def responses(reply):
    # The ids spell out which reasoning an item came with. See rules/responses.py.
    prefix = f"it_{reply.step}" if reply.thought else f"item_{reply.step}"
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    items = [{"type": "message", "id": f"{prefix}_text", "role": "assistant", "status": "completed", "content": [part]}]
    if reply.thought:
        items.insert(0, {"type": "reasoning", "id": f"rs_{reply.step}", "summary": [], "encrypted_content": "c2VhbGVk"})
    if reply.call:
        call = {"call_id": reply.call_id, "name": reply.call[0], "arguments": compact(reply.call[1])}
        items.append({"type": "function_call", "id": f"{prefix}_{reply.call_id}", "status": "completed", **call})
    usage = {
        "input_tokens": reply.prompt,
        "input_tokens_details": {"cached_tokens": reply.read, "cache_write_tokens": reply.written},
        "output_tokens": reply.output,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": reply.prompt + reply.output,
    }
    opening = response_in_progress(reply.model, reply.step)
    whole = {**opening, "status": "completed", "output": items, "usage": usage}
    events = [("response.created", {"response": opening}), ("response.in_progress", {"response": opening})]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        emptied = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        events.append(("response.output_item.added", {"output_index": index, "item": item | emptied}))
        if item["type"] == "message":
            place |= {"content_index": 0, "logprobs": []}
            events.append(("response.content_part.added", {**place, "part": {**part, "text": ""}}))
            events += [("response.output_text.delta", {**place, "delta": half}) for half in halves(reply.text)]
            events.append(("response.output_text.done", {**place, "text": reply.text}))
            events.append(("response.content_part.done", {**place, "part": part}))
        elif item["type"] == "function_call":
            events.append(("response.function_call_arguments.delta", {**place, "delta": item["arguments"]}))
            events.append(("response.function_call_arguments.done", {**place, **call}))
        events.append(("response.output_item.done", {"output_index": index, "item": item}))
    return whole, numbered([*events, ("response.completed", {"response": whole})])


def failed_response(model, error):
    """Responses reports an overflow inside a stream that has begun with status 200."""
    opening = response_in_progress(model)
    failed = {**opening, "status": "failed", "error": {key: error[key] for key in ("code", "message")}}
    begun = [("response.created", {"response": opening}), ("response.in_progress", {"response": opening})]
    return numbered([*begun, ("error", {"error": error}), ("response.failed", {"response": failed})])


def gemini(reply):
    parts = [{"text": reply.text}]
    if reply.call:
        parts.append({"functionCall": {"id": reply.call_id, "name": reply.call[0], "args": reply.call[1]}})
    # Gemini 3 signs its calls even when it shows no thoughts.
    parts[-1]["thoughtSignature"] = gemini_signature(parts[-1])
    if reply.thought:
        parts.insert(0, {"text": reply.thought, "thought": True})
    usage = {
        "promptTokenCount": reply.prompt,
        "cachedContentTokenCount": reply.read,
        "candidatesTokenCount": reply.output,
        "totalTokenCount": reply.prompt + reply.output,
    }

    def chunk(parts, usage, **finish):
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **finish}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": reply.model}

    # Only the last chunk's usage is right.
    early = [sse(chunk([part], {"promptTokenCount": 1})) for part in parts[:-1]]
    return chunk(parts, usage, finishReason="STOP"), [*early, sse(chunk(parts[-1:], usage, finishReason="STOP"))]


def aws_event(name, data, kind="event"):
    fields = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    string = 7
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack(">BH", string, len(value)) + value.encode()
        for key, value in fields.items()
    )
    payload = json.dumps(data).encode()
    frame = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame += struct.pack(">I", zlib.crc32(frame)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


def bedrock(reply):
    parts = []
    if reply.thought:
        reasoning = {"text": reply.thought, "signature": reply.signature}
        deltas = [{"reasoningContent": {key: value}} for key, value in reasoning.items()]
        parts.append(({"reasoningContent": {"reasoningText": reasoning}}, None, deltas))
    parts.append(({"text": reply.text}, None, [{"text": half} for half in halves(reply.text)]))
    if reply.call:
        named = {"toolUseId": reply.call_id, "name": reply.call[0]}
        deltas = [{"toolUse": {"input": half}} for half in halves(compact(reply.call[1]))]
        parts.append(({"toolUse": {**named, "input": reply.call[1]}}, {"toolUse": named}, deltas))
    usage = {
        "inputTokens": 0,
        "cacheReadInputTokens": reply.read,
        "cacheWriteInputTokens": reply.written,
        "outputTokens": reply.output,
        "totalTokens": reply.prompt + reply.output,
    }
    stop = {"stopReason": "tool_use" if reply.call else "end_turn"}
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    events = [aws_event("messageStart", {"role": "assistant"})]
    for index, (_, start, deltas) in enumerate(parts):
        place = {"contentBlockIndex": index}
        if start:
            events.append(aws_event("contentBlockStart", {**place, "start": start}))
        events += [aws_event("contentBlockDelta", {**place, "delta": delta}) for delta in deltas]
        events.append(aws_event("contentBlockStop", place))
    events += [aws_event("messageStop", stop), aws_event("metadata", metadata)]
    message = {"role": "assistant", "content": [block for block, _, _ in parts]}
    return {"output": {"message": message}, **stop, **metadata}, events


WRITERS = {
    "anthropic": anthropic,
    "openai-chat": chat,
    "openai-responses": responses,
    "gemini": gemini,
    "bedrock-converse": bedrock,
}
