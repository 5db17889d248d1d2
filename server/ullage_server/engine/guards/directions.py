"""Which way each text in a message, a request or a transcript's record is going."""

from typing import Any

from ullage_server.engine.formats import FORMATS
from ullage_server.engine.formats.keys import COMMON_FLOW_KEYS, Flow, joined
from ullage_server.engine.json_places import Path
from ullage_server.engine.transcripts import READERS

# A document that is checked may hold any format, or several.
_KEYS = joined([COMMON_FLOW_KEYS, *(f.flow_keys for f in FORMATS.values()), *(r.flow_keys for r in READERS.values())])
flow_into = _KEYS.flow_into


def flow_at(record: Any, path: Path) -> Flow | None:
    flow: Flow | None = Flow()
    for key in path:
        flow = flow and flow_into(record, key, flow)
        try:
            record = record[key]
        except (LookupError, TypeError):  # a key that the text holds twice
            break
    return flow
