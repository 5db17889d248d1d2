"""Stored events and their types."""

from functools import partial

import pytest

from tests.support import ROOT, user
from ullage_server.adapters.stores import journal
from ullage_server.adapters.stores.file_media import read_media
from ullage_server.engine.session.events import KINDS, Record, fault_in


def test_every_released_event_is_of_its_type():
    journals = (ROOT / "tests/compatibility").glob("*/sessions/*.jsonl")
    events = [
        journal.decode(line, partial(read_media, path.with_suffix(".media")))[0].event
        for path in journals
        for line in path.read_bytes().splitlines()
    ]
    assert {event["type"] for event in events} <= set(KINDS)
    assert {fault_in(event) for event in events} == {None}


@pytest.mark.parametrize(
    ("event", "cause"),
    [
        ({"type": "teleported"}, "Upgrade ullage"),
        ({"type": "appended", "messages": [user("private")]}, "first: required"),
        ({"type": "sectionSet", "label": "a", "content": "private"}, "priority: required"),
        ({"type": "pinned", "serial": [], "pinned": True}, "serial"),
        ({"messages": []}, "'type'"),
    ],
)
def test_only_an_unknown_kind_asks_for_an_upgrade(server, home, event, cause):
    server.call("session/create", sessionId="s")
    path = home / "sessions/s.jsonl"
    stored = path.read_bytes() + journal.encode(Record(len(path.read_bytes().splitlines()) + 1, 2, "2030", event)).data
    path.write_bytes(stored)
    error = server.error("session/get", sessionId="s")
    assert (error.kind, cause in error.message, "private" in error.message) == ("unreadable", True, False)
    assert ("Upgrade" in error.message) == (event.get("type") == "teleported")
    assert (path.read_bytes(), len(server.call("session/list")["problems"])) == (stored, 1)
