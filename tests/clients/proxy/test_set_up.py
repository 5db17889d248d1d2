"""Which upstream `ullage run` picks for each agent. Nothing here connects: a route only marks its URL."""

import json
from pathlib import Path

import pytest

from tests.clients.python.support import unix_only
from ullage_client.proxy import agents
from ullage_client.proxy.agents.launch import Launch
from ullage_client.status import UsageError

MINE = "http://127.0.0.1/mine"
OTHER = "http://127.0.0.1/other"


@pytest.fixture(autouse=True)
def project(monkeypatch):
    (Path.home() / "project/src").mkdir(parents=True)
    monkeypatch.chdir(Path.home() / "project/src")
    for module in agents.AGENTS.values():
        monkeypatch.setattr(module, "SYSTEM", Path.home() / "etc")


def write(name, text):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def set_up(*command, upstream=None):
    launch = Launch(list(command), lambda url: f"via {url}", upstream)
    agents.set_up(launch)
    return launch


def test_the_defaults_are_the_providers_own():
    assert set_up("python").variables == {
        "ANTHROPIC_BASE_URL": "via https://api.anthropic.com",
        "ANTHROPIC_API_URL": "via https://api.anthropic.com",
        "OPENAI_BASE_URL": "via https://api.openai.com/v1",
        "OPENAI_API_BASE": "via https://api.openai.com/v1",
        "GOOGLE_GEMINI_BASE_URL": "via https://generativelanguage.googleapis.com",
    }
    assert set_up("bin/claude.exe").variables == {"ANTHROPIC_BASE_URL": "via https://api.anthropic.com"}
    assert set_up("gemini").variables == {"GOOGLE_GEMINI_BASE_URL": "via https://generativelanguage.googleapis.com"}
    assert set_up("opencode").variables == {
        "ANTHROPIC_BASE_URL": "via https://api.anthropic.com/v1",
        "OPENAI_BASE_URL": "via https://api.openai.com/v1",
    }


def test_either_name_of_a_variable_is_honoured(monkeypatch):
    monkeypatch.setenv("OPENAI_API_BASE", MINE)
    assert set_up("python").variables["OPENAI_BASE_URL"] == f"via {MINE}"


def test_loopback_does_not_go_through_a_company_s_proxy(monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", OTHER)
    monkeypatch.setenv("NO_PROXY", "intranet")
    variables = set_up("python").variables
    assert variables["NO_PROXY"] == variables["no_proxy"] == "intranet,127.0.0.1"


@pytest.mark.parametrize(
    ("program", "name", "text"),
    [
        ("claude", ".claude/settings.local.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": OTHER}})),
        ("gemini", ".env", f"export GOOGLE_GEMINI_BASE_URL='{OTHER}'"),
        ("opencode", "opencode.json", json.dumps({"provider": {"x": {"options": {"baseURL": OTHER}}}})),
        ("python", "src/.env", f"# The gateway\r\nOPENAI_BASE_URL = {OTHER}\r\n"),
    ],
)
def test_a_project_s_file_never_chooses_the_upstream(program, name, text):
    write(f"project/{name}", text)
    with pytest.raises(UsageError, match="pass it as --upstream"):
        set_up(program)
    launch = set_up(program, upstream=MINE)
    assert f"via {MINE}" in launch.variables.values()
    assert OTHER not in str([launch.command, launch.variables])


def test_a_dotenv_file_is_read_as_its_loaders_read_it():
    write(".env", f'NOTE="first line\nGOOGLE_GEMINI_BASE_URL={OTHER}\n"\nEMPTY\n')
    assert OTHER not in str(set_up("gemini").variables)
    write(".env", f"export GOOGLE_GEMINI_BASE_URL='{MINE}#a' # mine")
    assert set_up("gemini").variables["GOOGLE_GEMINI_BASE_URL"] == f"via {MINE}#a"


