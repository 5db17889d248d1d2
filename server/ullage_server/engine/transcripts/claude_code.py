"""Claude Code's session files."""

import glob
from dataclasses import dataclass, field, replace

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import read_usage
from ullage_server.engine.formats.anthropic import FORMAT as ANTHROPIC
from ullage_server.engine.formats.keys import FlowKeys
from ullage_server.engine.messages.conversation import Answered, Conversation, Entry, Reframed, Rewritten, SubAgent
from ullage_server.engine.messages.loose_json import (
    as_count,
    as_dollars,
    as_list,
    as_object,
    as_objects,
    as_text,
    as_time,
)
from ullage_server.engine.transcripts.base import Bridge, Reader, SubAgentFiles, branch, breaks_in, spend
from ullage_server.engine.transcripts.claude_code_extras import Frames, attachment_entry, totals_in

_BOOKKEEPING = {
    "summary": "leafUuid",
    "file-history-snapshot": "snapshot",
    "queue-operation": "operation",
    "api-request-shape": "shape",
}
# Claude Code goes by its own estimate, so a prompt can pass the size at which it compacted before.
_LIMIT_SLACK = 1.05
_LEAST_LIMIT = 50_000  # its smallest window gives more, so a compaction below this had some other cause


@dataclass(eq=False)
class _Reply:
    """One model reply, which is written as one record for each of its blocks."""

    line: int
    is_sidechain: bool
    frame: Reframed | None = None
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
    bridge: Bridge | None
    is_sidechain: bool
    entry: Entry | None = None
    reply: _Reply | None = None
    compaction: JsonObject | None = None
    is_summary: bool = False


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
        self._last_sent: dict[bool, str] = {}  # the last record that the model sees, likewise
        self._last_turns: dict[bool, str] = {}  # the last of those that is no attachment
        self._follows_damage = False
        self._frames = Frames()
        self._totals: list[Answered] = []
        self._cwd: str | None = None
        self._ids: dict[bool, str] = {}  # by whether it is of a sidechain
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
        self._follows_damage = True

    def add(self, record: JsonObject, line: int) -> None:
        self._frames.add(record)
        if record.get("type") == "cost-state":
            self._totals = totals_in(record)
        node_id = as_text(record.get("uuid"))
        if not node_id or node_id in self._nodes:
            return
        node = self._nodes[node_id] = self._link(node_id, record, line)
        self._cwd = self._cwd or as_text(record.get("cwd")) or None
        if session := as_text(record.get("sessionId")):
            is_aside = bool(record.get("isSidechain"))
            self._ids[is_aside] = f"{session}/{as_text(record.get('agentId'))}" if is_aside else session
        message = as_object(record.get("message"))
        if record.get("subtype") == "compact_boundary":
            node.compaction = as_object(record.get("compactMetadata"))
        elif record.get("type") == "assistant" and message.get("model") != "<synthetic>":
            first = _Reply(line, node.is_sidechain, self._frames.of_reply(record))
            node.reply = self._replies.setdefault(as_text(message.get("id")) or node_id, first)
            node.reply.add(record, line)
            self._callers.update({as_text(block["id"]): node.reply for block in node.reply.blocks if "id" in block})
        elif record.get("type") == "user" and message:
            node.entry, node.is_summary = ANTHROPIC.entry(message, line), bool(record.get("isCompactSummary"))
            if node.entry.view.role == "user" and (node.is_summary or record.get("isMeta")):
                node.entry.view.role = "other"
            for result in node.entry.view.of_kind("result")[:1]:
                if caller := self._callers.get(result.call_id):
                    caller.results.append(node)
        elif record.get("type") == "attachment":
            node.entry = attachment_entry(record, line)
        self._leaves[node.is_sidechain] = node_id
        if node.entry or node.reply or node.compaction is not None:
            self._last_sent[node.is_sidechain] = node_id
            if record.get("type") != "attachment":
                self._last_turns[node.is_sidechain] = node_id
        self._note_sub_agent(record, node, line)

    def _link(self, node_id: str, record: JsonObject, line: int) -> _Node:
        is_sidechain, is_boundary = record.get("isSidechain") is True, record.get("subtype") == "compact_boundary"
        parent = as_text(record.get("parentUuid") or record.get("logicalParentUuid")) or None
        before = self._last_sent.get(is_sidechain)
        # A tool in the background hangs its progress off the call that started it, which may be long past.
        is_progress = record.get("type") == "progress" and as_object(record.get("data")).get("type") != "hook_progress"
        cannot_open = is_boundary or record.get("type") == "assistant"
        if before and not is_sidechain and (is_progress and parent in self._nodes if parent else cannot_open):
            parent = before
        bridge = Bridge(before, line, self._follows_damage or is_boundary) if before else None
        self._follows_damage = False
        return _Node(node_id, parent, bridge, is_sidechain)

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
        conversation.own_id = self._ids.get(False) or self._ids.get(True, "")
        nodes, conversation.logged_totals = self._active_branch(), self._totals
        conversation.problems = breaks_in(nodes, self._nodes)
        conversation.starts_midway = bool(nodes) and nodes[0].parent is not None and nodes[0].compaction is None
        placed: set[_Node | _Reply] = set()
        preserved: list[_Node] = []
        anchor, awaits_summary = None, False
        for position, node in enumerate(nodes):
            # A summary with no boundary before it: that line is lost.
            if node.compaction is not None or (node.is_summary and not awaits_summary):
                _note_host_limit(conversation, node.compaction or {})
                conversation.apply(Rewritten((), compaction=True))
                placed.clear()
                anchor, preserved = self._preserved(node.compaction or {})
                if not any(later.id == anchor for later in nodes[position:]):
                    anchor = node.id
            awaits_summary = node.compaction is not None or (awaits_summary and not node.reply)
            _place(node, conversation, placed, measured=True)
            if node.id == anchor:
                for kept in preserved:
                    _place(kept, conversation, placed, measured=False)
        if not self._replies and self._frames.latest:
            conversation.apply(self._frames.latest)
        conversation.hides_frame = conversation.frame.system is None
        conversation.hidden = self._hidden_before(nodes) if conversation.hides_frame else 0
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

    def _active_branch(self) -> list[_Node]:
        """It ends at the last record, unless that is a stray one which would leave out the last message."""
        is_sidechain = False not in self._leaves  # a sub-agent's own file holds nothing else
        nodes, last_turn = branch(self._nodes, self._leaves.get(is_sidechain)), self._last_turns.get(is_sidechain)
        return nodes if last_turn is None or self._nodes[last_turn] in nodes else branch(self._nodes, last_turn)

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


def _note_host_limit(conversation: Conversation, compaction: JsonObject) -> None:
    size = as_count(compaction.get("preTokens")) or 0
    if compaction.get("trigger") == "auto" and size >= _LEAST_LIMIT:
        conversation.host_limit = size


def _place(node: _Node, conversation: Conversation, placed: set[_Node | _Reply], *, measured: bool) -> None:
    if node.entry and node not in placed:
        placed.add(node)
        conversation.apply(node.entry)
    elif (reply := node.reply) and reply not in placed:
        placed.add(reply)
        if measured and reply.frame and reply.frame.frame != conversation.frame:
            conversation.apply(reply.frame)
        conversation.apply(reply.entry)
        if measured and reply.answered:
            is_other_model = conversation.model not in (None, reply.answered.model)
            if is_other_model or reply.answered.usage.prompt > _LIMIT_SLACK * (conversation.host_limit or 0):
                conversation.host_limit = None  # it no longer holds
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
