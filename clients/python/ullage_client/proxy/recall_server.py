"""An MCP server on stdio that only declares the recall tool, so that an agent shows no error for a call to it.

`context/prepare` puts the real answer in the next request. So this process needs no conversation, and no daemon.
It does without the MCP SDK, which is an extra and would hold up the agent's start.
"""

import json
import sys

from ullage_protocol import VERSION, recall_tool

NAME = "ullage_run"  # The user may have `ullage mcp` under the name ullage.
# -P keeps the project's folder, in which the agent starts the server, out of the path of imports.
COMMAND = [sys.executable, "-P", "-m", "ullage_client.proxy.recall_server"]
RECEIPT = "ullage adds the answer on the way to the model."

_TOOL = {
    "name": recall_tool.LENT_NAME,
    "description": recall_tool.DESCRIPTION,
    "inputSchema": recall_tool.SCHEMA,
    "annotations": {"readOnlyHint": True, "openWorldHint": False},
}
_RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": NAME, "version": VERSION},
    },
    "ping": {},
    "tools/list": {"tools": [_TOOL]},
    "tools/call": {"content": [{"type": "text", "text": RECEIPT}]},
}
_NO_SUCH_METHOD = {"code": -32601, "message": "Method not found"}


def serve() -> None:
    for request in map(json.loads, sys.stdin.buffer):
        if "id" in request:
            result = _RESULTS.get(request.get("method"))
            outcome = {"error": _NO_SUCH_METHOD} if result is None else {"result": result}
            print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)


if __name__ == "__main__":
    serve()
