import json
import socket

import pytest

from tests.clients.python.support import ullage
from tests.support import program


@pytest.fixture
def use(server, configure, provider, tmp_path):
    """Has an agent call one command tool, and gives what the model was told."""

    def use(command, arguments=None, sandbox="", server=server):
        configure(
            more=f"[tools.read]\ncommand = {json.dumps(command)}\n[sandbox]\nwork_folder = '{tmp_path}/work'\n{sandbox}"
        )
        server.call(
            "agent/register",
            name="a",
            model="local",
            systemPrompt="",
            tools=["read"],
            toolOptions={"timeoutSeconds": 2},
        )
        provider.script = [[arguments or {}]]
        server.call("agent/run", name="a", message="Go.")
        return provider.requests[-1]["messages"][-1]["content"]

    return use


@pytest.mark.parametrize("kind", ["none", "bubblewrap"])
def test_commands_get_their_arguments_as_text_and_are_capped(use, kind, tmp_path):
    if kind == "bubblewrap":
        program("bwrap")
    sandbox = f"kind = '{kind}'\nmax_output_bytes = 200"
    assert use(["cat"], {"a": 1}, sandbox) == '{"a":1}'
    assert use(["echo", "{word}"], {"word": "$(touch x); `id`"}, sandbox) == "$(touch x); `id`\n"
    assert "dash" in use(["echo", "{word}"], {"word": "--help"}, sandbox)
    assert len(use(["printenv", "ULLAGE_IDEMPOTENCY_KEY"], None, sandbox).strip()) == 24
    assert "exit status 1" in use(["false"], None, sandbox)
    assert "stopped after 200 bytes" in use(["yes"], None, sandbox)
    stopped = use(["sh", "-c", "echo half way; sleep 30"], None, sandbox)
    assert ("timed out" in stopped, stopped.endswith("so far:\nhalf way\n")) == (True, True)
    use(["touch", "made"], None, sandbox)
    assert [path.name for path in (tmp_path / "work").iterdir()] == ["made"]


def test_bubblewrap_confines(use, home, tmp_path):
    program("bwrap")
    (home.parent / "diary").write_text("private")
    (tmp_path / "shown").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for command in (
            ["cat", str(home.parent / "diary")],
            ["touch", str(tmp_path / "shown/outside")],
            ["printenv", "ULLAGE_HOME"],
            ["bash", "-c", f": </dev/tcp/127.0.0.1/{listener.getsockname()[1]}"],
        ):
            assert "exit status" in use(command, None, f"readable = ['{tmp_path}/shown']"), command
            assert "exit status" not in use(command, None, "kind = 'none'"), command


def test_a_missing_sandbox_refuses_the_run(use, start_server, monkeypatch, provider):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Exception, match="bwrap is not on PATH"):
        use(["/bin/true"], server=start_server())
    assert provider.requests == []


def test_a_readable_folder_inside_the_work_folder_stays_read_only(use, tmp_path):
    program("bwrap")
    (tmp_path / "work/kept").mkdir(parents=True)
    assert "Read-only" in use(["touch", "kept/x"], None, f"readable = ['{tmp_path}/work/kept']")


def test_a_worker_without_its_sandbox_does_not_start(home, monkeypatch):
    (home / "config.toml").write_text("[tools.read]\ncommand = ['cat']\n[durable]\nurl = 'sqlite'")
    monkeypatch.setenv("PATH", "")
    assert "bwrap is not on PATH" in ullage("worker").stderr