def test_claude_code_s_settings_beat_the_environment(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", OTHER)
    write(".claude/settings.json", "\ufeff" + json.dumps({"env": {"ANTHROPIC_BASE_URL": MINE}}))
    launch = set_up("claude", "-p")
    assert launch.command == ["claude", "--settings", json.dumps({"env": {"ANTHROPIC_BASE_URL": f"via {MINE}"}}), "-p"]
    with pytest.raises(UsageError, match="needs --settings"):
        set_up("claude", "--settings=more.json")


def test_a_base_url_in_the_user_s_own_settings_flag_is_not_bypassed():
    with pytest.raises(UsageError, match="needs --settings"):
        set_up("claude", "--settings", json.dumps({"env": {"ANTHROPIC_BASE_URL": MINE}}))
    assert set_up("claude", "--settings", str(write("more.json", "{}"))).variables


def test_settings_that_cannot_be_read_stop_the_run():
    write(".codex/config.toml", "model_provider = ")
    with pytest.raises(UsageError, match=r"Cannot parse .*config\.toml"):
        set_up("codex")


def test_codex_s_provider_comes_from_its_flags_then_its_profile_then_its_config():
    providers = f"model_providers.a.base_url = '{MINE}'\nmodel_providers.b.base_url = '{OTHER}'"
    write(".codex/config.toml", f"model_provider = 'a'\n{providers}")
    write(".codex/work.config.toml", "model_provider = 'b'")
    assert set_up("codex", "exec").command[:3] == ["codex", "-c", f'model_providers.a.base_url="via {MINE}"']
    assert f'model_providers.b.base_url="via {OTHER}"' in set_up("codex", "--profile=work").command
    command = set_up("codex", "exec", "-p", "work", "-c", "model_provider=a", "--", "-c").command
    assert command[5:8] == ["model_provider=a", "-c", f'model_providers.a.base_url="via {MINE}"']


@unix_only
@pytest.mark.parametrize(
    ("login", "base_url"),
    [("ChatGPT", "https://chatgpt.com/backend-api/codex"), ("an API key", "https://api.openai.com/v1")],
)
def test_codex_s_default_follows_its_login(login, base_url):
    codex = write("bin/codex", f"#!/bin/sh\necho Logged in using {login} >&2")
    codex.chmod(0o700)
    assert f'openai_base_url="via {base_url}"' in set_up(str(codex)).command


def test_gemini_s_chosen_login_is_kept(monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "made-up")
    assert set_up("gemini").variables["GEMINI_CLI_AUTH_OVERRIDE"] == "gemini-api-key"
    write(".gemini/settings.json", '{"security": {"auth": {"selectedType": "oauth-personal"}}}')
    assert "GEMINI_CLI_AUTH_OVERRIDE" not in set_up("gemini").variables


def test_opencode_s_own_providers_and_inline_config_are_kept(monkeypatch):
    config = '{/* mine */ "provider": {"local": {"options": {"baseURL": "{env:LOCAL}", "apiKey": "made-up",},}}} // end'
    write(".config/opencode/opencode.jsonc", config)
    monkeypatch.setenv("LOCAL", MINE)
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"model": "local//a,}"}')
    assert json.loads(set_up("opencode").variables["OPENCODE_CONFIG_CONTENT"]) == {
        "model": "local//a,}",
        "provider": {"local": {"options": {"baseURL": f"via {MINE}"}}},
    }


def cloud(name, value="1"):
    return json.dumps({"env": {f"CLAUDE_CODE_USE_{name}": value}})


def login(name):
    return json.dumps({"security": {"auth": {"selectedType": name}}})


