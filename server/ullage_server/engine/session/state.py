"""A session, folded from its events. Stored sessions depend on this file: an event's meaning never changes."""

from dataclasses import replace
from itertools import takewhile
from typing import assert_never

from ullage_protocol.base import JsonObject, Problem
from ullage_protocol.reminders import Rule
from ullage_protocol.report import SubAgents
from ullage_protocol.sessions import Summary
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
from ullage_server.engine.messages.loose_json import as_time
from ullage_server.engine.messages.usage import Usage
from ullage_server.engine.session import events
from ullage_server.engine.session.archive import Archive, UndoPoint
from ullage_server.engine.session.bookkeeping import Bill, LearntLimits, Options, Receipts, TurnState, Version, merged
from ullage_server.engine.session.mirrored import Mirror
from ullage_server.engine.session.reminders import ReminderState
from ullage_server.engine.session.sections import Section, Sections, SectionState, render


class Session:
    """A conversation that ullage keeps. Only `apply` changes what is stored of it."""

    def __init__(self, session_id: str) -> None:
        self.id, self.version, self.options = session_id, Version(), Options()
        self.conversation = Conversation(DEFAULT_FORMAT.name, "session")
        self.format_is_known = False  # plain text fits every format, so the first guess may change
        self.archive, self.turns, self.bill = Archive(), TurnState(), Bill()
        self.sections, self.reminders = SectionState(), ReminderState()
        self.receipts = Receipts()
        self.limits, self._mirror = LearntLimits(), Mirror()
        self.run: JsonObject = {}  # if it is a sub-agent's
        # These are no part of what is stored.
        self.counts, self.linted = CountCache(self.conversation), LintProgress()
        self.store_problems: list[Problem] = []

    @property
    def model(self) -> str | None:
        return self.options.settings.get("model") or self.conversation.model

    def pinned_entries(self) -> frozenset[Entry]:
        return self.archive.pinned_among(self.conversation.entries)

    def summary(self) -> Summary:
        return Summary(
            session_id=self.id,
            revision=self.version.revision,
            format=self.conversation.format_name,
            message_count=len(self.conversation.entries),
            created_at=self.version.created_at,
            updated_at=self.version.updated_at,
            problems=[*self.conversation.problems, *self.store_problems],
        )

    def apply(self, record: events.Record) -> None:
        self.version.advance(record)
        event = record.event
        match event["type"]:
            case "created":
                self._created(event)
            case "forked":
                self.version.created_at, self.receipts, self.run = self.version.updated_at, Receipts(), {}
                self.turns.early_usage = None
                self.conversation.problems += map(Problem.model_validate, event["problems"])
            case "updated":
                self._updated(event)
            case "framed":
                self._reframe(replace(self.conversation.frame, fields=event["fields"], system=event["system"]))
            case "appended":
                self._appended(event, as_time(record.at))
            case "prepared":
                self._prepared(event)
            case "observed":
                self._observed(event, as_time(record.at))
            case "measured":
                self._extend(Answered(Usage(**event["usage"]), event["model"], at=event.get("at")))
            case "rewritten":
                self._rewritten(event)
            case "runNoted":
                self.run = merged(self.run, event["state"])
            case "charged":
                self._charged(event)
            case "pinned":
                (self.archive.pins.add if event["pinned"] else self.archive.pins.discard)(event["serial"])
            case "sectionSet":
                self._section_set(event)
            case "ruleSet":
                self._rule_set(event)
            case "delivered":
                self._delivered(event)
            case "checked":
                self.reminders.in_checks.record(event["marks"])
                self.reminders.in_checks.rearm_above(event["tokens"])
            case _:
                assert_never(event)

    def _change_format(self, event: events.FormatChange) -> None:
        if "format" in event:
            is_new = event["format"] != self.conversation.format_name
            self.conversation.format_name, self.format_is_known = FORMATS[event["format"]].name, event["formatIsKnown"]
            frame = self.conversation.frame
            if is_new and not format_of(self.conversation).model_fields(""):
                # While the format was a guess, the model was put where this one has no place for it.
                fields = merged(frame.fields, DEFAULT_FORMAT.model_fields(None))
                self._reframe(replace(frame, fields=fields))

    def _created(self, event: events.Created) -> None:
        conversation, version = self.conversation, self.version
        self._change_format(event)
        version.created_at = event.get("createdAt", version.created_at)
        version.updated_at = event.get("updatedAt", version.updated_at)
        version.event_count = event.get("eventCount", 0)
        self.options.custom = dict(event.get("custom", {}))
        if "spend" in event:
            self.bill.add(Usage(**event["spend"]))
        conversation.hides_frame = event.get("hidesFrame", False)
        conversation.starts_midway = event.get("startsMidway", False)
        conversation.window, conversation.hidden = event.get("window"), event.get("hidden", 0)
        conversation.problems = [Problem.model_validate(problem) for problem in event.get("problems", [])]

    def _updated(self, event: events.Updated) -> None:
        conversation, frame = self.conversation, self.conversation.frame
        self._change_format(event)
        self.options.update(event)
        conversation.cwd = event.get("cwd", conversation.cwd)
        fields = merged(frame.fields, event.get("fields", {}))
        self._reframe(replace(frame, fields=fields, system=event.get("system", frame.system)))
        if "rewrite" in event:
            self._rewritten(event["rewrite"])

    def _reframe(self, frame: Frame) -> None:
        if frame != self.conversation.frame:
            self.conversation.apply(format_of(self.conversation).reframed(frame))

    def _store(self, serial: int, message: JsonObject, *, is_other: bool) -> Entry:
        entry = format_of(self.conversation).entry(message)
        if is_other:
            entry.view.role = "other"
        return self.archive.add(serial, entry)

    def _appended(self, event: events.Appended, at: float | None = None) -> None:
        self._change_format(event)
        first, others = event["first"], event.get("others", ())
        entries = [self._store(n, each, is_other=n in others) for n, each in enumerate(event["messages"], first)]
        changes: list[Change] = list(entries)
        usage = read_usage(event["usage"]) if "usage" in event else None
        if usage and usage.prompt:
            answered = Answered(usage, self.model, at=at)
            is_of_earlier_reply = self.turns.awaits_usage and all(entry.view.role != "assistant" for entry in entries)
            changes = [answered, *entries] if is_of_earlier_reply else after_last_reply(entries, answered)
        elif not usage and not event.get("imported"):
            changes = list(format_of(self.conversation).with_usage_inside(entries))
        early, self.turns.early_usage = self.turns.early_usage, None
        if early and not usage:
            replies = len(list(takewhile(lambda entry: entry.view.role == "assistant", entries)))
            changes = [*entries[:replies], Answered(early, self.model, is_of_reply=True), *entries[replies:]]
        for change in changes:
            self._extend(change)
        if "voidedAfter" in event:
            self.archive.voided.update(entries[event["voidedAfter"] - first + 1 :])
        if "key" in event:
            self.receipts.recent[event["key"]] = self.version.revision, event["digest"]

    def _prepared(self, event: events.Prepared) -> None:
        mirror = self._mirror
        notes = mirror.take_back(event["keeps"], self.conversation, self.archive)
        if notes is not None:
            self._track_calls()
        self.options.settings = mirror.settings_after(event, self.options.settings)
        if frame := mirror.frame_after(event):
            self._reframe(replace(frame, sections=self.conversation.frame.sections))
        if appended := mirror.appended(event):
            self._appended(appended)
        if notes:
            mirror.put_back(notes, len(event["hashes"]), self.conversation)

    def _observed(self, event: events.Observed, at: float | None) -> None:
        if window := event.get("window"):
            self.limits.windows[event["model"] or ""] = window
        self.limits.cap = event.get("cap")
        if "usage" in event:
            usage = self.turns.early_usage = Usage(**event["usage"])
            self.bill.add_call(usage, self.model)
            if self.turns.awaits_usage:  # the reply has been appended already
                self.turns.awaits_usage, self.turns.early_usage = False, None
            of_known_messages = replace(usage, output=0) if self.turns.early_usage else usage
            self.conversation.apply(Answered(of_known_messages, self.model, at=at))
            self.reminders.rearm_above(usage.prompt + usage.output)

    def _extend(self, change: Change) -> None:
        is_reply = isinstance(change, Entry) and change.view.role == "assistant"
        if is_reply and not self.turns.awaits_usage:
            self._fix_prompt()
            self.turns.count += 1
        self.turns.awaits_usage = is_reply
        if isinstance(change, Answered) and not change.is_of_reply:
            self.limits.cap = None
            self.bill.add_call(change.usage, change.model)
            self.reminders.rearm_above(change.usage.prompt + change.usage.output)
        elif isinstance(change, Entry):
            self.turns.track_calls(change)
            self.archive.originals.append(change)
        self.conversation.apply(change)

    def _fix_prompt(self) -> None:
        """From the first answer on, the system prompt stays as it was sent."""
        sections = self.sections
        if not sections.prompt_is_fixed:
            sections.prompt_is_fixed = True
            sections.known = dict(sections.current) if sections.known is None else sections.known
            self._put_in_prompt(sections.known)

    def _put_in_prompt(self, shown: Sections) -> None:
        self._reframe(replace(self.conversation.frame, sections=render(shown)))

    def _rewritten(self, event: events.Rewrite) -> None:
        conversation, archive = self.conversation, self.archive
        if event.get("undo"):
            archive.check_can_undo()
        if event["compaction"]:
            point = UndoPoint(conversation.entries, conversation.frame, self.sections.known, len(archive.originals))
            archive.undo_points.append(point)
        for made in event["made"]:
            entry = self._store(made["serial"], made["message"], is_other=made["isOther"])
            entry.origin = None if (origin := made.get("origin")) is None else archive.by_serial.get(origin)
        # A salvaged session may lack some.
        entries = tuple(archive.by_serial[serial] for serial in event["serials"] if serial in archive.by_serial)
        is_undo = bool(event.get("undo") and archive.undo_points)
        conversation.apply(Rewritten(entries, compaction=event["compaction"], undo=is_undo))
        if is_undo:
            self._go_back_to(archive.undo_points.pop())
        if "fields" in event:
            self._reframe(replace(conversation.frame, fields=event["fields"], system=event["system"]))
        if event.get("foldsSections"):
            self.sections.known = dict(self.sections.current)
            self._put_in_prompt(self.sections.current)
        if "tokensAfter" in event:
            self.reminders.rearm_above(event["tokensAfter"])
        for spent in event.get("spend", ()):
            self.bill.add(Usage(**spent))
        self._track_calls()

    def _track_calls(self) -> None:
        self.turns.open_calls.clear()
        for entry in self.conversation.entries:
            self.turns.track_calls(entry)

    def _go_back_to(self, point: UndoPoint) -> None:
        if self.sections.prompt_is_fixed:
            self.sections.known = point.known_sections
            self._reframe(replace(self.conversation.frame, sections=point.frame.sections))
        self.reminders.forget_compactions_after(self.conversation.compactions)

    def _charged(self, event: events.Charged) -> None:
        self.bill.charged_runs.add(event["key"])
        self.bill.add(Usage(event["input"], event["output"]))
        before = self.conversation.sub_agents or SubAgents(count=0, calls=0, input_tokens=0, output_tokens=0)
        self.conversation.sub_agents = SubAgents(
            count=before.count + 1,
            calls=before.calls + event["calls"],
            input_tokens=before.input_tokens + event["input"],
            output_tokens=before.output_tokens + event["output"],
        )

    def _section_set(self, event: events.SectionSet) -> None:
        if event["content"] is None:
            self.sections.current.pop(event["label"], None)
        else:
            self.sections.current[event["label"]] = Section(event["content"], event["priority"])
        if not self.sections.prompt_is_fixed:
            self._put_in_prompt(self.sections.current)

    def _rule_set(self, event: events.RuleSet) -> None:
        if event["rule"] is None:
            self.reminders.rules.pop(event["ruleId"], None)
        else:
            now = {"turn": self.turns.count, "compactions": self.conversation.compactions}
            self.reminders.add(event["ruleId"], Rule.model_validate(event["rule"]), now)

    def _delivered(self, event: events.Delivered) -> None:
        self.sections.known = dict(self.sections.current)
        self.reminders.in_requests.record(event["marks"])
        serial = event["serial"]
        if "rewrite" in event:
            self._rewritten(event["rewrite"])
        if "bridge" in event:  # not through `_extend`, since it is no turn of the model's
            self.archive.originals.append(bridge := self._store(serial, event["bridge"], is_other=False))
            self.conversation.apply(bridge)
            serial += 1
        if event["note"] is not None:
            self._extend(self._store(serial, event["note"], is_other=True))
