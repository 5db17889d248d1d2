"""A session, folded from its events. Stored sessions depend on this file: an event's meaning never changes."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter

from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.reminders import Rule
from ullage_protocol.report import SubAgents
from ullage_protocol.sessions import Summary, TokenUsage
from ullage_protocol.strategies import Strategy
from ullage_server.engine.counting.count_cache import CountCache
from ullage_server.engine.editing.lint import LintProgress
from ullage_server.engine.formats import DEFAULT_FORMAT, FORMATS, format_of, read_usage
from ullage_server.engine.messages.conversation import (
    Answered,
    Change,
    Conversation,
    Entry,
    Frame,
    Rewritten,
    after_last_reply,
)
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.session import sections
from ullage_server.engine.session.reminders import Schedule
from ullage_server.engine.session.sections import Section


@dataclass(frozen=True, slots=True)
class Record:
    sequence: int  # counts every record, from 1
    revision: int  # counts those that a client asked for, so that a read never causes a conflict
    at: str
    event: JsonObject


class UndoPoint(NamedTuple):
    """The session just before a compaction."""

    entries: list[Entry]
    frame: Frame
    known_sections: dict[str, Section] | None
    originals: int


class Session:
    def __init__(self, session_id: str) -> None:
        self.id = session_id
        self.sequence = self.revision = self.event_count = self.turns = 0
        self.created_at = self.updated_at = ""
        self.conversation = Conversation(DEFAULT_FORMAT.name, "session")
        self.counts = CountCache(self.conversation)
        self.linted = LintProgress()  # a cache, and no part of what is stored
        self.format_is_known = False  # plain text fits every format, so the first guess may change
        self.settings: JsonObject = {}
        self.custom: JsonObject = {}
        self.prompt_options: JsonObject = {}
        self.provider_sections: list[JsonObject] = []
        self.spend = TokenUsage()
        self.archive: dict[int, Entry] = {}  # every message that it has ever held, by serial
        self.originals: list[Entry] = []  # those that were appended, as they came
        self.next_serial = 0
        self.pins: set[int | None] = set()  # serials of originals
        self.undo_points: list[UndoPoint] = []
        self.guarding: JsonObject = {}
        self.voided: set[Entry] = set()  # any thinking in these was signed over text that was then redacted
        self.policy: Strategy | None = None
        self.receipts: dict[str, tuple[int, str]] = {}  # revision and digest, by idempotency key
        self.run: JsonObject = {}  # if it is a sub-agent's
        self.charged_runs: set[str] = set()
        self.sections: dict[str, Section] = {}
        self.known_sections: dict[str, Section] | None = None  # as the model last got them
        self.prompt_is_fixed = False  # a request with this system prompt has been answered
        self.rules: dict[str, Rule] = {}
        self.rules_added = 0
        self.schedules = {"request": Schedule(), "check": Schedule()}
        self.open_calls: set[str] = set()
        self.problems: list[Problem] = []
        self._reply_is_open = False  # the last thing appended was a reply, without its usage

    @property
    def model(self) -> str | None:
        return self.settings.get("model") or self.conversation.model

    def pinned_entries(self) -> frozenset[Entry]:
        return (
            frozenset(e for e in self.conversation.entries if e.original.serial in self.pins)
            if self.pins
            else frozenset()
        )

    def summary(self) -> Summary:
        return Summary(
            session_id=self.id,
            revision=self.revision,
            format=self.conversation.format_name,
            message_count=len(self.conversation.entries),
            created_at=self.created_at,
            updated_at=self.updated_at,
            problems=[*self.conversation.problems, *self.problems],
        )

    def apply(self, record: Record) -> None:
        """Raises KeyError for a kind of event that a later release wrote."""
        event = record.event
        handler = _HANDLERS[event["type"]]
        if record.revision > self.revision:
            self.event_count += bool(self.revision)
            self.updated_at = record.at
        self.sequence, self.revision = record.sequence, record.revision
        self.created_at = self.created_at or record.at
        if "format" in event:
            self.conversation.format_name, self.format_is_known = FORMATS[event["format"]].name, event["formatIsKnown"]
        handler(self, event)

    def _created(self, event: JsonObject) -> None:
        conversation = self.conversation
        self.created_at = event.get("createdAt", self.created_at)
        self.updated_at = event.get("updatedAt", self.updated_at)
        self.event_count = event.get("eventCount", 0)
        self.custom = dict(event.get("custom", {}))
        if "spend" in event:
            self._add_spend(Usage(**event["spend"]))
        conversation.hides_frame = event.get("hidesFrame", False)
        conversation.starts_midway = event.get("startsMidway", False)
        conversation.window, conversation.hidden = event.get("window"), event.get("hidden", 0)
        conversation.problems = [Problem.model_validate(problem) for problem in event.get("problems", [])]

    def _forked(self, event: JsonObject) -> None:
        self.created_at = self.updated_at
        self.receipts, self.run = {}, {}
        self.conversation.problems += [Problem.model_validate(problem) for problem in event["problems"]]

    def _updated(self, event: JsonObject) -> None:
        conversation, frame = self.conversation, self.conversation.frame
        self.settings = _merged(self.settings, event.get("settings", {}))
        self.custom = _merged(self.custom, event.get("custom", {}))
        self.prompt_options = event.get("promptOptions", self.prompt_options)
        self.provider_sections = event.get("providerSections", self.provider_sections)
        conversation.cwd = event.get("cwd", conversation.cwd)
        fields = _merged(frame.fields, event.get("fields", {}))
        self._reframe(replace(frame, fields=fields, system=event.get("system", frame.system)))
        self.guarding = _merged(self.guarding, event.get("guarding", {}))
        if "policy" in event:
            self.policy = event["policy"] and TypeAdapter(Strategy).validate_python(event["policy"])
        if "rewrite" in event:
            self._rewritten(event["rewrite"])

    def _framed(self, event: JsonObject) -> None:
        self._reframe(Frame(event["fields"], event["system"], self.conversation.frame.sections))

    def _reframe(self, frame: Frame) -> None:
        if frame != self.conversation.frame:
            self.conversation.apply(format_of(self.conversation).reframed(frame))

    def _store(self, serial: int, message: JsonObject, *, is_other: bool = False) -> Entry:
        entry = self.archive[serial] = format_of(self.conversation).entry(message)
        entry.serial, self.next_serial = serial, max(self.next_serial, serial + 1)
        if is_other:
            entry.view.role = "other"
        return entry

    def _appended(self, event: JsonObject) -> None:
        others = event.get("others", ())
        entries = [
            self._store(n, each, is_other=n in others) for n, each in enumerate(event["messages"], event["first"])
        ]
        changes: list[Change] = list(entries)
        if usage := read_usage(event.get("usage")):
            answered = Answered(usage, self.model)
            if self._reply_is_open and all(entry.view.role != "assistant" for entry in entries):
                changes = [answered, *entries] if usage.prompt else changes
            elif usage.prompt:
                changes = after_last_reply(entries, answered)
        elif not event.get("imported"):
            changes = list(format_of(self.conversation).with_usage_inside(entries))
        for change in changes:
            self._extend(change)
        if "voidedAfter" in event:
            self.voided.update(entries[event["voidedAfter"] - event["first"] + 1 :])
        if "key" in event:
            self.receipts[event["key"]] = self.revision, event["digest"]

    def _measured(self, event: JsonObject) -> None:
        self._extend(Answered(Usage(**event["usage"]), event["model"]))

    def _extend(self, change: Change) -> None:
        conversation = self.conversation
        if isinstance(change, Answered):
            self._add_spend(change.usage)
            self._rearm_above(change.usage.prompt + change.usage.output)
        elif isinstance(change, Entry):
            if change.view.role == "assistant":
                self._fix_prompt()
                self.turns += not self._reply_is_open
            self._track_calls(change)
            self.originals.append(change)
        self._reply_is_open = isinstance(change, Entry) and change.view.role == "assistant"
        conversation.apply(change)

    def _track_calls(self, entry: Entry) -> None:
        if entry.view.role == "user":
            self.open_calls.clear()  # the user has moved on, so no result will come
        for part in entry.view.parts if entry.view.sent else ():
            if part.kind == "call":
                self.open_calls.add(part.call_id)
            elif part.kind == "result":
                self.open_calls.discard(part.call_id)

    def _fix_prompt(self) -> None:
        """From the first answer on, the system prompt stays as it was sent."""
        if not self.prompt_is_fixed:
            self.prompt_is_fixed = True
            self.known_sections = dict(self.sections) if self.known_sections is None else self.known_sections
            self._put_in_prompt(self.known_sections)

    def _put_in_prompt(self, shown: sections.Sections) -> None:
        self._reframe(replace(self.conversation.frame, sections=sections.render(shown)))

    def _rewritten(self, event: JsonObject) -> None:
        conversation = self.conversation
        if event["compaction"]:
            self.undo_points.append(
                UndoPoint(conversation.entries, conversation.frame, self.known_sections, len(self.originals))
            )
        for made in event["made"]:
            entry = self._store(made["serial"], made["message"], is_other=made["isOther"])
            entry.origin = self.archive.get(made.get("origin", -1))
        # A salvaged session may lack some.
        entries = tuple(self.archive[serial] for serial in event["serials"] if serial in self.archive)
        is_undo = bool(event.get("undo") and self.undo_points)
        conversation.apply(Rewritten(entries, compaction=event["compaction"], undo=is_undo))
        if is_undo:
            self._go_back_to(self.undo_points.pop())
        if "fields" in event:
            self._framed(event)
        if event.get("foldsSections"):
            self.known_sections = dict(self.sections)
            self._put_in_prompt(self.sections)
        if "tokensAfter" in event:
            self._rearm_above(event["tokensAfter"])
        for spent in event.get("spend", ()):
            self._add_spend(Usage(**spent))
        self.open_calls.clear()
        for entry in entries:
            self._track_calls(entry)

    def _go_back_to(self, point: UndoPoint) -> None:
        if self.prompt_is_fixed:
            self.known_sections = point.known_sections
            self._reframe(replace(self.conversation.frame, sections=point.frame.sections))
        for mark in (mark for schedule in self.schedules.values() for mark in schedule.marks.values()):
            mark["compactions"] = min(mark["compactions"], self.conversation.compactions)

    def _run_noted(self, event: JsonObject) -> None:
        self.run = _merged(self.run, event["state"])

    def _charged(self, event: JsonObject) -> None:
        self.charged_runs.add(event["key"])
        self._add_spend(Usage(event["input"], event["output"]))
        before = self.conversation.sub_agents or SubAgents(count=0, calls=0, input_tokens=0, output_tokens=0)
        self.conversation.sub_agents = SubAgents(
            count=before.count + 1,
            calls=before.calls + event["calls"],
            input_tokens=before.input_tokens + event["input"],
            output_tokens=before.output_tokens + event["output"],
        )

    def _pinned(self, event: JsonObject) -> None:
        (self.pins.add if event["pinned"] else self.pins.discard)(event["serial"])

    def _section_set(self, event: JsonObject) -> None:
        if event["content"] is None:
            self.sections.pop(event["label"], None)
        else:
            self.sections[event["label"]] = Section(event["content"], event["priority"])
        if not self.prompt_is_fixed:
            self._put_in_prompt(self.sections)

    def _rule_set(self, event: JsonObject) -> None:
        rule_id = event["ruleId"]
        if event["rule"] is None:
            self.rules.pop(rule_id, None)
            return
        self.rules[rule_id] = Rule.model_validate(event["rule"])
        self.rules_added += 1
        for schedule in self.schedules.values():
            schedule.marks[rule_id] = {"turn": self.turns, "compactions": self.conversation.compactions}

    def _delivered(self, event: JsonObject) -> None:
        self.known_sections = dict(self.sections)
        self.schedules["request"].record(event["marks"])
        if event["note"] is not None:
            self._extend(self._store(event["serial"], event["note"], is_other=True))

    def _checked(self, event: JsonObject) -> None:
        self.schedules["check"].record(event["marks"])
        self.schedules["check"].rearm_above(event["tokens"])

    def _rearm_above(self, tokens: int) -> None:
        for schedule in self.schedules.values():
            schedule.rearm_above(tokens)

    def _add_spend(self, usage: Usage) -> None:
        def plus(sum_so_far: int | None, more: int | None) -> int | None:
            return sum_so_far if more is None else (sum_so_far or 0) + more

        self.spend = TokenUsage(
            input_tokens=self.spend.input_tokens + usage.prompt,
            output_tokens=self.spend.output_tokens + usage.output,
            cache_read_tokens=plus(self.spend.cache_read_tokens, usage.cache_read),
            cache_creation_tokens=plus(self.spend.cache_creation_tokens, usage.cache_write),
            reasoning_tokens=plus(self.spend.reasoning_tokens, usage.reasoning),
        )


def _merged(values: JsonObject, changes: dict[str, Any]) -> JsonObject:
    """Null removes a key."""
    return {key: value for key, value in (values | changes).items() if value is not None or key not in changes}


_HANDLERS = {
    "created": Session._created,
    "forked": Session._forked,
    "updated": Session._updated,
    "framed": Session._framed,
    "appended": Session._appended,
    "measured": Session._measured,
    "rewritten": Session._rewritten,
    "runNoted": Session._run_noted,
    "charged": Session._charged,
    "pinned": Session._pinned,
    "sectionSet": Session._section_set,
    "ruleSet": Session._rule_set,
    "delivered": Session._delivered,
    "checked": Session._checked,
}
