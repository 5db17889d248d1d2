"""Codex's rollout files."""

from dataclasses import replace

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import read_usage
from ullage_server.engine.formats.openai_responses import FORMAT as OPENAI_RESPONSES
from ullage_server.engine.messages.conversation import (
    Answered,
    Conversation,
    Entry,
    Frame,
    Reframed,
    Rewritten,
    after_last_reply,
)
from ullage_server.engine.messages.hosts import SUMMARY_OPENINGS
from ullage_server.engine.messages.loose_json import as_count, as_list, as_object, as_objects, as_text, as_time
from ullage_server.engine.transcripts.base import Reader, SubAgentFiles, missing_before, spend

_KINDS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
# Codex sends these with the user's role, though nobody typed them.
_CONTEXT_OPENINGS = (
    "<environment_context>",
    "<user_instructions>",
    "# AGENTS.md instructions",
    "<subagent_notification>",
    "<turn_aborted>",
    *SUMMARY_OPENINGS,
)
_OWN_NOTES = "internal_chat_message_metadata_passthrough"
_ANY_DAY = "../../../[0-9][0-9][0-9][0-9]/[0-9][0-9]/[0-9][0-9]"


class CodexReader(Reader):
    agent = "Codex"

    def __init__(self) -> None:
        self._settled = Conversation(OPENAI_RESPONSES.name, "codex", hides_frame=True)
        # Held back until their usage comes, which may be after the tool results.
        self._recent: list[Entry] = []
        self._replied_at: float | None = None  # the usage's own time may be that of a slow tool's result
        self._last_total: JsonObject | None = None
        self._sub_agents: set[str] = set()
        self._ordinal: int | None = None  # newer versions number their records
        self._own_start = 0  # a sub-agent's file may open with a copy of its parent's records

    @staticmethod
    def recognises(record: JsonObject) -> bool:
        return record.get("type") in _KINDS and "payload" in record

    @staticmethod
    def sub_agent_files(stem: str, conversation: Conversation) -> list[SubAgentFiles]:
        threads = tuple(conversation.sub_agent_ids)
        # A sub-agent's file is in the folder of the day on which it started.
        patterns = ("rollout-*.jsonl*", f"{_ANY_DAY}/rollout-*.jsonl*") if threads else ()
        return [SubAgentFiles(pattern, name_holds=threads) for pattern in patterns]

    def note_gap(self) -> None:
        self._ordinal = None

    def add(self, record: JsonObject, line: int) -> None:
        payload, conversation = as_object(record.get("payload")), self._settled
        before, self._ordinal = self._ordinal, as_count(record.get("ordinal"))
        if before is not None and self._ordinal is not None and self._ordinal > before + 1:
            conversation.problems.append(missing_before(line))
        is_inherited = self._ordinal is not None and self._ordinal < self._own_start
        match record.get("type"), payload.get("type"):
            case "session_meta", _ if not conversation.history:
                instructions = payload.get("base_instructions")
                text = as_text(as_object(instructions).get("text") or instructions or payload.get("instructions"))
                conversation.apply(Reframed(Frame(system=text or None)))
                conversation.cwd = as_text(payload.get("cwd")) or None
                conversation.own_id = as_text(payload.get("id"))
                self._own_start = as_count(payload.get("subagent_history_start_ordinal")) or 0
            case "turn_context", _:
                conversation.model = as_text(payload.get("model")) or conversation.model
            case "response_item", kind if kind != "ghost_snapshot" and payload:
                self._recent.append(entry := _entry(payload, line))
                if entry.view.role == "assistant":
                    self._replied_at = as_time(record.get("timestamp"))
            case "compacted", _:
                self._compact(payload, line)
            case "event_msg", "token_count" if not is_inherited:
                self._count(as_object(payload.get("info")), self._replied_at or as_time(record.get("timestamp")))
            case "event_msg", "task_started":
                conversation.window = as_count(payload.get("model_context_window")) or conversation.window
            case "event_msg", "thread_rolled_back":
                self._roll_back(as_count(payload.get("num_turns")) or 0)
            case "event_msg", kind if not is_inherited:
                event = as_object(payload.get("item")) if kind == "item_completed" else payload
                self._sub_agents.update(filter(None, map(as_text, _threads_started_by(event))))

    def conversation(self) -> Conversation:
        settled = self._settled
        conversation = replace(settled, entries=list(settled.entries), history=list(settled.history))
        conversation.extend(self._recent)
        conversation.sub_agents = spend(len(self._sub_agents), [])
        conversation.sub_agent_ids = sorted(self._sub_agents)
        return conversation

    def _settle(self) -> list[Entry]:
        self._settled.extend(self._recent)
        self._recent = []
        return self._settled.entries

    def _count(self, info: JsonObject, at: float | None) -> None:
        self._settled.window = as_count(info.get("model_context_window")) or self._settled.window
        usage, total = read_usage(info.get("last_token_usage")), as_object(info.get("total_token_usage"))
        if usage and usage.prompt and (not total or total != self._last_total):
            self._last_total = total
            self._settled.extend(after_last_reply(self._recent, Answered(usage, self._settled.model, at=at)))
            self._recent, self._replied_at = [], None

    def _compact(self, payload: JsonObject, line: int) -> None:
        before = self._settle()
        if isinstance(payload.get("replacement_history"), list):
            entries = [_entry(item, line) for item in as_objects(payload["replacement_history"])]
        else:
            summary = _entry(OPENAI_RESPONSES.user_message(as_text(payload.get("message"))), line)
            summary.view.role = "other"
            entries = [*(entry for entry in before if entry.view.role in ("system", "user")), summary]
        self._settled.apply(Rewritten(tuple(entries), compaction=True))

    def _roll_back(self, turns: int) -> None:
        entries = self._settle()
        starts = [index for index, entry in enumerate(entries) if entry.view.role == "user"]
        if turns and starts:
            self._settled.apply(Rewritten(tuple(entries[: starts[-turns:][0]])))


def _threads_started_by(event: JsonObject) -> list[object]:
    match event.get("type"):
        case "collab_agent_spawn_end":
            return [event.get("new_thread_id")]
        case "CollabAgentToolCall" if event.get("tool") == "spawn_agent":
            return as_list(event.get("receiver_thread_ids"))
        case "SubAgentActivity" | "sub_agent_activity" if event.get("kind") == "started":
            return [event.get("agent_thread_id")]
    return []


def _entry(item: JsonObject, line: int) -> Entry:
    entry = OPENAI_RESPONSES.entry({key: value for key, value in item.items() if key != _OWN_NOTES}, line)
    if entry.view.role == "user" and entry.view.text.startswith(_CONTEXT_OPENINGS):
        entry.view.role = "other"
    return entry


READER = CodexReader
