"""opencode's sessions, in the shape that `opencode export` prints. They are read in the Anthropic format."""

from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.anthropic import FORMAT as ANTHROPIC
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Answered, Conversation, Entry, Rewritten
from ullage_server.engine.messages.loose_json import as_count, as_dollars, as_object, as_objects, as_text, as_time
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.transcripts.base import Reader, spend

_ENDED = ("completed", "error")
_CLEARED = "[Old tool result content cleared]"
_SHOWN_AS_TEXT = ("text/plain", "application/x-directory")  # opencode adds a part with what these hold


class _Pruning(NamedTuple):
    """opencode has cleared some results of a step."""

    at: float
    whole: Entry
    cleared: Entry


@dataclass(eq=False)
class _Message:
    record: JsonObject
    changes: list[Entry | Answered] = field(default_factory=list)
    charges: list[Answered] = field(default_factory=list)
    prunings: list[_Pruning] = field(default_factory=list)

    @property
    def info(self) -> JsonObject:
        return as_object(self.record.get("info"))

    @property
    def parts(self) -> list[JsonObject]:
        return as_objects(self.record.get("parts"))

    @property
    def entries(self) -> list[Entry]:
        return [change for change in self.changes if isinstance(change, Entry)]

    @property
    def created(self) -> float | None:
        return as_time(as_object(self.info.get("time")).get("created"))


class OpencodeReader(Reader):
    """Each record is the whole session. A message that is as it was in the record before keeps its entries."""

    agent = "opencode"

    def __init__(self) -> None:
        self._session: JsonObject = {}
        self._messages: dict[str, _Message] = {}

    @staticmethod
    def recognises(record: JsonObject) -> bool:
        messages = record.get("messages")
        if not isinstance(record.get("info"), dict) or not isinstance(messages, list):
            return False
        return any("info" in each for each in as_objects(messages)) or (not messages and "id" in record["info"])

    @classmethod
    def is_whole_file(cls, record: JsonObject) -> bool:
        return cls.recognises(record)

    def add(self, record: JsonObject, line: int) -> None:
        self._session, known, self._messages = as_object(record.get("info")), self._messages, {}
        for index, each in enumerate(as_objects(record.get("messages"))):
            message_id = as_text(as_object(each.get("info")).get("id")) or f"#{index}"
            old = known.get(message_id)
            self._messages[message_id] = old if old and old.record == each else _read(each)

    def conversation(self) -> Conversation:
        cwd = as_text(self._session.get("directory")) or None
        conversation = Conversation(ANTHROPIC.name, "opencode", cwd=cwd, hides_frame=True)
        conversation.own_id = as_text(self._session.get("id"))
        undone = as_object(self._session.get("revert")).get("messageID")  # they stay until the next prompt
        prunings: list[_Pruning] = []
        for message_id, message in self._messages.items():
            if message_id == undone:
                break
            prunings = _prune(conversation, prunings, message.created or 0)
            if message.info.get("summary") is not True:
                conversation.extend(message.changes)
            elif message.info.get("finish") and not message.info.get("error"):
                conversation.apply(Rewritten((*message.entries, *self._kept(message, conversation)), compaction=True))
            prunings += message.prunings
            conversation.model = _model(message.info) or conversation.model
        _prune(conversation, prunings, float("inf"))
        messages = self._messages.values()
        conversation.other_calls = conversation.calls_left_out(each for one in messages for each in one.charges)
        tasks = (part for message in messages for part in message.parts if part.get("tool") == "task")
        children = {as_text(as_object(_state(task).get("metadata")).get("sessionId")) for task in tasks}
        conversation.sub_agents = spend(len(children - {""}), [])
        return conversation

    def _kept(self, summary: _Message, conversation: Conversation) -> list[Entry]:
        """The newest messages, if the request for the summary names the first of them."""
        request = self._messages.get(as_text(summary.info.get("parentID")))
        starts = (as_text(part.get("tail_start_id")) for part in (request.parts if request else ()))
        ids, start = list(self._messages), next(filter(None, starts), "")
        later = ids[ids.index(start) :] if start in self._messages else []
        tail = {entry for each in later for entry in self._messages[each].entries}
        return [entry for entry in conversation.entries if entry.original in tail]


def _prune(conversation: Conversation, prunings: list[_Pruning], now: float) -> list[_Pruning]:
    """Applies those that were made before `now`, and returns the rest."""
    due = {whole: cleared for at, whole, cleared in prunings if at <= now}
    if due and not due.keys().isdisjoint(conversation.entries):
        conversation.apply(Rewritten(tuple(due.get(entry, entry) for entry in conversation.entries)))
    return [each for each in prunings if each.whole not in due]


