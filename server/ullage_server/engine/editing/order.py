"""What removing or adding messages can break: the order of the roles, and the caller's cache marks."""

from itertools import groupby, pairwise

from ullage_protocol.base import JsonObject
from ullage_protocol.fitting import EditKind
from ullage_server.engine.editing.draft import Draft
from ullage_server.engine.formats import rules
from ullage_server.engine.formats.base import Format
from ullage_server.engine.formats.content import join_text
from ullage_server.engine.formats.vendors import CLAUDE_MODEL
from ullage_server.engine.messages import marks
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.drafted import DraftMessage


def settle_order(draft: Draft, kind: EditKind, rule: str | None = None) -> None:
    """Mends the neighbours that the edits have made, and invents no reply. The caller's own are its own affair."""
    given = [entry for entry in draft.conversation.entries if entry.view.sent and entry.view.role != "system"]
    were_neighbours, model = set(pairwise([None, *given, None])), (draft.model or "").lower()
    spoken = [drafted for drafted in draft.sent() if drafted.entry.view.role != "system"]
    speaker: DraftMessage | None = None  # it holds `before`, which may have been joined to it
    for before, after in pairwise([None, *spoken, None]) if spoken else ():
        is_new = (_as_it_was(before), _as_it_was(after)) not in were_neighbours or (before is None and kind != "repair")
        views = speaker.entry.view if speaker else None, after.entry.view if after else None
        missing = draft.format.between(*views, model) if is_new else None
        if missing == "user" and not (views[0] and views[0].of_kind("call")):
            draft.insert(
                speaker or _last_opening_system(draft), draft.format.user_message(marks.OPENING_NOTE), kind, rule
            )
        elif missing and speaker and after and (both := _joined(draft.format, speaker.entry, after.entry, model)):
            # The one that the caller wrote carries both, so that it keeps its handle and its pin.
            speaker, gone = (after, speaker) if speaker.before is None or after.is_pinned else (speaker, after)
            draft.replace(speaker, both, gone.edits[-1].kind if gone.before is None else kind, rule)
            draft.drop(gone, kind, rule)
            continue
        speaker = after
    if draft.format.ties_system_messages:
        _move_system_messages(draft, rule)


def _as_it_was(drafted: DraftMessage | None) -> Entry | None:
    """Its entry in the caller's request, unless it is new or has lost its results."""
    if drafted is None:
        return None
    was = drafted.before
    is_alike = was and bool(was.view.of_kind("result")) == bool(drafted.entry.view.of_kind("result"))
    return was if is_alike else drafted.entry


def _last_opening_system(draft: Draft) -> DraftMessage | None:
    opening = next(list(run) for _, run in groupby(draft.live(), lambda each: each.entry.view.role == "system"))
    return opening[-1] if opening[0].entry.view.role == "system" and not draft.format.ties_system_messages else None


def _joined(message_format: Format, first: Entry, second: Entry, model: str) -> JsonObject | None:
    """Only Claude is known to take a text in the same message as results."""
    takes_text = not first.view.of_kind("result") or CLAUDE_MODEL.search(model)
    return message_format.joined(first.message, second.message) if takes_text else None


def _move_system_messages(draft: Draft, rule: str | None) -> None:
    """Each that has lost its place goes to the next point between the user's side and a reply."""
    spoken = [each for each in draft.sent() if each.entry.view.role != "system" or each.entry.view.text]
    waiting: list[DraftMessage] = []
    last: DraftMessage | None = None  # the latest that is no system message
    for drafted in [*spoken, None]:
        if drafted and drafted.entry.view.role == "system":
            waiting += [drafted] if last else []
            continue
        if last and last.entry.view.is_users_side and not (drafted and drafted.entry.view.is_users_side):
            for each in reversed(waiting):
                if draft.messages.index(each) < draft.messages.index(last):
                    draft.move(each, last, rule)
            waiting = []
        last = drafted


def with_note(message_format: Format, entries: list[Entry], text: str, model: str | None) -> list[Entry]:
    """`entries`, with a note of ullage's at the end. Where two user messages cannot adjoin, the last one holds it."""
    end, model = len(entries), (model or "").lower()
    while message_format.ties_system_messages and end > 1 and entries[end - 1].view.role == "system":
        end -= 1
    note, last = message_format.entry(message_format.user_message(text)), entries[end - 1]
    if message_format.between(last.view, note.view, model) != "assistant":
        return [*entries[:end], note, *entries[end:]]
    message = _joined(message_format, last, note, model)
    for index, part in reversed(list(enumerate(last.view.parts))):
        if message is None and part.kind == "result":
            message = message_format.with_result(last.message, index, join_text(part.text, text), len(part.media))
    if message is None:
        return [*entries[:end], note, *entries[end:]]
    holder = message_format.entry(message)
    holder.origin = last.original
    return [*entries[: end - 1], holder, *entries[end:]]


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
