"""pi's session files, with and without entry ids."""

from dataclasses import dataclass, replace

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats.pi import FORMAT as PI
from ullage_server.engine.messages.conversation import Answered, Conversation, Entry, Rewritten
from ullage_server.engine.messages.loose_json import as_count, as_object, as_text
from ullage_server.engine.transcripts.base import Bridge, Reader, branch, breaks_in

_SUMMARY_ROLES = {"compaction": "compactionSummary", "branch_summary": "branchSummary", "custom_message": "custom"}
_LINK_KEYS = ("type", "id", "parentId", "timestamp", "firstKeptEntryId", "firstKeptEntryIndex", "systemMessage")


@dataclass
class _Node:
    id: str
    position: int
    parent: str | None
    bridge: Bridge | None
    kind: str
    record: JsonObject
    entry: Entry | None
    answered: Answered | None
    # A node's ancestors never change, so what it does to the context is worked out once.
    rewritten: Rewritten | None = None
    system_prompt: "_Node | None" = None  # the system prompt that a compaction restates


class PiReader(Reader):
    agent = "pi"

    def __init__(self) -> None:
        self._nodes: dict[str, _Node] = {}
        self._leaf: str | None = None
        self._follows_damage = False
        self._header: JsonObject = {}
        self._charges: list[Answered | None] = []  # on any branch
        self._position = 0  # old files have no ids, and refer to entries by position

    @staticmethod
    def recognises(record: JsonObject) -> bool:
        if record.get("type") == "session":
            return "cwd" in record or "version" in record
        return record.get("type") == "message" and "role" in as_object(record.get("message"))

    def note_gap(self) -> None:
        self._position += 1
        self._follows_damage = True

    def add(self, record: JsonObject, line: int) -> None:
        position, self._position = self._position, self._position + 1
        kind = as_text(record.get("type"))
        if kind == "session":
            self._header = record
            return
        message = as_object(record.get("message")) if kind == "message" else {}
        if kind in _SUMMARY_ROLES:
            fields = {key: value for key, value in record.items() if key not in _LINK_KEYS}
            message = {"role": _SUMMARY_ROLES[kind], **fields}
        entry = PI.entry(message, line) if message else None
        node_id = as_text(record.get("id")) or f"#{position}"
        parent = (as_text(record["parentId"]) or None) if "parentId" in record else self._leaf
        answered = PI.usage_inside(entry) if entry else None
        self._charges.append(answered or PI.charge_for(message or record))
        # A record that is written twice keeps its first bridge, so that bridges only ever lead back.
        bridge = Bridge(self._leaf, line, self._follows_damage) if self._leaf else None
        bridge, self._follows_damage = self._nodes[node_id].bridge if node_id in self._nodes else bridge, False
        node = self._nodes[node_id] = _Node(node_id, position, parent, bridge, kind, record, entry, answered)
        if prompt := as_object(record.get("systemMessage")):
            node.system_prompt = replace(node, entry=PI.entry(prompt, line))
        self._leaf = node_id

    def conversation(self) -> Conversation:
        conversation = Conversation(PI.name, "pi", cwd=as_text(self._header.get("cwd")) or None, hides_frame=True)
        conversation.model = as_text(self._header.get("modelId")) or None
        nodes = branch(self._nodes, self._leaf)
        conversation.problems = breaks_in(nodes, self._nodes)
        live: list[_Node] = []
        edited: dict[str, Entry | None] = {}
        for position, node in enumerate(nodes):
            if node.kind == "model_change":
                conversation.model = as_text(node.record.get("modelId")) or conversation.model
            elif node.kind in ("compaction", "context_edit"):
                if node.kind == "compaction":
                    live = _kept_by(node, nodes[:position])
                elif target := self._nodes.get(as_text(node.record.get("targetId"))):
                    node.entry = edited[target.id] = node.entry or _edited(target, node.record.get("replacement"))
                if node.rewritten is None:
                    entries = (edited.get(each.id, each.entry) for each in live)
                    node.rewritten = Rewritten(tuple(filter(None, entries)), compaction=node.kind == "compaction")
                conversation.apply(node.rewritten)
            elif node.entry:
                live.append(node)
                conversation.apply(node.entry)
                conversation.hides_frame &= node.entry.view.role != "system"
                if node.answered:
                    conversation.apply(node.answered)
                elif node.entry.view.role == "assistant":
                    conversation.model = as_text(node.entry.message.get("model")) or conversation.model
        conversation.other_calls = conversation.calls_left_out(self._charges)
        return conversation


def _kept_by(compaction: _Node, earlier: list[_Node]) -> list[_Node]:
    """The system prompt, the summary, then the entries from the first kept one on."""
    record = compaction.record
    first_id, first_index = record.get("firstKeptEntryId"), as_count(record.get("firstKeptEntryIndex"))
    if first_id is None and first_index is not None:
        start = len([node for node in earlier if node.position < first_index])
    else:
        # By its child too, in case its own line is damaged.
        start = next((index for index, node in enumerate(earlier) if first_id in (node.id, node.parent)), len(earlier))

    def messages(nodes: list[_Node], *, system: bool) -> list[_Node]:
        plain = (node for node in nodes if node.kind not in ("compaction", "context_edit"))
        return [node for node in plain if node.entry and (node.entry.view.role == "system") == system]

    prompt = [compaction.system_prompt] if compaction.system_prompt else messages(earlier, system=True)
    return [*prompt, compaction, *messages(earlier[start:], system=False)]


def _edited(target: _Node, replacement: object) -> Entry | None:
    content = replacement.get("content") if isinstance(replacement, dict) else replacement
    if content is None or target.entry is None:
        return None
    if isinstance(content, str) and target.entry.view.role in ("assistant", "tool"):
        content = [{"type": "text", "text": content}]
    return PI.entry({**target.entry.message, "content": content}, target.entry.line)


READER = PiReader
