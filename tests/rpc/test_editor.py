"""The standard LSP features, as an editor uses them."""

import asyncio
import json

import pytest_lsp
from lsprotocol import types
from pygls.workspace import TextDocument
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities

from tests.engine.guards.test_guards import api_key
from tests.stand_ins.agent import Agent
from tests.stand_ins.provider_rules import check_anthropic
from tests.stand_ins.transcripts import PI_HEADER, pi_call, pi_chain, pi_reply, pi_user
from tests.support import SERVE, assistant, user, write_jsonl


@pytest_lsp.fixture(config=ClientServerConfig(server_command=SERVE))
async def client(lsp_client: LanguageClient, home):
    yield
    await lsp_client.shutdown_session()


class Buffer:
    """A file that exists only in the editor."""

    def __init__(self, client, name):
        self.client, self.uri, self.version = client, f"file:///unsaved/{name}", 0
        self.id = types.TextDocumentIdentifier(self.uri)

    async def set(self, text):
        self.text, self.version = text, self.version + 1
        if self.version == 1:
            self.client.text_document_did_open(
                types.DidOpenTextDocumentParams(types.TextDocumentItem(self.uri, "", 1, text))
            )
        else:
            change = types.TextDocumentContentChangeWholeDocument(text)
            versioned = types.VersionedTextDocumentIdentifier(self.version, self.uri)
            self.client.text_document_did_change(types.DidChangeTextDocumentParams(versioned, [change]))
        self.lenses = await self.client.text_document_code_lens_async(types.CodeLensParams(self.id))
        return {each.code: each.range for each in self.client.diagnostics.get(self.uri, ())}

    def line_of(self, piece):
        return self.text[: self.text.index(piece)].count("\n")

    async def hover(self, line, character=0):
        found = await self.client.text_document_hover_async(types.HoverParams(self.id, types.Position(line, character)))
        return found and found.contents.value

    async def actions(self, line=0, only=None):
        start = types.Position(line, 0)
        params = types.CodeActionParams(self.id, types.Range(start, start), types.CodeActionContext([], only))
        return await self.client.text_document_code_action_async(params)

    async def edit(self, title, line=0):
        (action,) = [each for each in await self.actions(line) if each.title.startswith(title)]
        return action.edit or (await self.client.code_action_resolve_async(action)).edit

    async def apply(self, title, line=0):
        edit = await self.edit(title, line)
        (change,) = edit.changes[self.uri] if edit.changes else edit.document_changes[0].edits
        document = TextDocument(self.uri, self.text)
        document.apply_change(types.TextDocumentContentChangePartial(change.range, change.new_text))
        return await self.set(document.source)


async def test_a_saved_request(client, home):
    (home / "config.toml").write_text("context_window = 4000")
    started = await client.initialize_session(types.InitializeParams(capabilities=types.ClientCapabilities()))
    assert started.server_info.name == "ullage"
    request = Agent("anthropic").loop(20)
    request["messages"][0] = user(f"🙂🙂 {api_key()}")
    del request["messages"][-1]
    buffer = Buffer(client, "request.json")
    found = await buffer.set(json.dumps({"note": 1, "request": request}, indent=2, ensure_ascii=False))
    secret = found["secrets/anthropic-api-key"]
    line = buffer.text.split("\n")[secret.start.line].encode("utf-16-le")
    assert line[2 * secret.start.character : 2 * secret.end.character].decode("utf-16-le") == api_key()
    assert (
        found["missing-result"].start.line
        == buffer.line_of(json.dumps(request["messages"][-1]["content"][1]["id"])) - 2
    )
    assert "of 4,000 tokens" in buffer.lenses[0].command.title
    assert (await buffer.hover(secret.start.line)).startswith("user message: ")
    assert "call to read" in await buffer.hover(found["missing-result"].start.line)
    assert await buffer.hover(1) is None
    assert (await buffer.hover(secret.start.line + 1)).startswith("user message: ")
    assert (await buffer.hover(secret.start.line + 2)).startswith("assistant message: ")
    assert (await buffer.hover(buffer.line_of('"tools"') + 2)).startswith("tool definitions: ")
    assert (await buffer.hover(buffer.line_of('"system"'))).startswith("system prompt: ")
    assert not await buffer.actions(only=["source.organizeImports"])
    assert list(await buffer.apply("Redact")) == ["missing-result"]
    assert await buffer.apply("Repair") == {}
    await buffer.apply("Fit the request into 3,000")
    saved = json.loads(buffer.text)
    check_anthropic(saved["request"])
    assert (saved["note"], len(saved["request"]["messages"]) < 40, buffer.text.startswith('{\n  "note"')) == (
        1,
        True,
        True,
    )


