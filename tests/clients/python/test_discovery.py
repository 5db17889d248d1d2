import hashlib
import itertools
import os
import re
from contextlib import closing
from pathlib import Path

import pytest
import zstandard

from tests.clients.python.support import complaint, pi_records, ullage, unix_only
from tests.stand_ins.transcripts import (
    GEMINI_HEADER,
    gemini_user,
    opencode_database,
    opencode_message,
    save_opencode_session,
)
from tests.support import user, write_jsonl

pytestmark = unix_only
_clock = itertools.count(1_700_000_000)


@pytest.fixture
def project(tmp_path):
    folder = tmp_path.resolve() / "my_app [v1.2]"
    folder.mkdir()
    return folder


def save(path, records):
    """Each file is newer than the last."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_jsonl(path, records)
    if path.suffix == ".zst":
        path.write_bytes(zstandard.compress(path.read_bytes()))
    os.utime(path, (moment := next(_clock), moment))
    return path


def pi(home, project):
    return save(home / "sessions" / f"-{str(project).replace('/', '-')}--" / "a.jsonl", pi_records(project))


def claude(home, project, name="a.jsonl", records=None):
    records = records or [{"type": "user", "uuid": "u", "parentUuid": None, "sessionId": "s", "message": user("Hi")}]
    return save(home / "projects" / re.sub("[^A-Za-z0-9]", "-", str(project)) / name, records)


def codex(home, project, name="rollout-a.jsonl", source="cli"):
    message = {"type": "message", **user([{"type": "input_text", "text": "Hi"}])}
    records = [
        {"type": "session_meta", "payload": {"id": "s", "cwd": str(project), "source": source}},
        {"type": "response_item", "payload": message},
    ]
    return save(home / "sessions/2025/01/02" / name, records)


def chosen(project, **options):
    done = ullage("snapshot", cwd=project, **options)
    assert (done.returncode, done.stdout.count("\n")) == (0, 1), done.stderr
    return Path(done.stderr.rstrip("\n").partition(": ")[2])


def test_the_newest_of_any_agent_is_chosen(project):
    for write, folder in ((codex, ".codex"), (pi, ".pi/agent"), (claude, ".claude")):
        assert write(Path.home() / folder, project) == chosen(project)
    assert codex(Path.home() / ".codex", project, "rollout-b.jsonl.zst") == chosen(project)


def test_agents_folders_can_be_moved(project, tmp_path):
    for write, variable in ((pi, "PI_CODING_AGENT_DIR"), (claude, "CLAUDE_CONFIG_DIR"), (codex, "CODEX_HOME")):
        assert write(tmp_path / variable, project) == chosen(project, env={variable: str(tmp_path / variable)})


def test_sub_agents_other_folders_and_empty_files_are_passed_over(project, tmp_path):
    home = Path.home()
    wanted = claude(home / ".claude", project)
    claude(home / ".claude", project, "agent-1.jsonl")
    claude(home / ".claude", project, "a/subagents/agent-2.jsonl")
    claude(home / ".claude", project, "titles.jsonl", [{"type": "summary", "summary": "A title"}])
    codex(home / ".codex", project, source={"subagent": {"thread_spawn": {}}})
    codex(home / ".codex", tmp_path, "rollout-elsewhere.jsonl")
    save(home / ".codex/sessions/rollout-damaged.jsonl", [[1]])
    assert chosen(project) == wanted


def test_without_one_the_message_says_where_it_looked(project):
    message = complaint("report", cwd=project)
    assert all(place in message for place in (str(project), ".pi/agent", ".claude", ".codex", "FILE"))


def gemini(home, project, name="session-a.jsonl", words="Hi", **header):
    header = GEMINI_HEADER | {"projectHash": hashlib.sha256(bytes(project)).hexdigest(), **header}
    message = gemini_user("u", words)
    records = [header | {"messages": [message]}] if name.endswith(".json") else [header, message]
    return save(home / ".gemini/tmp/any-name/chats" / name, records)


def test_gemini_cli_is_found_by_its_hash_of_the_folder(project, tmp_path):
    assert gemini(Path.home(), project, "session-old.json") == chosen(project)
    wanted = gemini(tmp_path, project)
    gemini(tmp_path, tmp_path, "session-elsewhere.jsonl")
    gemini(tmp_path, project, "session-helper.jsonl", kind="subagent")
    gemini(tmp_path, project, "session-unused.jsonl", "<session_context>")
    assert chosen(project, env={"GEMINI_CLI_HOME": str(tmp_path)}) == wanted


def test_opencode_is_found_by_its_sessions_folder_and_time(project, tmp_path):
    older = claude(Path.home() / ".claude", project)
    path, now = Path.home() / ".local/share/opencode/opencode.db", 1000 * next(_clock)
    with closing(opencode_database(path)) as database:
        save_opencode_session(database, "ses_mine", [opencode_message(1, "user", "Hi")], project, updated=now)
        save_opencode_session(database, "ses_other", [opencode_message(2, "user", "Hi")], tmp_path, updated=2 * now)
        save_opencode_session(database, "ses_sub", [opencode_message(3, "user", "Hi")], project, "ses_mine", 2 * now)
        save_opencode_session(database, "ses_empty", [], project, updated=2 * now)
    assert str(chosen(project)) == f"{path}#ses_mine"
    assert claude(Path.home() / ".claude", project) == chosen(project) == older
