"""Gemini CLI's chat files: one JSON document in older versions, and a log of changes to that document in newer ones."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.gemini import FORMAT as GEMINI
from ullage_server.engine.formats.keys import FlowKeys
from ullage_server.engine.messages.conversation import Answered, Conversation, Entry, Rewritten
from ullage_server.engine.messages.loose_json import as_count, as_list, as_object, as_objects, as_text, as_time, compact
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.transcripts.base import Reader, SubAgentFiles

_SUMMARY_OPENING = "<state_snapshot>"
# Gemini CLI sends these with the user's role, though nobody typed them.
_CONTEXT_OPENINGS = ("<session_context>", "<hook_context>", _SUMMARY_OPENING)
_NO_SIGNATURE = "skip_thought_signature_validator"
_WORKSPACE = re.compile(r"\*\*Workspace Directories:\*\*\n +- (.+)")


@dataclass(eq=False)
class _Message:
    """One version of a message. A change to it makes a new one."""

    record: JsonObject
    line: int | None
    entry: Entry | None
    answered: Answered | None
    results: Entry | None = None  # made from its `toolCalls`

    def results_beside(self, recorded: set[str]) -> Entry | None:
        """Older versions keep a result only with its call. Newer ones also record the message that carried it."""
        parts, seen = [], set(recorded)
        for call in as_objects(self.record.get("toolCalls")):
            if as_text(call.get("id")) not in seen:
                parts += (found := _result_parts(call))
                seen |= _result_ids(found)  # one call's `result` can hold those of the whole step
        if parts and (self.results is None or self.results.message["parts"] != parts):
            self.results = GEMINI.entry({"role": "user", "parts": parts}, self.line)
        return self.results if parts else None


class _Placed(NamedTuple):
    entry: Entry
    answered: Answered | None = None


class GeminiCliReader(Reader):
    agent = "Gemini CLI"
    flow_keys = FlowKeys(results=("resultDisplay",), tool_data=("resultDisplay",))

    def __init__(self) -> None:
        self._messages: dict[str, _Message] = {}
        self._charges: dict[str, Answered] = {}  # by message, removed ones included
        self._past = Conversation(GEMINI.name, "gemini-cli", hides_frame=True)  # up to the last edit
        self._session = ""

    @staticmethod
    def recognises(record: JsonObject) -> bool:
        is_header = "sessionId" in record and "projectHash" in record
        return is_header or "lastUpdated" in as_object(record.get("$set")) or record.get("type") == "gemini"

    @classmethod
    def is_whole_file(cls, record: JsonObject) -> bool:
        return cls.recognises(record) and "messages" in record

    @staticmethod
    def sub_agent_files(stem: str, conversation: Conversation) -> list[SubAgentFiles]:
        session = conversation.own_id
        return [SubAgentFiles(f"{session}/*.json*")] if session.replace("-", "").isalnum() else []

    def add(self, record: JsonObject, line: int) -> None:
        if "$rewindTo" in record:
            ids = list(self._messages)
            kept = ids[: ids.index(record["$rewindTo"])] if record["$rewindTo"] in ids else ids
            self._edit({each: self._messages[each] for each in kept})
        elif "$patch" in record:
            self._edit(self._patched(as_object(record["$patch"]), line))
        elif "messages" in as_object(record.get("$set")):
            self._edit(self._read_all(record["$set"]["messages"], line))
        elif "projectHash" in record:
            self._session = as_text(record.get("sessionId"))
            self._messages |= self._read_all(record.get("messages"), None)
        elif "type" in record:
            self._messages |= self._read_all([{"id": f"#{line}", **record}], line)

    def conversation(self) -> Conversation:
        conversation = replace(self._past, entries=list(self._past.entries), history=list(self._past.history))
        _advance(conversation, list(self._messages.values()))
        conversation.other_calls = conversation.calls_left_out(self._charges.values())
        conversation.own_id = self._session
        if conversation.entries and (found := _WORKSPACE.search(conversation.entries[0].view.text)):
            conversation.cwd = found[1]
        return conversation

    def _read_all(self, records: Any, line: int | None) -> dict[str, _Message]:
        by_id = {as_text(each.get("id")) or f"#{index}": each for index, each in enumerate(as_objects(records))}
        return {each: self._read(each, record, line) for each, record in by_id.items()}

    def _read(self, message_id: str, record: JsonObject, line: int | None) -> _Message:
        # A reply is written again as its calls progress, and is paid for once.
        if (answered := _answered(record)) and answered != self._charges.get(message_id):
            self._charges[message_id] = answered
        return _Message(record, line, _entry(record, line), self._charges.get(message_id))

    def _patched(self, patch: JsonObject, line: int) -> dict[str, _Message]:
        messages = dict(self._messages)
        for update in [patch, *as_objects(patch.get("updates"))]:
            if old := messages.get(message_id := as_text(update.get("id"))):
                changes = {as_text(call.get("id")): call for call in as_objects(update.get("toolCalls"))}
                calls = as_objects(old.record.get("toolCalls"))
                calls = [call | changes.get(as_text(call.get("id")), {}) for call in calls]
                messages[message_id] = self._read(message_id, old.record | update | {"toolCalls": calls}, line)
        for message_id in map(as_text, as_list(patch.get("removeIds"))):
            messages.pop(message_id, None)
        for message_id in map(as_text, as_list(patch.get("orderIds"))):
            if message_id in messages:
                messages[message_id] = messages.pop(message_id)
        return messages

    def _edit(self, edited: dict[str, _Message]) -> None:
        before = dict(self._messages)
        if before.keys() - edited.keys():
            # A new history is appended before the old one is removed, but the model never saw the two together.
            for message_id, message in reversed(self._messages.items()):
                if message_id not in edited or message.answered:
                    break
                del before[message_id]
        _advance(self._past, list(before.values()))
        self._messages = edited
        _advance(self._past, list(edited.values()))


def _advance(conversation: Conversation, messages: Sequence[_Message]) -> None:
    """Applies the changes that make `messages` the context."""
    placed, counted = _place(messages), set(map(id, conversation.calls()))
    unmeasured = (index for index, each in enumerate(placed) if each.answered and id(each.answered) not in counted)
    first_new_call = next(unmeasured, len(placed))
    old, head = conversation.entries, [each.entry for each in placed[:first_new_call]]
    if len(head) >= len(old) and all(map(_is_same, old, head)):
        conversation.extend(head[len(old) :])
    else:
        entries, known = _reusing(old, head), set(old)
        has_new_summary = any(each not in known and _SUMMARY_OPENING in each.view.text for each in entries)
        conversation.apply(Rewritten(entries, compaction=has_new_summary))
    for entry, answered in placed[first_new_call:]:
        conversation.extend([entry, answered] if answered and id(answered) not in counted else [entry])


def _place(messages: Sequence[_Message]) -> list[_Placed]:
    placed: list[_Placed] = []
    recorded: set[str] = set()
    for message in reversed(messages):
        if message.record.get("type") == "gemini":
            if results := message.results_beside(recorded):
                placed.append(_Placed(results))
            recorded = set()
        elif message.entry:
            recorded |= _result_ids(message.entry.message["parts"])
        if message.entry:
            placed.append(_Placed(message.entry, message.answered))
    return placed[::-1]


def _is_same(one: Entry, other: Entry) -> bool:
    return one is other or GEMINI.identity(one.message) == GEMINI.identity(other.message)


def _reusing(old: Sequence[Entry], new: Sequence[Entry]) -> tuple[Entry, ...]:
    """A message that was only written again stays the entry that it was, with its measured size."""
    kept, spare = set(old) & set(new), defaultdict(list)
    for entry in old:
        if entry not in kept:
            spare[compact(GEMINI.identity(entry.message))].append(entry)
    return tuple(
        entry if entry in kept else (spare[compact(GEMINI.identity(entry.message))] or [entry]).pop() for entry in new
    )


def _entry(record: JsonObject, line: int | None) -> Entry | None:
    """`thoughts` are for display, and other kinds of record are notices. Neither is sent."""
    parts = _parts(record.get("content"))
    if record.get("type") == "user" and parts:
        entry = GEMINI.entry({"role": "user", "parts": parts}, line)
        if entry.view.role == "user" and entry.view.text.startswith(_CONTEXT_OPENINGS):
            entry.view.role = "other"
        return entry
    if not any("functionCall" in part for part in parts):
        calls = as_objects(record.get("toolCalls"))
        parts += [{"functionCall": {key: call[key] for key in ("id", "name", "args") if key in call}} for call in calls]
    # Signatures are not logged. Gemini CLI sends the same stand-in when it resumes.
    first_call = next((part for part in parts if "functionCall" in part), None)
    parts = [{"thoughtSignature": _NO_SIGNATURE, **part} if part is first_call else part for part in parts]
    return GEMINI.entry({"role": "model", "parts": parts}, line) if record.get("type") == "gemini" and parts else None


def _parts(content: Any) -> list[JsonObject]:
    given = content if isinstance(content, list) else [content]
    return as_objects([{"text": part} if isinstance(part, str) else part for part in given if part])


def _result_parts(call: JsonObject) -> list[JsonObject]:
    parts = _parts(call.get("result"))
    if not parts or any("functionResponse" in part for part in parts):
        return parts
    output = "".join(as_text(part.get("text")) for part in parts)
    return [{"functionResponse": {"id": call.get("id"), "name": call.get("name"), "response": {"output": output}}}]


def _result_ids(parts: list[JsonObject]) -> set[str]:
    return {as_text(as_object(part["functionResponse"]).get("id")) for part in parts if "functionResponse" in part}


def _answered(record: JsonObject) -> Answered | None:
    tokens = {key: as_count(value) or 0 for key, value in as_object(record.get("tokens")).items()}
    if not tokens.get("input"):
        return None
    thoughts = tokens.get("thoughts", 0)
    usage = Usage(tokens["input"], tokens.get("output", 0) + thoughts, tokens.get("cached"), reasoning=thoughts)
    return Answered(usage, as_text(record.get("model")) or None, at=as_time(record.get("timestamp")))


READER = GeminiCliReader
