"""Builders of made-up transcripts."""

from tests.support import write_jsonl

PI_HEADER = {"type": "session", "version": 3, "id": "demo", "cwd": "/srv/app"}


def text(words):
    return [{"type": "text", "text": words}]


def pi_user(words):
    return {"role": "user", "content": text(words)}


def pi_reply(content, prompt=0, output=0, stop="stop"):
    usage = {"input": prompt, "output": output, "cacheRead": 0, "cacheWrite": 0}
    blocks = text(content) if isinstance(content, str) else content
    return {"role": "assistant", "content": blocks, "model": "claude-sonnet-4-5", "usage": usage, "stopReason": stop}


def pi_call(call_id, name, **arguments):
    return {"type": "toolCall", "id": call_id, "name": name, "arguments": arguments}


def pi_result(call_id, words, name="read"):
    return {"role": "toolResult", "toolCallId": call_id, "toolName": name, "content": text(words), "isError": False}


def pi_chain(*items, parent=None, prefix="e"):
    """Links messages, and entries that have a `type`, one after another."""
    records = []
    for number, item in enumerate(items, 1):
        body = item if "type" in item else {"type": "message", "message": item}
        records.append({"id": f"{prefix}{number}", "parentId": parent, **body})
        parent = records[-1]["id"]
    return records


def long_pi_transcript(folder, turns=10_000):
    messages = [each for turn in range(turns) for each in (pi_user(f"question {turn} " * 20), pi_reply("answer"))]
    return write_jsonl(folder / "long.jsonl", [PI_HEADER, *pi_chain(*messages)])


def claude_user(uuid, parent, content, **more):
    return {"type": "user", "uuid": uuid, "parentUuid": parent, "message": {"role": "user", "content": content}, **more}


def claude_reply(uuid, parent, reply_id, block, prompt, output=5, model="claude-sonnet-4-5", **more):
    usage = {"input_tokens": 3, "cache_read_input_tokens": prompt - 3, "output_tokens": output}
    message = {"id": reply_id, "role": "assistant", "model": model, "content": [block], "usage": usage}
    return {"type": "assistant", "uuid": uuid, "parentUuid": parent, "message": message, **more}


def codex(kind, **payload):
    return {"timestamp": "2026-01-01T00:00:00Z", "type": kind, "payload": payload}


def codex_message(role, words):
    kind = "output_text" if role == "assistant" else "input_text"
    return codex("response_item", type="message", role=role, content=[{"type": kind, "text": words}])


def codex_usage(prompt, output, total):
    info = {
        "last_token_usage": {"input_tokens": prompt, "cached_input_tokens": prompt // 2, "output_tokens": output},
        "total_token_usage": {"input_tokens": total},
        "model_context_window": 258_400,
    }
    return codex("event_msg", type="token_count", info=info)
