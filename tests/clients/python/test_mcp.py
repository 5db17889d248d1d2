"""`ullage mcp`, through the official SDK's client."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.clients.python.support import ULLAGE, claude_records, complaint, output, pi_records, result
from tests.support import ROOT, require, user, write_jsonl
from ullage_client.mcp_server.oversize import KEPT_REPORTS, MAX_BYTES, inline_or_filed


@pytest.fixture
def connect():
    require(find_spec("mcp"), "install the mcp extra to run this test")
    from mcp import Client, StdioServerParameters

    def connect(*arguments, cwd=None, **options):
        command = [*ULLAGE, "mcp", *map(str, arguments)]
        server = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ), cwd=cwd)
        return Client(server, **options)

    return connect


async def answer(client, tool, **arguments):
    reply = await client.call_tool(tool, arguments)
    [block] = reply.content
    assert (reply.is_error, reply.structured_content) == (False, None), block.text
    assert "\n" not in block.text
    return json.loads(block.text)


async def refusal(client, tool, **arguments):
    reply = await client.call_tool(tool, arguments)
    assert reply.is_error
    return reply.content[0].text


async def test_the_tools_read_the_conversation_named_at_launch_and_no_other(connect, tmp_path):
    text = "Fix the café bug \ud83d when it is null"
    path = write_jsonl(tmp_path / "pi.jsonl", pi_records(text=text))
    other = write_jsonl(tmp_path / "other.jsonl", pi_records(text="The other conversation"))
    async with connect(path, "--context-window", "50k") as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        parameters = {name: list(tool.input_schema["properties"]) for name, tool in tools.items()}
        assert parameters == {"context": ["mode"], "recall": ["query", "handle", "cursor"]}

        assert await answer(client, "context") == result("snapshot", path, "--context-window", "50k")
        assert await answer(client, "context", mode="full") == result("report", path, "--context-window", "50k")
        [found] = (await answer(client, "recall", query="null"))["items"]
        recalled = await answer(client, "recall", handle=found["handle"], path=other, sessionId="other")
        assert recalled["items"][0]["text"] == text

        assert "concise" in await refusal(client, "context", mode="everything")
        assert "exactly one of handle, query" in await refusal(client, "recall")
        os.unlink(path)
        assert "pi.jsonl" in await refusal(client, "context")


async def test_a_large_report_goes_to_a_file_for_a_host_on_the_older_handshake(connect):
    sections = [{"id": "big", "label": "Big", "data": {f"key {number}": "é" * 50 for number in range(600)}}]
    session = {"sessionId": "demo", "request": [user("Hi")], "providerSections": sections}
    output("call", "session/create", "-", input=json.dumps(session))
    async with connect("--session", "demo", mode="legacy") as client:
        envelope = await answer(client, "context", mode="full")
    filed = Path(envelope.pop("fullOutputPath")).read_bytes()
    assert json.loads(filed) == result("report", "--session", "demo")
    assert envelope == {
        "truncated": True,
        "totalLines": 1,
        "totalBytes": len(filed),
        "maxLines": 2000,
        "maxBytes": 51200,
    }


async def test_without_a_file_the_first_call_picks_the_transcript(connect, tmp_path):
    project = tmp_path.resolve()
    folder = Path.home() / ".claude/projects" / re.sub("[^A-Za-z0-9]", "-", str(project))
    folder.mkdir(parents=True)

    async def used(*clients):
        return [(await answer(client, "context"))["usedTokens"] // 1000 for client in clients]

    async with connect(cwd=project) as bound, connect("--follow", cwd=project) as following:
        assert "No transcript" in await refusal(bound, "context")
        os.utime(write_jsonl(folder / "a.jsonl", claude_records(prompt_tokens=30_000)), (1, 1))
        assert await used(bound, following) == [30, 30]
        write_jsonl(folder / "b.jsonl", claude_records(prompt_tokens=40_000))
        assert await used(bound, following) == [30, 40]


def test_the_limit_is_inclusive_and_only_the_newest_reports_are_kept(home):
    assert inline_or_filed(b"1" * MAX_BYTES) == "1" * MAX_BYTES
    paths = []
    for moment in range(KEPT_REPORTS + 3):
        paths.append(Path(json.loads(inline_or_filed(b"1" * (MAX_BYTES + 1)))["fullOutputPath"]))
        os.utime(paths[-1].parent, (moment, moment))
    assert set(home.glob("reports/*/*")) == set(paths[3:])
    assert os.name != "posix" or not paths[-1].parent.stat().st_mode & 0o077


def test_bad_launches_say_what_to_do(transcript):
    assert "absent.jsonl" in complaint("mcp", "absent.jsonl")
    assert "stdin" in complaint("mcp", "-")
    assert "--follow" in complaint("mcp", transcript, "--follow")
    without_sdk = "import sys; sys.modules['mcp'] = None; from ullage_client.cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", without_sdk, "mcp"], capture_output=True, text=True)
    assert (done.returncode, "pip install '.[mcp]'" in done.stderr) == (2, True)


async def test_the_launch_in_the_manual(connect):
    settings = json.loads(re.search(r"```json\n(.*?)```", (ROOT / "docs/mcp.md").read_text("utf-8"), re.S)[1])
    command, *arguments = settings["mcpServers"]["ullage"]["args"]
    async with connect(*arguments) as client:
        assert (command, "No transcript" in await refusal(client, "context")) == ("mcp", True)
