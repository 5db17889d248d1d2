"""The files that an agent would read again, because it needs text that a shorter history no longer holds."""

import ntpath
from collections.abc import Iterable, Iterator
from itertools import takewhile

from ullage_protocol.base import JsonObject
from ullage_server.engine.billing.calls import PastCall
from ullage_server.engine.billing.script import Script
from ullage_server.engine.messages.calls import activity
from ullage_server.engine.messages.view import Part

_SHORTEST_LINE = 16  # characters. A shorter one could be from anywhere
_SHARE_THAT_MAY_BE_GONE = 0.1


def files_to_read_again(script: Script, call: PastCall, sent: list[JsonObject]) -> Iterator[tuple[str, int]]:
    """Those of which the reply edits lines that the logged request showed, and `sent` lacks. Each has its tokens."""
    reply = takewhile(lambda entry: entry.view.role == "assistant", call.context[call.length :])
    calls = ((part, activity(part)) for entry in reply for part in entry.view.of_kind("call"))
    if not (edits := [(part, file) for part, done in calls if done.action == "change" for file in done.files]):
        return
    held = _text_of(part for message in sent for part in script.format.entry(message).view.parts)
    for edit, file in edits:
        name = ntpath.basename(file)  # it splits at either kind of slash
        copies = _parts_about(name, call)
        # A patch puts a sign before each line.
        lines, known = (line.strip(" \t+-") for line in _text_of([edit]).splitlines()), _text_of(copies)
        quoted = [line for line in lines if len(line) >= _SHORTEST_LINE and not line.endswith(name) and line in known]
        if sum(line not in held for line in quoted) > _SHARE_THAT_MAY_BE_GONE * len(quoted):
            yield file, script.token_rules.estimate(max((part.text for part in copies), key=len))


def _parts_about(name: str, call: PastCall) -> list[Part]:
    """The earlier tool calls that name the file, and their results."""
    parts = [part for entry in call.entries for part in entry.view.parts]
    naming = {part.call_id for part in parts if part.kind == "call" and name in part.text}
    return [part for part in parts if part.call_id in naming]


def _text_of(parts: Iterable[Part]) -> str:
    return "\n".join(text for part in parts for text in _strings(part.arguments or part.text))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings(each)
