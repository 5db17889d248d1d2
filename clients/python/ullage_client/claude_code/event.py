"""The JSON object that Claude Code writes to a command's stdin."""

import json
import os
from typing import Any

from ullage_client.claude_code import compacting
from ullage_client.connection import Json
from ullage_client.discovery import has_messages
from ullage_client.status import UsageError

_PROMPT_KEYS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class Event:
    """Fields come and go between versions of Claude Code, so any may be absent."""

    def __init__(self, data: bytes) -> None:
        try:
            self._fields = json.loads(data)
        except (ValueError, RecursionError):
            self._fields = None
        if not isinstance(self._fields, dict):
            raise UsageError("stdin is not the JSON object that Claude Code sends.")

    def get(self, *keys: str) -> Any:
        value = self._fields
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value

    @property
    def is_from_codex(self) -> bool:
        """Codex has the same events, but numbers turns where Claude Code numbers prompts."""
        return self.get("turn_id") is not None and self.get("prompt_id") is None

    def transcript(self) -> str | None:
        """None until Claude Code has written a message, which is after the first prompt's hook."""
        path = self.get("transcript_path")
        if not isinstance(path, str) or not os.path.isfile(path := os.path.expanduser(path)):
            return None
        return path if has_messages(path) else None

    def window(self) -> Json:
        """As settings. The transcript does not tell a 1M window from a 200k one."""
        is_large = str(self.get("model")).lower().endswith("[1m]")
        size = self.get("context_window", "context_window_size") or (1_000_000 if is_large else None)
        if not size:
            return {}
        limit = self._compaction_limit(size) if isinstance(size, int) else None
        return {"contextWindow": size} | ({"reserveTokens": size - limit} if limit else {})

    def _compaction_limit(self, size: int) -> int | None:
        project = self.get("workspace", "project_dir") or os.environ.get("CLAUDE_PROJECT_DIR") or self.get("cwd")
        settings = compacting.HostSettings(project if isinstance(project, str) else "")
        figures = (self.get("context_window", "current_usage", key) for key in _PROMPT_KEYS)
        prompt = sum(tokens for tokens in figures if isinstance(tokens, int))
        window = settings.window() or compacting.window_behind(
            self.get("context_window", "used_percentage"), prompt, size
        )
        return settings.limit_in(min(window, size)) if window else None
