"""Finding the newest transcript that an agent wrote for a folder."""

import glob
import io
import json
import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

# Claude Code cuts a longer folder name here, and adds a hash.
_CLAUDE_NAME_LIMIT = 200


class Transcript(NamedTuple):
    agent: str
    path: str


class _Agent(NamedTuple):
    name: str
    home_variable: str
    default_home: str
    patterns: Callable[[str], list[str]]
    is_main_conversation: Callable[[str, str], bool]

    def home(self) -> str:
        return os.path.expanduser(os.environ.get(self.home_variable) or self.default_home)


def _pi_patterns(folder: str) -> list[str]:
    name = re.sub(r"[/\\:]", "-", re.sub(r"^[/\\]", "", folder))
    return [f"sessions/--{glob.escape(name)}--/*.jsonl"]


def _claude_patterns(folder: str) -> list[str]:
    # JavaScript replaces UTF-16 units, so an emoji becomes two dashes.
    name = re.sub(r"[^A-Za-z0-9]", lambda match: "--" if match[0] > "\uffff" else "-", folder)
    return [f"projects/{name if len(name) <= _CLAUDE_NAME_LIMIT else name[:_CLAUDE_NAME_LIMIT] + '*'}/*.jsonl"]


def _codex_patterns(folder: str) -> list[str]:
    return ["sessions/**/rollout-*.jsonl", "sessions/**/rollout-*.jsonl.zst"]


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
                    yield os.stat(path).st_mtime_ns, path, agent
                except OSError:
                    continue
