"""Finds what costs nothing to lose: a result that a later one repeats, and a paste that has been dealt with."""

from collections.abc import Iterator, Sequence

from ullage_server.engine.compaction.clipping import error_lines
from ullage_server.engine.messages import hosts
from ullage_server.engine.messages.calls import ToolRoles, activity
from ullage_server.engine.messages.drafted import DraftMessage
from ullage_server.engine.messages.view import Part, View

_LEAST_CHARACTERS = 200
_LINES_OF_A_PASTE = 25


def superseded_results(messages: Sequence[DraftMessage], roles: ToolRoles) -> dict[DraftMessage, list[int]]:
    """The positions of such results, in each message that has some."""
    calls: dict[str, Part] = {}
    latest: dict[object, tuple[DraftMessage, int]] = {}
    found: dict[DraftMessage, list[int]] = {}
    for drafted in messages:
        for index, part in enumerate(drafted.entry.view.parts):
            if part.kind == "call":
                calls[part.call_id] = part
            elif part.kind == "result" and len(part.text) > _LEAST_CHARACTERS and not part.media:
                for key in _what_it_shows(calls.get(part.call_id), part, roles):
                    if earlier := latest.get(key):
                        found.setdefault(earlier[0], []).append(earlier[1])
                    latest[key] = drafted, index
    return found


def _what_it_shows(call: Part | None, result: Part, roles: ToolRoles) -> Iterator[object]:
    yield result.text
    if call and not result.is_error and activity(call, roles).action == "read":
        yield call.name, call.text  # the same lines of the same file


def is_spent_output(view: View) -> bool:
    """A log that the user pasted, or what the host printed, as opposed to a long instruction."""
    if view.role != "user" or view.of_kind("result") or hosts.gives_instructions(view):
        return False
    if not hosts.is_request(view):
        return not view.text.startswith(hosts.SUMMARY_OPENINGS)
    return view.text.count("\n") >= _LINES_OF_A_PASTE and ("\x1b[" in view.text or bool(error_lines(view.text)))
