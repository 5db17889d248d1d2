"""Claude Code's session files."""

import glob
from dataclasses import dataclass, field, replace

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import read_usage
from ullage_server.engine.formats.anthropic import FORMAT as ANTHROPIC
from ullage_server.engine.formats.keys import FlowKeys
from ullage_server.engine.messages.conversation import Answered, Conversation, Entry, Rewritten, SubAgent
from ullage_server.engine.messages.loose_json import as_dollars, as_list, as_object, as_objects, as_text, as_time
from ullage_server.engine.transcripts.base import Reader, SubAgentFiles, branch, spend

_BOOKKEEPING = {"summary": "leafUuid", "file-history-snapshot": "snapshot", "queue-operation": "operation"}


@dataclass(eq=False)
class _Reply:
    """One model reply, which is written as one record for each of its blocks."""

    line: int
    is_sidechain: bool
    lines: tuple[int, ...] = ()
    blocks: list[JsonObject] = field(default_factory=list)
    results: list["_Node"] = field(default_factory=list)
    answered: Answered | None = None
    _entry: Entry | None = None

    def add(self, record: JsonObject, line: int) -> None:
        message = as_object(record.get("message"))
        self.lines += (line,)
        content = message.get("content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else as_objects(content)
        self.blocks = self.blocks + [block for block in blocks if block not in self.blocks]
        self._entry = None
        usage = read_usage(message.get("usage"))
        if usage and usage.prompt:
            # Early records carry a placeholder for the output.
            output = max(usage.output, self.answered.usage.output if self.answered else 0)
            at = self.answered.at if self.answered else as_time(record.get("timestamp"))
            model, dollars = as_text(message.get("model")) or None, as_dollars(record.get("costUSD"))
            self.answered = Answered(replace(usage, output=output), model, at=at, dollars=dollars)

    @property
    def entry(self) -> Entry:
        self._entry = self._entry or ANTHROPIC.entry({"role": "assistant", "content": self.blocks}, self.line)
        self._entry.more_lines = self.lines[1:]
        return self._entry


@dataclass(eq=False)
class _Node:
    id: str
    parent: str | None
    bridge: str | None
    is_sidechain: bool
    entry: Entry | None = None
    reply: _Reply | None = None
    compaction: JsonObject | None = None


@dataclass
class _Helper:
    """A sub-agent whose replies are in this file."""

    task: str
    replies: dict[str, _Reply] = field(default_factory=dict)


class ClaudeCodeReader(Reader):
    agent = "Claude Code"
    flow_keys = FlowKeys(results=("toolUseResult",), tool_data=("toolUseResult",))

    def __init__(self) -> None:
        self._nodes: dict[str, _Node] = {}
        self._replies: dict[str, _Reply] = {}
        self._callers: dict[str, _Reply] = {}  # by call id
        self._leaves: dict[bool, str] = {}  # by whether it is in a sidechain
        self._bridges: dict[bool, str] = {}
        self._cwd: str | None = None
        self._helpers: dict[str, _Helper] = {}  # by the id that `SubAgent` is listed under
        self._helper_of: dict[str, str] = {}  # by the id of a sidechain's record

    @staticmethod
    def recognises(record: JsonObject) -> bool:
        kind = as_text(record.get("type"))
        if kind in ("user", "assistant") and "message" in record:
            return "uuid" in record
        return "parentUuid" in record or _BOOKKEEPING.get(kind, "") in record

    @staticmethod
    def sub_agent_files(stem: str, conversation: Conversation) -> list[SubAgentFiles]:
        # Earlier versions keep the sub-agents of all sessions side by side.
        beside = SubAgentFiles("agent-*.jsonl", first_line_holds=f'"{stem}"')
        below = SubAgentFiles(f"{glob.escape(stem)}/subagents/**/agent-*.jsonl")
        return [] if stem.startswith("agent-") else [below, beside]

    def note_gap(self) -> None:
        self._bridges = dict(self._leaves)

    def add(self, record: JsonObject, line: int) -> None:
        node_id = as_text(record.get("uuid"))
        if not node_id or node_id in self._nodes:
            return
        is_sidechain = record.get("isSidechain") is True
        parent = as_text(record.get("parentUuid") or record.get("logicalParentUuid")) or None
        node = self._nodes[node_id] = _Node(node_id, parent, self._bridges.get(is_sidechain), is_sidechain)
        self._leaves[is_sidechain] = node_id
        self._cwd = self._cwd or as_text(record.get("cwd")) or None
        message = as_object(record.get("message"))
        if record.get("subtype") == "compact_boundary":
            node.compaction = as_object(record.get("compactMetadata"))
        elif record.get("type") == "assistant" and message.get("model") != "<synthetic>":
            node.reply = self._replies.setdefault(as_text(message.get("id")) or node_id, _Reply(line, is_sidechain))
            node.reply.add(record, line)
            self._callers.update({as_text(block["id"]): node.reply for block in node.reply.blocks if "id" in block})
        elif record.get("type") == "user" and message:
            node.entry = ANTHROPIC.entry(message, line)
            if node.entry.view.role == "user" and (record.get("isCompactSummary") or record.get("isMeta")):
                node.entry.view.role = "other"
            if record.get("isCompactSummary") and parent not in self._nodes:
                node.compaction = {}  # its boundary's line is damaged
            for result in node.entry.view.of_kind("result")[:1]:
                if caller := self._callers.get(result.call_id):
                    caller.results.append(node)
        self._note_sub_agent(record, node, line)

    def _note_sub_agent(self, record: JsonObject, node: _Node, line: int) -> None:
        """Its replies are in a sidechain, or are copied into `progress` records as it works."""
        data = as_object(record.get("data"))
        if node.is_sidechain:
            name = self._helper_of[node.id] = self._helper_of.get(node.parent or "", node.id)
            helper = self._helpers.setdefault(name, _Helper(node.entry.view.text if node.entry else ""))
            if node.reply:
                helper.replies[str(node.reply.line)] = node.reply
        elif data.get("type") == "agent_progress":
            name = f"agent-{as_text(data.get('agentId') or record.get('parentToolUseID'))}"
            helper = self._helpers.setdefault(name, _Helper(as_text(data.get("prompt"))))
            copied = as_object(data.get("message"))
            if reply_id := as_text(as_object(copied.get("message")).get("id")):
                helper.replies.setdefault(reply_id, _Reply(line, is_sidechain=True)).add(copied, line)

    def conversation(self) -> Conversation:
        conversation = Conversation(ANTHROPIC.name, "claude-code", cwd=self._cwd, hides_frame=True)
        # A sub-agent's own file holds nothing but sidechain records.
        nodes = branch(self._nodes, self._leaves.get(False) or self._leaves.get(True))
        conversation.starts_midway = bool(nodes) and nodes[0].parent is not None and nodes[0].compaction is None
        placed: set[_Node | _Reply] = set()
        preserved: list[_Node] = []
        anchor = None
        for position, node in enumerate(nodes):
            if node.compaction is not None:
                conversation.apply(Rewritten((), compaction=True))
                placed.clear()
                anchor, preserved = self._preserved(node.compaction)
                if not any(later.id == anchor for later in nodes[position:]):
                    anchor = node.id
            _place(node, conversation, placed, measured=True)
            if node.id == anchor:
                for kept in preserved:
                    _place(kept, conversation, placed, measured=False)
        conversation.hidden = self._hidden_before(nodes)
        if False in self._leaves:
            roots = [node for node in self._nodes.values() if node.is_sidechain and node.parent not in self._nodes]
            calls = [each.answered.usage for each in self._replies.values() if each.is_sidechain and each.answered]
            conversation.sub_agents = spend(len(roots), calls)
            for name, helper in self._helpers.items():
                answers = [reply.answered for reply in helper.replies.values() if reply.answered]
                conversation.sub_agent_calls[name] = SubAgent(helper.task, answers)
        own = [each for each in self._replies.values() if not each.is_sidechain or False not in self._leaves]
        conversation.other_calls = conversation.calls_left_out(each.answered for each in own)
        return conversation

    def _hidden_before(self, nodes: list[_Node]) -> int:
        """The system prompt and tools, as the file's first call measured them, if that call is off the branch."""
        first = next((node for node in self._nodes.values() if node.reply and not node.is_sidechain), None)
        if first is None or first.reply is None or first.reply.answered is None or first in nodes:
            return 0
        opening = branch(self._nodes, first.id)
        shown = sum(len(node.entry.view.text) for node in opening if node.entry) // 4
        return 0 if opening[0].parent else max(0, first.reply.answered.usage.prompt - shown)

    def _preserved(self, metadata: JsonObject) -> tuple[str, list[_Node]]:
        """The records that a compaction keeps, and the one after which they go."""
        if listed := as_object(metadata.get("preservedMessages")):
            ids = map(as_text, as_list(listed.get("uuids")))
            return as_text(listed.get("anchorUuid")), [self._nodes[each] for each in ids if each in self._nodes]
        segment = as_object(metadata.get("preservedSegment"))
        chain = branch(self._nodes, as_text(segment.get("tailUuid")))
        start = next((index for index, node in enumerate(chain) if node.id == segment.get("headUuid")), len(chain))
        return as_text(segment.get("anchorUuid")), chain[start:]


def _place(node: _Node, conversation: Conversation, placed: set[_Node | _Reply], *, measured: bool) -> None:
    if node.entry and node not in placed:
        placed.add(node)
        conversation.apply(node.entry)
    elif (reply := node.reply) and reply not in placed:
        placed.add(reply)
        conversation.apply(reply.entry)
        if measured and reply.answered:
            conversation.apply(reply.answered)
        # Results of parallel calls hang off different records of the reply, and only one is on the branch.
        answered: set[str] = set()
        for result in reversed(reply.results):
            call_ids = {part.call_id for part in result.entry.view.of_kind("result")} if result.entry else set()
            if call_ids <= answered:
                placed.add(result)
            answered |= call_ids
        for result in reply.results:
            _place(result, conversation, placed, measured=measured)


READER = ClaudeCodeReader
