"""Builders of made-up transcripts."""

import json
import sqlite3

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


GEMINI_HEADER = {"sessionId": "demo-1", "projectHash": "0" * 64, "kind": "main"}


def gemini_user(message_id, content):
    return {"id": message_id, "type": "user", "content": content}


def gemini_reply(message_id, words, prompt, *calls):
    tokens = {"input": prompt, "output": 5, "cached": prompt // 2, "thoughts": 40, "tool": 0}
    reply = {"id": message_id, "timestamp": "2026-01-01T00:00:00Z", "type": "gemini", "content": words}
    thoughts = [{"subject": "Planning", "description": "Not sent again."}]
    return {
        **reply,
        "thoughts": thoughts,
        "tokens": tokens,
        "model": "gemini-3-flash-preview",
        "toolCalls": list(calls),
    }


def gemini_result(call_id, output):
    return [{"functionResponse": {"id": call_id, "name": "read_file", "response": {"output": output}}}]


def gemini_call(call_id, output=None):
    call = {"id": call_id, "name": "read_file", "args": {"file_path": f"{call_id}.py"}, "status": "scheduled"}
    return call | {"status": "success", "result": gemini_result(call_id, output)} if output else call


def opencode_message(number, role, *parts, **info):
    """A part may be given as its text. The message is made `number` seconds after the session."""
    parts = [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]
    info = {"id": f"msg_{number:03}", "role": role, "time": {"created": opencode_time(number)}, **info}
    return {"info": info, "parts": parts}


def opencode_time(seconds):
    return 1_800_000_000_000 + round(1000 * seconds)


def opencode_reply(number, prompt, *parts, **info):
    tokens = {"input": 10, "output": 5, "reasoning": 0, "cache": {"read": prompt - 30, "write": 20}}
    spent = {"tokens": tokens, "cost": 0.25}
    info = {"modelID": "claude-sonnet-4-5", "providerID": "anthropic", "finish": "stop", **spent, **info}
    return opencode_message(
        number, "assistant", {"type": "step-start"}, *parts, {"type": "step-finish", **spent}, **info
    )


def opencode_call(call_id, output, **state):
    state = {"status": "completed", "input": {"filePath": f"{call_id}.py"}, "output": output, **state}
    return {"type": "tool", "tool": "read", "callID": call_id, "state": state}


def opencode_database(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path, isolation_level=None)
    database.executescript("""
        PRAGMA journal_mode = WAL;
        CREATE TABLE session (id TEXT PRIMARY KEY, parent_id TEXT, directory TEXT, time_updated INTEGER, revert TEXT);
        CREATE TABLE message (id TEXT PRIMARY KEY, session_id TEXT, time_created INTEGER, data TEXT);
        CREATE TABLE part (id TEXT PRIMARY KEY, message_id TEXT, session_id TEXT, data TEXT);
    """)
    return database


def save_opencode_session(database, session_id, messages, directory="/srv/app", parent=None, updated=0):
    database.execute("BEGIN")
    database.execute("REPLACE INTO session VALUES (?, ?, ?, ?, NULL)", [session_id, parent, str(directory), updated])
    for message in messages:
        info = dict(message["info"])
        message_id = info.pop("id")
        row = [message_id, session_id, info["time"]["created"], json.dumps(info)]
        database.execute("REPLACE INTO message VALUES (?, ?, ?, ?)", row)
        for index, part in enumerate(message["parts"]):
            row = [f"prt_{message_id}_{index}", message_id, session_id, json.dumps(part)]
            database.execute("REPLACE INTO part VALUES (?, ?, ?, ?)", row)
    database.execute("COMMIT")
