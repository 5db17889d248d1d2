"""An MCP server with one tool. Its argument is the instructions that it gives the agent."""

import json
import sys

TOOL = {"name": "lookup", "description": "Look up the ticket.", "inputSchema": {"type": "object", "properties": {}}}


def serve(instructions):
    opening = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "instructions": instructions}
    results = {
        "initialize": {**opening, "serverInfo": {"name": "tickets", "version": "1"}},
        "tools/list": {"tools": [TOOL]},
        "tools/call": {"content": [{"type": "text", "text": "The ticket is open."}]},
    }
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            answer = {"jsonrpc": "2.0", "id": message["id"], "result": results.get(message["method"], {})}
            print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
