"""Finding the newest transcript that an agent wrote for a folder."""

import glob
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ullage_protocol import databases

# Claude Code cuts a longer folder name here, and adds a hash.
_CLAUDE_NAME_LIMIT = 200
_GEMINI_HEADER_BYTES = 512
_GEMINI_TURN = re.compile(rb'"type":\s*"(user|gemini)"')
_OPENCODE_SESSIONS = """
    SELECT id, time_updated FROM session
    WHERE directory IN (?, ?) AND parent_id IS NULL AND EXISTS (SELECT 1 FROM message WHERE session_id = session.id)
"""


class Transcript(NamedTuple):
    agent: str
    path: str


class _Agent(NamedTuple):
    name: str
    home_variable: str
    default_home: str
    patterns: Callable[[str], list[str]]
    is_main_conversation: Callable[[str, str], bool]
    subfolder: str = ""

    def home(self) -> str:
        home = os.path.expanduser(os.environ.get(self.home_variable) or self.default_home)
        return os.path.join(home, self.subfolder) if self.subfolder else home


def _pi_patterns(folder: str) -> list[str]:
    name = re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", folder))
    return [f"sessions/--{glob.escape(name)}--/*.jsonl"]


def _claude_patterns(folder: str) -> list[str]:
    # JavaScript replaces UTF-16 units, so an emoji becomes two dashes.
    name = re.sub(r"[^A-Za-z0-9]", lambda match: "--" if match[0] > "\uffff" else "-", folder)
    return [f"projects/{name if len(name) <= _CLAUDE_NAME_LIMIT else name[:_CLAUDE_NAME_LIMIT] + '*'}/*.jsonl"]


def _codex_patterns(folder: str) -> list[str]:
    return ["sessions/**/rollout-*.jsonl", "sessions/**/rollout-*.jsonl.zst"]


def _gemini_patterns(folder: str) -> list[str]:
    return ["tmp/*/chats/session-*.json", "tmp/*/chats/session-*.jsonl"]


def _opencode_patterns(folder: str) -> list[str]:
    chosen = os.environ.get("OPENCODE_DB")
    return [glob.escape(chosen)] if chosen else ["opencode*.db"]


def has_messages(path: str) -> bool:
    """Agents also leave files that hold only a header or titles."""
    with open(path, "rb") as lines:
        return any(b'"message"' in line for line in lines)


def _is_main_claude_file(path: str, folder: str) -> bool:
    return not os.path.basename(path).startswith("agent-") and has_messages(path)


def _is_main_codex_file(path: str, folder: str) -> bool:
    """Codex files are kept by date, so only the header tells whose they are."""
    try:
        header = json.loads(_first_line(path))["payload"]
        source = header.get("source")
        return os.path.samefile(header["cwd"], folder) and not (isinstance(source, dict) and "subagent" in source)
    except (ValueError, LookupError, TypeError, AttributeError):
        return False


def _is_main_gemini_file(path: str, folder: str) -> bool:
    """Both layouts open with a hash of the project's folder."""
    import hashlib  # late, because the status line loads this module and must start quickly

    with open(path, "rb") as lines:
        header = lines.read(_GEMINI_HEADER_BYTES)
        if hashlib.sha256(os.fsencode(folder)).hexdigest().encode() not in header:
            return False
        lines.seek(0)
        # Each start leaves a file, even if nothing is asked.
        is_sub_agent = re.search(rb'"kind":\s*"subagent"', header)
        return not is_sub_agent and any(
            _GEMINI_TURN.search(line) and b"<session_context>" not in line for line in lines
        )


def _opencode_sessions(path: str, folder: str) -> list[tuple[int, str]]:
    """One database holds the sessions of all folders."""
    import sqlite3

    try:
        with databases.read_only(path) as database:
            rows = database.execute(_OPENCODE_SESSIONS, [folder, folder.replace(os.sep, "/")])
            return [(int(row["time_updated"]) * 1_000_000, f"{path}#{row['id']}") for row in rows]
    except (sqlite3.Error, ValueError, TypeError):
        return []


def _first_line(path: str) -> bytes:
    with open(path, "rb") as file:
        if not path.endswith(".zst"):
            return file.readline()
        import zstandard

        try:
            return io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(file)).readline()
        except zstandard.ZstdError:
            return b""


_AGENTS = (
    _Agent("pi", "PI_CODING_AGENT_DIR", "~/.pi/agent", _pi_patterns, lambda path, folder: has_messages(path)),
    _Agent("Claude Code", "CLAUDE_CONFIG_DIR", "~/.claude", _claude_patterns, _is_main_claude_file),
    _Agent("Codex", "CODEX_HOME", "~/.codex", _codex_patterns, _is_main_codex_file),
    _Agent("Gemini CLI", "GEMINI_CLI_HOME", "~", _gemini_patterns, _is_main_gemini_file, ".gemini"),
    _Agent("opencode", "XDG_DATA_HOME", "~/.local/share", _opencode_patterns, lambda path, folder: True, "opencode"),
)


def places_searched() -> list[str]:
    return [f"{agent.name} ({agent.home()})" for agent in _AGENTS]


def newest_transcript(folder: str) -> Transcript | None:
    """Newest first, so that few files are opened. Sub-agents' files are passed over."""
    for _, path, agent in sorted(_candidates(folder), key=lambda candidate: candidate[:2], reverse=True):
        try:
            if agent.is_main_conversation(path, folder):
                return Transcript(agent.name, path)
        except OSError:
            continue
    return None


def _candidates(folder: str) -> Iterator[tuple[int, str, _Agent]]:
    for agent in _AGENTS:
        for pattern in agent.patterns(folder):
            for path in glob.iglob(os.path.join(glob.escape(agent.home()), pattern), recursive=True):
                try:
                    if agent.patterns is _opencode_patterns:
                        yield from ((*session, agent) for session in _opencode_sessions(path, folder))
                    else:
                        yield os.stat(path).st_mtime_ns, path, agent
                except OSError:
                    continue
