"""A made-up Claude Code log, with the usage that a provider with a prompt cache would report."""

from datetime import UTC, datetime, timedelta

from tests.stand_ins.transcripts import claude_user
from tests.support import write_jsonl

SONNET = "claude-sonnet-4-5"
MILLION = 1_000_000


class BilledLog:
    """Each word is a token. `hidden` is the system prompt and tools, which only the usage shows."""

    def __init__(self, model=SONNET, hidden=5000):
        self.model, self.hidden, self.prompt, self.cached = model, hidden, hidden, 0
        self.records, self.time = [], datetime(2026, 1, 5, tzinfo=UTC)
        self._say("Mend the build.", 10)

    def _add(self, record):
        parent = self.records[-1]["uuid"] if self.records else None
        ids = {"uuid": f"u{len(self.records)}", "parentUuid": parent, "timestamp": self.time.isoformat()}
        self.records.append(record | ids)

    def _say(self, content, tokens, **more):
        self._add(claude_user("", None, content, cwd="/srv/app", **more))
        self.prompt += tokens

    def step(self, words=100, *, file=None, wait=10, read=None, for_an_hour=False, unlogged=0, replaces=None, shows=""):
        """One call, and its tool's result. `read` overrides how much the call finds in the cache."""
        self.time += timedelta(seconds=wait)
        call_id, read = f"toolu_{len(self.records)}", self.cached if read is None else read
        usage = {
            "input_tokens": 0,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": self.prompt - read,
            "cache_creation": {"ephemeral_1h_input_tokens": self.prompt - read if for_an_hour else 0},
            "output_tokens": 50,
        }
        name, arguments = ("Read", {"file_path": file}) if file else ("Bash", {"command": f"make {call_id}"})
        if replaces:
            name, arguments = "Edit", {"file_path": file, "old_string": replaces, "new_string": "pass"}
        block = {"type": "tool_use", "id": call_id, "name": name, "input": arguments}
        message = {"id": call_id, "role": "assistant", "model": self.model, "content": [block], "usage": usage}
        self._add({"type": "assistant", "message": message})
        self.cached = self.prompt
        result = {"type": "tool_result", "tool_use_id": call_id, "content": call_id + shows + " word" * words}
        self._say([result], 50 + words + unlogged)
        return self

    def steps(self, count, words=100, **options):
        for _ in range(count):
            self.step(words, **options)
        return self

    def compact(self, attached=0):
        self._add({"type": "system", "subtype": "compact_boundary"})
        self.records[-1] |= {"logicalParentUuid": self.records[-1]["parentUuid"], "parentUuid": None}
        self.prompt = self.cached = self.hidden
        self._say("Summary:" + " word" * 3000, 3000 + attached, isCompactSummary=True)
        return self

    def write(self, folder, name="log.jsonl"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        return write_jsonl(folder / name, self.records)