def _read(record: JsonObject) -> _Message:
    message = _Message(record)
    if message.info.get("role") == "user":
        for is_synthetic, parts in groupby(message.parts, lambda part: bool(part.get("synthetic"))):
            if blocks := [block for part in parts if (block := _block(part))]:
                message.changes.append(entry := ANTHROPIC.entry(ANTHROPIC.user_message(blocks)))
                entry.view.role = "other" if is_synthetic else "user"
    elif message.info.get("role") == "assistant":
        steps: list[list[JsonObject]] = [[]]
        for part in message.parts:
            # Older versions keep all the model calls of a turn in one message.
            if part.get("type") == "step-start" and any(each.get("type") == "step-finish" for each in steps[-1]):
                steps.append([])
            steps[-1].append(part)
        for step in steps:
            _read_step(message, step, is_only_step=len(steps) == 1)
    return message


def _read_step(message: _Message, parts: list[JsonObject], *, is_only_step: bool) -> None:
    info, blocks = message.info, [block for part in parts if (block := _block(part))]
    finish = next((part for part in parts if part.get("type") == "step-finish"), info if is_only_step else {})
    charges = []
    if usage := _usage(as_object(finish.get("tokens"))):
        charges = [Answered(usage, _model(info), at=message.created, dollars=as_dollars(finish.get("cost")))]
    message.charges += charges
    # A reply that failed is not sent again. One that the user stopped is, if it got past its thinking.
    was_stopped = as_object(info.get("error")).get("name") == "MessageAbortedError"
    if not blocks or (info.get("error") and not (was_stopped and any(each["type"] != "thinking" for each in blocks))):
        return
    if info.get("summary") is True:
        # As ullage's own summaries stand, so that a later digest carries it on.
        text = "\n".join(block["text"] for block in blocks if block["type"] == "text")
        message.changes.append(entry := ANTHROPIC.entry(ANTHROPIC.user_message(marks.SUMMARY_OPENING + text)))
        entry.view.role = "other"
        return
    message.changes += [ANTHROPIC.entry({"role": "assistant", "content": blocks}), *charges]
    ended = [part for part in parts if part.get("type") == "tool" and _state(part).get("status") in _ENDED]
    if ended:
        message.changes.append(whole := ANTHROPIC.entry(ANTHROPIC.user_message(list(map(_result, ended)))))
        if times := list(filter(None, map(_pruned_at, ended))):
            results = [_result(part) | ({"content": _CLEARED} if _pruned_at(part) else {}) for part in ended]
            cleared = ANTHROPIC.entry(ANTHROPIC.user_message(results))
            cleared.origin = whole
            message.prunings.append(_Pruning(max(times), whole, cleared))


def _block(part: JsonObject) -> JsonObject | None:
    text = as_text(part.get("text"))
    match part.get("type"):
        case "text" if text and not part.get("ignored"):
            return ANTHROPIC.text_block(text)
        case "reasoning":
            signature = as_text(as_object(as_object(part.get("metadata")).get("anthropic")).get("signature"))
            return {"type": "thinking", "thinking": text, "signature": signature} if text or signature else None
        case "tool":
            arguments = as_object(_state(part).get("input"))
            return {"type": "tool_use", "id": part.get("callID"), "name": part.get("tool"), "input": arguments}
        case "file" if part.get("mime") not in _SHOWN_AS_TEXT:
            mime, url = as_text(part.get("mime")), as_text(part.get("url"))
            inline = {"type": "base64", "media_type": mime, "data": url.partition(",")[2]}
            source = inline if url.startswith("data:") else {"type": "url", "url": url}
            return {"type": "image" if mime.startswith("image/") else "document", "source": source}
    return None


def _result(call: JsonObject) -> JsonObject:
    state = _state(call)
    result: JsonObject = {"type": "tool_result", "tool_use_id": call.get("callID")}
    if state.get("status") == "error":
        return result | {"content": as_text(state.get("error")), "is_error": True}
    output = as_text(state.get("output"))
    media = [block for each in as_objects(state.get("attachments")) if (block := _block({**each, "type": "file"}))]
    texts = [ANTHROPIC.text_block(output)] if output else []
    return result | {"content": [*texts, *media] if media else output}


def _state(call: JsonObject) -> JsonObject:
    return as_object(call.get("state"))


def _pruned_at(call: JsonObject) -> float | None:
    return as_time(as_object(_state(call).get("time")).get("compacted"))


def _model(info: JsonObject) -> str | None:
    return as_text(info.get("modelID") or as_object(info.get("model")).get("modelID")) or None


def _usage(tokens: JsonObject) -> Usage | None:
    cache = as_object(tokens.get("cache"))
    read, written = as_count(cache.get("read")) or 0, as_count(cache.get("write")) or 0
    fresh, output, reasoning = (as_count(tokens.get(key)) or 0 for key in ("input", "output", "reasoning"))
    prompt = fresh + read + written
    # Whether `output` includes the reasoning depends on the version and the provider.
    if reasoning > output or as_count(tokens.get("total")) == prompt + output + reasoning:
        output += reasoning
    return Usage(prompt, output, read, written, reasoning) if prompt else None


READER = OpencodeReader