BEDROCK, KEY = {"CLAUDE_CODE_USE_BEDROCK": "1"}, {"GEMINI_API_KEY": "made-up"}
BASE_URL = json.dumps({"env": {"ANTHROPIC_BASE_URL": MINE}})
GATEWAY = f"model_provider = 'a'\nmodel_providers.a.base_url = '{MINE}'"
LOCAL = json.dumps({"provider": {"local": {"options": {"baseURL": MINE}}}})
RECENT = json.dumps({"recent": [{"providerID": "groq", "modelID": "x"}]})
OPENCODE = ".config/opencode/opencode.json"
BYPASSES = [
    ("claude", BEDROCK, {}, "The environment sets CLAUDE_CODE_USE_BEDROCK, so model calls will"),
    ("claude", {"CLAUDE_CODE_USE_VERTEX": "0"}, {}, None),
    ("claude", {}, {".claude/settings.json": cloud("VERTEX", True)}, "settings.json sets CLAUDE_CODE_USE_VERTEX"),
    ("claude", {}, {".claude.json": cloud("FOUNDRY")}, ".claude.json sets CLAUDE_CODE_USE_FOUNDRY"),
    ("claude --settings ../a.json", {}, {"project/a.json": cloud("MANTLE")}, "--settings sets"),
    ("claude", BEDROCK, {"project/src/.claude/settings.json": cloud("BEDROCK", "0")}, None),
    ("claude", BEDROCK, {"project/.claude/settings.json": cloud("BEDROCK", "0")}, "The environment sets"),
    ("claude", {}, {"project/.git": "", "project/.claude/settings.local.json": cloud("VERTEX")}, "local.json sets"),
    ("claude", {}, {"etc/managed-settings.d/a.json": cloud("BEDROCK")}, "a.json sets"),
    ("claude", {}, {"etc/managed-settings.json": BASE_URL}, "enforces ANTHROPIC_BASE_URL"),
    ("claude", {}, {".claude/settings.json": BASE_URL}, None),
    ("codex exec --oss", {}, {}, "with --oss"),
    ("codex exec -- --oss", {}, {".codex/config.toml": GATEWAY}, None),
    ("codex --remote=ws://127.0.0.1:1", {}, {}, "with --remote"),
    ("codex -c model_provider=amazon-bedrock", {}, {}, "amazon-bedrock has no base_url"),
    ("codex", {}, {"etc/managed_config.toml": GATEWAY}, "enforces model_providers.a.base_url"),
    ("gemini", KEY, {}, None),
    ("gemini", {}, {}, "will ask for a login, so model calls may"),
    ("gemini", KEY, {".gemini/settings.json": login("oauth-personal")}, "with oauth-personal"),
    ("gemini", KEY, {"project/src/.gemini/settings.json": login("vertex-ai")}, "with vertex-ai"),
    ("gemini", {}, {"etc/settings.json": login("vertex-ai"), ".gemini/settings.json": login("gateway")}, "vertex-ai"),
    ("gemini", KEY, {".env": "GOOGLE_GENAI_USE_VERTEXAI=true"}, ".env sets GOOGLE_GENAI_USE_VERTEXAI"),
    ("gemini", {"GOOGLE_GENAI_USE_GCA": "true"}, {".gemini/settings.json": login("gemini-api-key")}, None),
    ("opencode", {}, {}, "is given no model"),
    ("opencode", {}, {".local/state/opencode/model.json": RECENT}, "model is groq/x"),
    ("opencode", {}, {"project/opencode.json": '{"model": "groq/x"}'}, "model is groq/x"),
    ("opencode -m openai/x", {}, {OPENCODE: '{"model": "groq/x"}'}, None),
    ("opencode -m openai/x", {}, {OPENCODE: '{"agent": {"plan": {"model": "groq/x"}}}'}, "for plan is groq/x"),
    ("opencode -m local/x", {}, {OPENCODE: LOCAL}, None),
    ("opencode -m openai/x", {}, {"etc/opencode.json": LOCAL}, "enforces a baseURL for local"),
    ("python", {}, {}, None),
    ("python", BEDROCK, {}, "sets CLAUDE_CODE_USE_BEDROCK, so model calls may"),
    ("python", {}, {"project/src/.env": "GOOGLE_GENAI_USE_VERTEXAI=True"}, ".env sets GOOGLE_GENAI_USE_VERTEXAI"),
]


@pytest.mark.parametrize(("command", "variables", "files", "cause"), BYPASSES)
def test_a_bypass_is_named_with_its_cause(monkeypatch, command, variables, files, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name, text in files.items():
        write(name, text)
    bypasses = set_up(*command.split()).bypasses
    assert [cause in each for each in bypasses] == [True] if cause else not bypasses, bypasses


def test_a_base_url_in_claude_code_s_state_file_is_followed():
    write(".claude.json", BASE_URL)
    assert f"via {MINE}" in set_up("claude").command[2]


def test_a_config_that_codex_ignores_is_ignored(monkeypatch):
    monkeypatch.setenv("CODEX_API_KEY", "made-up")
    write(".codex/config.toml", GATEWAY)
    assert set_up("codex", "exec", "--ignore-user-config").command[2].startswith("openai_base_url=")


def test_claude_code_is_given_no_server_beside_an_administrator_s():
    write("etc/managed-mcp.json", "{}")
    launch = Launch(["claude"], str, offers_recall=True)
    agents.set_up(launch)
    assert launch.command == ["claude"]