async def test_a_transcript(client):
    await client.initialize_session(types.InitializeParams(capabilities=client_capabilities("visual-studio-code")))
    records = [PI_HEADER, *pi_chain(pi_user("a\u2028b"), pi_reply([pi_call("c", "read")], 900, 40), pi_user(api_key()))]
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    buffer = Buffer(client, "session.jsonl")
    found = await buffer.set("\r\n".join([*lines[:2], "{damaged", *lines[2:], ""]))
    assert {code: place.start.line for code, place in found.items()} == {
        "damaged-line": 2,
        "missing-result": 3,
        "secrets/anthropic-api-key": 4,
    }
    assert (await buffer.hover(3, 20)).startswith("assistant message: 40 tokens (measured)")
    create, fill = (await buffer.edit("Repair")).document_changes
    assert (create.uri, "interrupted" in fill.edits[0].new_text) == ("file:///unsaved/session.repair.json", True)


async def test_prompt_files_and_others(client):
    await client.initialize_session(types.InitializeParams(capabilities=client_capabilities("neovim")))
    buffer = Buffer(client, "AGENTS.md")
    assert await buffer.set("Intro.\n# One\nalpha beta\n```sh\n# comment\n```\n## Two\ngamma\n# Three\n") == {}
    (whole, one, two, three) = [(lens.range.start.line, int(lens.command.title.split()[0])) for lens in buffer.lenses]
    assert [line for line, _ in (whole, one, two, three)] == [0, 1, 6, 8]
    assert whole[1] > one[1] + three[1] > two[1] + three[1]
    found = await buffer.set(f"Mail bob@example.com\nx\u202ey {api_key()}")
    assert {code: place.start.line for code, place in found.items()} == {
        "hiddenText/direction-override": 1,
        "secrets/anthropic-api-key": 1,
    }
    client.text_document_did_close(types.DidCloseTextDocumentParams(buffer.id))
    await asyncio.wait_for(client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS), 30)
    assert not client.diagnostics[buffer.uri]
    for name, text in [
        ("README.md", api_key()),
        ("docs/agents.md", api_key()),
        ("package.json", json.dumps({"key": api_key()})),
        ("users.json", '[{"role": "user"}]'),
    ]:
        other = Buffer(client, name)
        assert (await other.set(text), list(other.lenses)) == ({}, [])


async def test_what_is_redacted_is_the_users_choice_but_never_signed_thinking(client):
    await client.initialize_session(types.InitializeParams(capabilities=client_capabilities("neovim")))
    buffer = Buffer(client, "AGENTS.md")
    await buffer.set(f"Keys\n{api_key(1)}\n{api_key(2)}\nx\u202ey")
    titles = ["Redact all 2 findings of secrets", "Redact the finding of hiddenText"]
    assert [action.title for action in await buffer.actions()] == titles
    await buffer.apply("Redact this", line=2)
    assert [each in buffer.text for each in (api_key(1), api_key(2), "\u202e")] == [True, False, True]

    thinking = {"type": "thinking", "thinking": api_key(), "thinkingSignature": "c2lnbmVk"}
    log = Buffer(client, "session.jsonl")
    await log.set("\n".join(map(json.dumps, [PI_HEADER, *pi_chain(pi_user("a"), pi_reply([thinking], 900, 40))])))
    assert "signed thinking" in client.diagnostics[log.uri][0].message
    assert not [action for action in await log.actions(2) if "Redact" in action.title]


async def test_headings_are_those_of_commonmark_and_a_mended_config_is_noticed(client, home):
    (home / "config.toml").write_text("[guards")
    await client.initialize_session(types.InitializeParams(capabilities=client_capabilities("neovim")))
    buffer = Buffer(client, ".claude/commands/git/commit.md")
    text = "\ufeff# One\n- ```sh\n  # comment\n  ```\n\n```code``` here\n\nTwo\n---\n"
    assert list(await buffer.set(text)) == ["not-checked"]
    (home / "config.toml").write_text("")
    await asyncio.wait_for(client.wait_for_notification(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS), 60)
    assert not client.diagnostics[buffer.uri]
    await buffer.set(text)
    assert [lens.range.start.line for lens in buffer.lenses] == [0, 0, 7]


def test_a_subscription_pushes_changes(start_server, server, tmp_path):
    watcher = start_server()
    server.call("session/create", sessionId="s")
    subscription = watcher.call("context/subscribe", sessionId="s")["subscriptionId"]
    appended = server.call("session/append", sessionId="s", messages=[user("a"), assistant("b")])
    assert watcher.next_message()["params"] == {
        "subscriptionId": subscription,
        "snapshot": appended["snapshot"],
        "error": None,
    }
    server.call("session/delete", sessionId="s")
    assert "no session" in watcher.next_message()["params"]["error"]
    watcher.call("context/unsubscribe", subscriptionId=subscription)
    server.call("session/create", sessionId="s")
    records = [PI_HEADER, *pi_chain(pi_user("a"), pi_reply("b", 900, 5))]
    path = write_jsonl(tmp_path / "log", records[:2])
    watcher.call("context/subscribe", path=path)
    with open(path, "a") as file:
        file.write(json.dumps(records[2]) + "\n")
    assert watcher.next_message()["params"]["snapshot"]["usedTokens"] == 905
    assert (watcher.notifications, watcher.close()) == ([], 0)
