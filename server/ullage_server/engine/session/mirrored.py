"""Reads the `prepared` events of format 2, in which `context/prepare` copied an agent's history into a session."""

from dataclasses import dataclass, field

from ullage_protocol.base import JsonObject
from ullage_server.engine.messages.conversation import Conversation, Entry, Frame, Rewritten
from ullage_server.engine.session import events
from ullage_server.engine.session.archive import Archive, NeedsWholeHistory
from ullage_server.engine.session.bookkeeping import merged


@dataclass
class Mirror:
    """The agent's own request, as far as the events so far have shown it."""

    positions: dict[int, int] = field(default_factory=dict)  # of each message in the agent's list, by serial
    length: int = 0
    frame: Frame = field(default_factory=Frame)
    settings: JsonObject = field(default_factory=dict)

    def take_back(self, keeps: int, conversation: Conversation, archive: Archive) -> list[Entry] | None:
        """Removes the agent's messages from `keeps` on, if it had any. Gives the notes that followed them."""
        if archive.first_held:
            raise NeedsWholeHistory  # a checkpoint holds none of this
        entries, start, wanted = conversation.entries, len(conversation.entries), self.length - keeps
        if wanted <= 0:
            return None
        while wanted and start:
            start -= 1
            wanted -= entries[start].serial in self.positions
        self.length = keeps
        archive.take_back([entry for entry in entries[start:] if entry.serial in self.positions])
        conversation.apply(Rewritten(tuple(entries[:start])))
        return [entry for entry in entries[start:] if entry.serial not in self.positions]

    def put_back(self, notes: list[Entry], added: int, conversation: Conversation) -> None:
        """Where the model saw them: before the first reply among the `added` last messages, or else at the end."""
        entries, end = conversation.entries, len(conversation.entries)
        place = next((n for n in range(end - added, end) if entries[n].view.role == "assistant"), end)
        conversation.apply(Rewritten((*entries[:place], *notes, *entries[place:])))

    def settings_after(self, event: events.Prepared, settings: JsonObject) -> JsonObject:
        if "settings" not in event:
            return settings
        changes, self.settings = dict.fromkeys(self.settings) | event["settings"], event["settings"]
        return merged(settings, changes)

    def frame_after(self, event: events.Prepared) -> Frame | None:
        if not (change := event.get("frame")):
            return None
        fields = {key: value for key, value in self.frame.fields.items() if key not in change.get("removedFields", ())}
        preamble = tuple(change.get("preamble", self.frame.preamble))
        self.frame = Frame(fields | change.get("fields", {}), change.get("system", self.frame.system), "", preamble)
        return self.frame

    def appended(self, event: events.Prepared) -> events.Appended | None:
        if not (messages := event.get("messages")):
            return None
        first = event["first"]
        self.positions.update((first + n, event["keeps"] + n) for n in range(len(messages)))
        self.length += len(messages)
        appended: events.Appended = {"type": "appended", "first": first, "messages": messages, "imported": True}
        return appended | {"voidedAfter": first + event["voidedFrom"] - 1} if "voidedFrom" in event else appended
