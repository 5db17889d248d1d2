"""Brings a session into line with the history that its caller has sent, and writes the request to send back."""

from collections.abc import Sequence

from ullage_protocol.base import JsonObject
from ullage_server.engine.formats import format_of
from ullage_server.engine.messages.conversation import Frame
from ullage_server.engine.session import events
from ullage_server.engine.session.given import GivenHistory
from ullage_server.engine.session.identity import Chain, rewound_id_at
from ullage_server.engine.session.state import Session

# What clients set on a session holds for every branch of its conversation.
_FOR_EVERY_BRANCH = ("sectionSet", "ruleSet")


def can_continue(session: Session, chain: Chain) -> bool:
    """Whether the request repeats or extends the session's history, or only replaces its last unanswered messages."""
    given = session.given
    if given.hashes and session.id == rewound_id_at(given.hashes[-1]):
        # It stays at that point, for the next rewind. What follows gets a session that its own messages can find.
        return chain.hashes[-1] == given.hashes[-1]
    shared = given.shared_with(chain.hashes)
    return shared == len(given.hashes) or given.settled <= shared < len(chain.hashes)


def records_to_inherit(records: Sequence[events.Record], chain: Chain) -> tuple[list[events.Event], bool]:
    """The events of a session up to its last call that `chain` can follow. Also says if later edits are left behind."""
    end, is_prefix, history = 0, False, GivenHistory()
    for position, event in enumerate(record.event for record in records):
        if event["type"] == "prepared" and event["hashes"]:
            if event["keeps"] <= history.shared_with(chain.hashes) < len(chain.hashes):
                end = position  # what this call took back, `chain` can take back too
            history.hashes[event["keeps"] :] = event["hashes"]
            is_prefix = history.shared_with(chain.hashes) == len(history.hashes)
        elif event["type"] == "appended":  # by a client, so the caller never sent it
            break
        end = position + 1 if is_prefix or not position else end
    later = [record.event for record in records[end:]]
    inherited = [*(record.event for record in records[:end]), *(e for e in later if e["type"] in _FOR_EVERY_BRANCH)]
    return inherited, any(map(changes_the_request, later))


def changes_the_request(event: events.Event) -> bool:
    if event["type"] == "prepared":
        return bool(event.get("altered"))
    return event["type"] == "rewritten" or (event["type"] == "delivered" and event["note"] is not None)


def frame_change(before: Frame, after: Frame) -> events.FrameChange:
    """Only what differs, because the tools are large, and some other field may change on every call."""
    change: events.FrameChange = {}
    if fields := {key: value for key, value in after.fields.items() if before.fields.get(key, ...) != value}:
        change["fields"] = fields
    if removed := [key for key in before.fields if key not in after.fields]:
        change["removedFields"] = removed
    if after.system != before.system:
        change["system"] = after.system
    if after.preamble != before.preamble:
        change["preamble"] = list(after.preamble)
    return change


def request_to_send(session: Session, chain: Chain, frame: Frame) -> JsonObject | None:
    """None if it is the request that was given. Each unedited message is the caller's own, with this call's marks."""
    conversation, given = session.conversation, session.given
    own = given.positions.get
    sources = [None if entry.serial in given.altered else own(entry.serial or 0) for entry in conversation.entries]
    if conversation.frame == frame and sources == list(range(len(chain.messages))):
        return None
    pairs = zip(conversation.entries, sources, strict=True)
    messages = [entry.message if source is None else chain.messages[source] for entry, source in pairs]
    message_format = format_of(conversation)
    for index in (index for index in chain.marked if index not in sources):
        # The mark goes on whatever now ends that part of the history.
        origins = enumerate(own(entry.original.serial or 0, -1) for entry in conversation.entries)
        heir = next((position for position, origin in origins if origin > index), len(messages)) - 1
        mark = message_format.cache_mark(chain.messages[index])
        if mark and heir >= 0 and not message_format.cache_mark(messages[heir]):
            messages[heir] = message_format.with_cache_mark(messages[heir], mark)
    return message_format.compose(conversation.frame, messages)
