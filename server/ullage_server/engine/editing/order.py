"""What removing or adding messages can break: the order of the roles, and the caller's cache marks."""

from itertools import pairwise

from ullage_protocol.fitting import EditKind
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.formats import rules
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.view import View

_MOST_BRIDGES = 2  # between two system messages: a reply, then a user message


def settle_order(draft: Draft, kind: EditKind, rule: str | None = None) -> None:
    """Puts bridges between neighbours that the edits have made. Those that the caller made are its own affair."""
    given = [entry for entry in draft.conversation.entries if _is_spoken(entry)]
    were_neighbours = set(pairwise([None, *given, None]))
    spoken = [drafted for drafted in draft.sent() if _is_spoken(drafted.entry)]
    unbridged = _after_lost_repairs(draft)
    speaker: View | None = None  # whose turn came last
    for before, after in pairwise([None, *spoken, None]) if spoken else ():
        if before and (draft.format.ties_system_messages or before.entry.view.role != "system"):
            speaker = before.entry.view
        if (_as_it_was(before), _as_it_was(after)) in were_neighbours and after not in unbridged:
            continue
        if speaker and speaker.of_kind("call"):
            continue  # a bridge would part the call from its result
        for _ in range(_MOST_BRIDGES):
            if bridge := draft.format.bridge(speaker, _view(after), draft.model):
                before = draft.insert(before, bridge, kind, rule)
                speaker = before.entry.view


def _after_lost_repairs(draft: Draft) -> set[DraftMessage]:
    """Messages before which a repair put another, which has since been removed. So the fault is back."""
    found, is_lost = set(), False
    for drafted in draft.messages:
        if drafted.is_gone:
            is_lost |= drafted.before is None and any(edit.kind == "repair" for edit in drafted.edits)
        elif is_lost:
            found.add(drafted)
            is_lost = False
    return found


def _is_spoken(entry: Entry) -> bool:
    view = entry.view
    return view.sent and (view.role != "system" or any(part.text for part in view.parts))


def _view(drafted: DraftMessage | None) -> View | None:
    return drafted.entry.view if drafted else None


def _as_it_was(drafted: DraftMessage | None) -> Entry | None:
    """Its entry in the caller's request, unless it is new or has changed its role."""
    if drafted is None:
        return None
    return drafted.before if drafted.before and drafted.before.view.role == drafted.entry.view.role else drafted.entry


def keep_cache_marks(draft: Draft) -> None:
    """A mark that an edit lost goes to what now stands in its place, so that the caller still pays for a cache read."""
    message_format, messages = draft.format, draft.messages
    marks = {
        n: mark
        for n, each in enumerate(messages)
        if each.before and (mark := message_format.cache_mark(each.before.message))
    }
    for position, mark in marks.items():
        drafted = messages[position]
        if not drafted.edits or (drafted.edits[0].kind == "repair" and not drafted.is_gone):
            continue
        if any(edit.rule in (rules.CACHE_BREAKPOINTS.id, rules.CACHE_ORDER.id) for edit in drafted.edits):
            continue  # the provider would have refused this mark
        following = next((each for each in messages[position:] if not each.is_gone), None)
        heir = following if following and (following is drafted or following.before is None) else None
        if heir is None and position == max(marks):
            heir = next((each for each in reversed(messages[:position]) if not each.is_gone), None)
        if heir and not message_format.cache_mark(heir.entry.message):
            marked = message_format.with_cache_mark(heir.entry.message, mark)
            if heir.edits:
                draft.restore(heir, draft.copy_of(heir, marked), heir.edits)
            else:
                draft.replace(heir, marked, "carry")
