"""The tools that a model sees. None takes a path or a session: `ask` is already bound to the conversation."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Literal

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from ullage_client.connection import Ask, Json
from ullage_client.mcp_server.oversize import inline_or_filed
from ullage_client.status import explain
from ullage_protocol import VERSION

_Mode = Annotated[Literal["concise", "full"], Field(description="`full` adds what fills the window, and costs more.")]
_Query = Annotated[str, Field(description="Words to search for.")]
_Handle = Annotated[str, Field(description="A message `m17`, a part `m17.2`, or a range `m3-m9`.")]
_Cursor = Annotated[str, Field(description="`nextCursor` of the page before.")]


def build_server(ask: Ask, settings: Json) -> MCPServer:
    server = MCPServer("ullage", version=VERSION, log_level="WARNING")
    # Text only: hosts that pass on a structured copy as well would double the cost.
    tool = server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=False), structured_output=False)

    @tool
    def context(mode: _Mode = "concise") -> str:
        """How full your context window is: tokens used, headroom and pressure. Check before a large read."""
        with _as_tool_error():
            if mode == "full":
                return inline_or_filed(_compact(ask("context/report", settings)))
            return _compact(ask("context/snapshot", settings)).decode()

    # Plain strings, since the SDK would parse an optional one such as "null" or "[1]" as JSON.
    @tool
    def recall(query: _Query = "", handle: _Handle = "", cursor: _Cursor = "") -> str:
        """Get back earlier parts of this conversation, even after compaction. Give either a query or a handle."""
        given = {"query": query, "handle": handle, "cursor": cursor}
        with _as_tool_error():
            return _compact(ask("context/recall", {key: text for key, text in given.items() if text})).decode()

    return server


def _compact(result: Json) -> bytes:
    """UTF-8, because escapes cost a model several tokens a character. A lone surrogate can only be an escape."""
    return json.dumps(result, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


@contextmanager
def _as_tool_error() -> Iterator[None]:
    """The SDK hides any other exception's message from the model."""
    try:
        yield
    except Exception as error:
        raise ToolError(explain(error)) from None
