"""An agent may answer a second read with "unchanged". If the first has been removed, the model needs its text."""

from collections.abc import Iterable, Iterator, Sequence

from ullage_protocol.base import JsonObject
from ullage_server.engine.compaction.survey import is_a_stub
from ullage_server.engine.formats.base import Format
from ullage_server.engine.messages import hosts, marks
from ullage_server.engine.messages.calls import activity
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.view import Part

_MOST_MESSAGES_IN_A_STEP = 50


def has_a_stub(entry: Entry) -> bool:
    return bool(entry.view.of_kind("result")) and any(is_a_stub(part.text) for part in entry.view.parts)


def restored(
    message_format: Format, earlier: Sequence[Entry], entry: Entry, shown: Iterable[Entry] = ()
) -> JsonObject | None:
    """`entry` with the originals from `earlier` in place of its stubs. None if `shown` still has them all."""
    message, texts = entry.message, [part.text for each in shown for part in each.view.parts]
    calls = {call.call_id: call for each in earlier[-_MOST_MESSAGES_IN_A_STEP:] for call in each.view.of_kind("call")}
    call: Part | None = None
    for index, part in enumerate(entry.view.parts):
        call = calls.get(part.call_id) if part.kind == "result" else call  # a skill's stub is a text after its result
        action, _, command = activity(call) if call else ("other", (), "")
        # A command or an action gives a new result each time, whatever words that has.
        is_asked_again = action == "instruct" or (
            action in ("read", "lookup") and part.kind == "result" and not command
        )
        if call and is_asked_again and not part.is_error and is_a_stub(part.text):
            original = next(reversed(list(_answers_to(call, earlier))), None)
            if original is None or any(original in text for text in texts):
                continue
            if part.kind == "result":
                # The result stays too, since it may only look like a stub.
                body, notes = hosts.split_result(part.text)
                text = "\n\n".join([f"{body}{marks.RESTORED}{original}".lstrip(), *(note.text for note in notes)])
                message = message_format.with_result(message, index, text) or message
            else:
                message = message_format.with_texts(message, {index: original})
    return None if message is entry.message else message


def _answers_to(again: Part, earlier: Sequence[Entry]) -> Iterator[str]:
    """The texts that the same call has given."""
    subject, waiting, skill = _subject(again), set[str](), False
    for entry in earlier:
        for part in entry.view.parts:
            if part.kind == "call":
                is_same = part.name == again.name and _subject(part) == subject
                waiting, skill = waiting | {part.call_id} if is_same else waiting - {part.call_id}, False
            elif part.kind == "result" and part.call_id in waiting:
                skill = part.text.startswith(hosts.LAUNCHES_A_SKILL)
                if not (skill or part.is_error or is_a_stub(part.text) or marks.shows_an_edit(part.text)):
                    yield hosts.split_result(part.text)[0].rpartition(marks.RESTORED.lstrip())[2]
            elif skill and part.kind == "text" and entry.view.role != "assistant" and not part.text.startswith("<sys"):
                skill = False
                yield from [] if is_a_stub(part.text) else [part.text]


def _subject(call: Part) -> object:
    """A skill is the same whatever arguments it is given."""
    values = list((call.arguments or {}).values())
    return values[:1] if activity(call).action == "instruct" else call.arguments or call.text
