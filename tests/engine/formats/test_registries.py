"""A format or a kind of transcript is one package and one name. Nothing else knows its JSON."""

import ast
import os
import shutil

from tests.support import ROOT, write_jsonl
from ullage_server.engine.formats import FORMATS
from ullage_server.engine.transcripts import READERS

ENGINE = ROOT / "server/ullage_server/engine"
# ullage's own methods, events and roles use these words too.
ALSO_OURS = {"messages", "content", "tools", "system", "systemPrompt", "input", "output", "arguments", "action", "data"}
ALSO_OURS |= {
    "tool",
    "thinking",
    "compaction",
    "user",
    "assistant",
    "toolResult",
    "toolName",
    "actions",
    "custom",
    "text",
    "parts",
    "model",
    "bytes",
    "response",
    "inputTokens",
    "outputTokens",
}
OTHER_KEYS = {"role", "tool_choice", "tool_use", "response_format", "previous_response_id", "stop_reason", "choices"}


def provider_keys():
    tables = [table for each in FORMATS.values() for table in (each.usage_keys, each.flow_keys)]
    tables += [reader.flow_keys for reader in READERS.values()]
    keys = {key for table in tables for column in table for key in column}
    keys |= {
        key for each in FORMATS.values() for key in (each.system_key, each.messages_key, each.tools_key, *each.roles)
    }
    return (keys | OTHER_KEYS) - ALSO_OURS - {None, ""}


def test_only_formats_and_transcripts_name_a_providers_keys():
    keys, found = provider_keys(), {True: set(), False: set()}
    for path in ENGINE.parent.rglob("*.py"):
        is_owner = path.is_relative_to(ENGINE / "formats") or path.is_relative_to(ENGINE / "transcripts")
        constants = (node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant))
        found[is_owner] |= {(path.name, value) for value in constants if value in keys}
    assert "cache_control" in {value for _, value in found[True]}
    assert found[False] == set()


NEW_FORMAT = """
from ullage_server.engine.formats.pi import Pi


class Toy(Pi):
    name, messages_key = "toy", "turns"


FORMAT = Toy()
"""
NEW_TRANSCRIPT = """
from ullage_server.engine.formats import FORMATS
from ullage_server.engine.messages.conversation import Conversation
from ullage_server.engine.transcripts.base import Reader


class READER(Reader):
    agent = "Diary"

    def __init__(self):
        self.read = Conversation("toy", "diary")

    @staticmethod
    def recognises(record):
        return "dear" in record

    def add(self, record, line):
        self.read.apply(FORMATS["toy"].entry(FORMATS["toy"].user_message(record["dear"]), line))

    def conversation(self):
        return self.read
"""


def test_a_new_one_needs_only_its_package_and_its_name(start_server, tmp_path):
    for package in ("server/ullage_server", "protocol/ullage_protocol"):
        shutil.copytree(ROOT / package, tmp_path / package.partition("/")[2])
    for path, text in (("formats/toy/__init__.py", NEW_FORMAT), ("transcripts/diary.py", NEW_TRANSCRIPT)):
        (module := tmp_path / "ullage_server/engine" / path).parent.mkdir(exist_ok=True)
        module.write_text(text)
    for file, registry, name in (("settings.py", "FormatName", "toy"), ("report.py", "TranscriptKind", "diary")):
        path = tmp_path / "ullage_protocol" / file
        path.write_text(path.read_text().replace(f"{registry} = Literal[", f"{registry} = Literal[{name!r}, "))
    server = start_server(cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    diary = write_jsonl(tmp_path / "diary.jsonl", [{"dear": f"Day {n}. " * 50} for n in range(40)])
    source = server.call("context/report", path=diary)["source"]
    assert (source["kind"], source["format"], source["messageCount"]) == ("diary", "toy", 40)
    fitted = server.call("context/fit", path=diary, budget=2000)["request"]
    assert 2 < len(fitted["turns"]) < 40
    assert server.call("session/create", request=fitted)["format"] == "toy"
