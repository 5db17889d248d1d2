"""The plug-in, in a headless Neovim with a real server."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.clients.editor_support import (
    HIDDEN_TEXT_ON_LINE_3,
    MARKUP,
    SAMPLE,
    append_reply,
    install_program,
    start_transcript,
    write_request_with_markup,
)
from tests.stand_ins.transcripts import PI_HEADER, pi_call, pi_chain, pi_reply, pi_user
from tests.support import ROOT, TIMEOUT, Server, program, user, write_jsonl

PRELUDE = Path(__file__).with_name("nvim_prelude.lua")


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path / "project"


@pytest.fixture
def nvim(tmp_path, project, loopback_only):
    """Runs a Lua script after `setup`, with keyword arguments in `given`, and returns what it returns."""
    ullage = install_program(tmp_path)

    def run(script, command=ullage, **given):
        (tmp_path / "script.lua").write_text(f"""
            dofile([[{PRELUDE}]])
            require("ullage").setup({{ cmd = {{ [[{command}]] }}, seconds_between_looks = 1 }})
            local given = vim.json.decode(arg[1])
            io.stdout:write(vim.json.encode((function() {script} end)()))
        """)
        load = f"set runtimepath^={ROOT / 'clients/nvim'}"
        arguments = [
            "--clean",
            "--headless",
            "--cmd",
            load,
            "-l",
            tmp_path / "script.lua",
            json.dumps(given, default=str),
        ]
        done = subprocess.run(
            [program("nvim"), *arguments], cwd=project, capture_output=True, text=True, timeout=TIMEOUT
        )
        assert done.returncode == 0, done.stderr
        assert "traceback" not in done.stderr, done.stderr
        return json.loads(done.stdout)

    return run


def grown_sample(path, total_tokens):
    path.write_bytes(SAMPLE.read_bytes())
    append_reply(path, total_tokens)
    return path


def test_the_gauge_follows_the_newest_transcript_and_comes_back_after_a_crash(nvim, project, tmp_path):
    seen = nvim(
        """
        local seen = { first = await_gauge("10%") }
        vim.fn.writefile(vim.list_slice(vim.fn.readfile(given.high), #vim.fn.readfile(given.path) + 1), given.path, "a")
        seen.grown = await_gauge("76%")
        vim.fn.writefile(vim.fn.readfile(given.full), vim.fs.dirname(given.path) .. "/second.jsonl")
        seen.newer = await_gauge("98%")
        seen.health = health()

        vim.uv.kill(tonumber(vim.fn.readfile(given.pid)[1]), "sigkill")
        await_gauge("ctx ?")
        seen.crashed = health()
        vim.cmd("Ullage restart")
        await_gauge("98%")
        os.remove(vim.fs.dirname(given.path) .. "/second.jsonl")
        await_gauge("76%")
        return seen
        """,
        path=start_transcript(project, "first.jsonl"),
        high=grown_sample(tmp_path / "high.jsonl", 140_000),
        full=grown_sample(tmp_path / "full.jsonl", 180_000),
        pid=tmp_path / "server.pid",
    )
    assert seen["first"] == ["ctx 10% · 164.5k left", "UllageLow"]
    assert seen["grown"] == ["ctx 76% · 43.6k left", "UllageHigh"]
    assert seen["newer"] == ["ctx 98% · 3.6k left", "UllageFull"]
    assert "second.jsonl" in seen["health"]
    assert "ERROR" not in seen["health"]
    assert "The server is not running" in seen["crashed"]


def test_the_report_opens_in_one_split(nvim, project):
    start_transcript(project, "first.jsonl")
    seen = nvim("""
        vim.cmd("Ullage report")
        local preview = await(buffer_text, "Context Usage")
        vim.cmd("Ullage report full")
        local full = await(function() return tostring(buffer_text() ~= preview) end, "true") and buffer_text()
        local title = vim.inspect_pos(0, vim.fn.search("^Largest items") - 1, 0).extmarks[1]
        local details = vim.inspect_pos(0, title.row, title.end_col).extmarks[1]
        local styles = { title.opts.hl_group, title.end_col, details.opts.hl_group }
        return { preview = preview, full = full, windows = vim.fn.winnr("$"), styles = styles }
    """)
    assert "19.1k / 200.0k tokens" in seen["preview"]
    assert ":Ullage report full" in seen["preview"]
    assert ":Ullage report full" not in seen["full"]
    assert "\x1b" not in seen["full"]
    assert seen["styles"] == ["Title", len("Largest items"), "Comment"]
    assert seen["windows"] == 2


def test_a_chosen_file_or_session_is_followed_and_its_text_stays_text(nvim, project):
    server = Server()
    server.call("session/create", sessionId="demo", request=[user("Hi")], model="gpt-4o", contextWindow=50_000)
    server.close()
    seen = nvim(
        """
        local seen = {}
        vim.cmd.Ullage({ args = { "follow", "absent.json" } })
        await_gauge("ctx ?")
        seen.health = health()
        vim.cmd("Ullage follow " .. given.name)
        seen.file = await_gauge("~")
        vim.cmd("Ullage report")
        seen.report = await(buffer_text, "Context Usage")
        seen.sessions = vim.fn.getcompletion("Ullage session d", "cmdline")
        vim.cmd("Ullage session demo")
        seen.session = await_gauge("left")
        vim.cmd("Ullage follow")
        await(function() return "[" .. gauge().str .. "]" end, "[]")
        return seen
        """,
        name=write_request_with_markup(project / "-a $(b) `c`.json").name,
    )
    assert "Cannot follow" in seen["health"]
    assert seen["file"][1] == "UllageUnknown"
    assert MARKUP in seen["report"]
    assert seen["sessions"] == ["demo"]
    assert seen["session"][0].endswith("0% · 37.5k left")


def test_instruction_files_share_one_server_for_diagnostics_and_lenses(nvim, project):
    for name in ("AGENTS.md", "review.prompt"):
        (project / name).write_text(HIDDEN_TEXT_ON_LINE_3)
    seen = nvim("""
        local function diagnosed_line()
          await(function() return vim.inspect(vim.diagnostic.get(0)) end, "ullage")
          return vim.diagnostic.get(0)[1].lnum + 1
        end
        vim.cmd.edit("main.py")
        local seen = { servers_for_code = #vim.lsp.get_clients({ _uninitialized = true }) }
        vim.cmd.edit("AGENTS.md")
        seen.markdown = diagnosed_line()
        if vim.lsp.codelens.enable then
          await(function() return vim.inspect(vim.lsp.codelens.get({ bufnr = 0 })) end, "tokens")
        end
        vim.cmd.edit("review.prompt")
        seen.prompt = diagnosed_line()
        seen.servers = #vim.lsp.get_clients()

        vim.cmd("Ullage restart")
        local function attached()
          return table.concat(vim.tbl_map(function(client) return client.id end, vim.lsp.get_clients({ bufnr = 0 })))
        end
        await(function() return "[" .. attached() .. "]" end, "[2]")
        seen.restarted = diagnosed_line()
        return seen
    """)
    assert seen == {"servers_for_code": 0, "markdown": 3, "prompt": 3, "servers": 1, "restarted": 3}


def test_a_missing_program_is_explained_without_an_error_at_startup(nvim, project):
    seen = nvim(
        """
        vim.cmd.edit("AGENTS.md")
        await_gauge("ctx ?")
        return { messages = vim.fn.execute("messages"), health = health() }
        """,
        command=project / "absent",
    )
    assert seen["messages"].strip() == ""
    assert f"Cannot find {project / 'absent'}" in seen["health"]


def test_the_example_in_the_manual(nvim, project):
    (example,) = re.findall(r"```lua\n(.*?)```", (ROOT / "docs/editors.md").read_text(), re.S)
    drawn = nvim(f"{example}\nreturn vim.api.nvim_eval_statusline(vim.o.statusline, {{}}).str")
    assert ("[No Name]" in drawn, drawn.endswith("0:0")) == (True, True), drawn


def test_actions_change_the_buffer_and_a_second_repair_replaces_the_first(nvim, project):
    (project / "AGENTS.md").write_text(HIDDEN_TEXT_ON_LINE_3)
    chain = pi_chain(pi_user("a"), pi_reply([pi_call("c", "read")], 900, 40), pi_user("b"))
    write_jsonl(project / "log.jsonl", [PI_HEADER, *chain])
    (project / "log.repair.json").write_text("from\nearlier\n")
    seen = nvim("""
        local function act(file, title, target, expected)
          vim.cmd.edit({ file, mods = { hide = true } })
          await(function() return vim.inspect(vim.diagnostic.get(0)) end, "ullage")
          vim.lsp.buf.code_action({ apply = true, filter = function(action) return action.title:find(title) end })
          return await(function()
            return table.concat(vim.fn.getbufline(vim.fn.bufnr(target), 1, "$"), "\\n")
          end, expected)
        end
        local redacted = act("AGENTS.md", "Redact", "AGENTS.md", "REDACTED")
        return { redacted, act("log.jsonl", "Repair", "log.repair.json", "model") }
    """)
    assert re.fullmatch(r"# Rules\n\nBe kind.\[REDACTED:hiddenText:\w+]", seen[0])
    assert [message["role"] for message in json.loads(seen[1])["messages"]] == [
        "user",
        "assistant",
        "toolResult",
        "user",
    ]
