"""Stored sessions."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ullage_client.render.layout import DIM, paint
from ullage_client.render.snapshot import expanded, labelled
from ullage_client.render.table import Column, table
from ullage_client.render.text import clean_json


def render_sessions(summaries: Sequence[Mapping[str, Any]], *, width: int, colour: bool) -> str:
    if not summaries:
        return paint([[("No sessions.", DIM)]], width, colour)
    summaries = clean_json(list(summaries))

    def column(title: str, key: str) -> list[str]:
        return [title, *(str(summary[key]) for summary in summaries)]

    # An id is never shortened, since it is there to be copied.
    columns = [
        Column(column("ID", "sessionId")),
        Column(column("MESSAGES", "messageCount"), right=True, optional=True),
        Column(list(map(_to_the_second, column("UPDATED", "updatedAt"))), optional=True),
        Column(["TEXT ON DISK", *(", ".join(each["storedText"]) or "none" for each in summaries)], optional=True),
        Column(column("FORMAT", "format"), optional=True),
    ]
    header, *rows = table(columns, width, indent=0)
    return paint([[(text, DIM) for text, _ in header], *rows], width, colour)


def render_session(summary: Mapping[str, Any], snapshot: Mapping[str, Any], *, width: int, colour: bool) -> str:
    rows = {
        "Session": summary["sessionId"],
        "Format": summary["format"],
        "Messages": str(summary["messageCount"]),
        "Text on disk": ", ".join(summary["storedText"]) or "none",
        "Revision": str(summary["revision"]),
        "Created": _to_the_second(summary["createdAt"]),
        "Updated": _to_the_second(summary["updatedAt"]),
    }
    return paint([*labelled(clean_json(rows), width), [], *expanded(clean_json(snapshot), width)], width, colour)


def _to_the_second(timestamp: str) -> str:
    return re.sub(r"\.\d+", "", timestamp)
