"""The small parts of a session's state."""

import base64
import hashlib
import math
from dataclasses import dataclass, field

from pydantic import TypeAdapter

from ullage_protocol.base import JsonObject
from ullage_protocol.sessions import TokenUsage
from ullage_protocol.strategies import Strategy
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.usage import LikeCalls, Usage
from ullage_server.engine.session.archive import NeedsWholeHistory
from ullage_server.engine.session.events import Record, Updated

_RECENT_RECEIPTS = 500
_TIER_STEP = 4000  # tokens; nearly all long-context tiers start at a multiple of this


def merged(values: JsonObject, changes: JsonObject) -> JsonObject:
    """Null removes a key."""
    return {key: value for key, value in (values | changes).items() if value is not None or key not in changes}


@dataclass
class Version:
    """How far the journal has been applied."""

    sequence: int = 0
    revision: int = 0
    event_count: int = 0  # changes since the session was made
    created_at: str = ""
    updated_at: str = ""

    def advance(self, record: Record) -> None:
        if record.revision > self.revision:
            self.event_count += 1 if self.revision else 0
            self.updated_at = record.at
        self.sequence, self.revision, self.created_at = record.sequence, record.revision, self.created_at or record.at


@dataclass
class Options:
    """What clients have set with `session/create` and `session/update`."""

    settings: JsonObject = field(default_factory=dict)
    custom: JsonObject = field(default_factory=dict)
    prompt_options: JsonObject = field(default_factory=dict)
    provider_sections: list[JsonObject] = field(default_factory=list)
    guarding: JsonObject = field(default_factory=dict)
    policy: Strategy | None = None

    def update(self, event: Updated) -> None:
        self.settings = merged(self.settings, event.get("settings", {}))
        self.custom = merged(self.custom, event.get("custom", {}))
        self.prompt_options = event.get("promptOptions", self.prompt_options)
        self.provider_sections = event.get("providerSections", self.provider_sections)
        self.guarding = merged(self.guarding, event.get("guarding", {}))
        if "policy" in event:
            self.policy = TypeAdapter(Strategy | None).validate_python(event["policy"])


@dataclass
class Bill:
    """The sum of all calls made for a session. It says nothing about the window."""

    total: Usage = Usage(0, 0)  # noqa: RUF009 - it is frozen
    calls: dict[str, LikeCalls] = field(default_factory=dict)  # the conversation's own, without summaries and runs
    charged_runs: set[str] = field(default_factory=set)

    @property
    def tokens(self) -> TokenUsage:
        return TokenUsage(
            input_tokens=self.total.prompt,
            output_tokens=self.total.output,
            cache_read_tokens=self.total.cache_read,
            cache_creation_tokens=self.total.cache_write,
            reasoning_tokens=self.total.reasoning,
        )

    def add(self, usage: Usage) -> None:
        self.total = self.total.plus(usage)

    def add_call(self, usage: Usage, model: str | None) -> None:
        self.add(usage)
        key = f"{math.ceil(usage.prompt / _TIER_STEP)} {model}"
        like = self.calls.get(key) or LikeCalls(model)
        largest = max(like.largest_prompt, usage.prompt)
        self.calls[key] = LikeCalls(model, like.count + 1, largest, like.usage.plus(usage))


@dataclass
class TurnState:
    """How many replies the model has made, and what the latest one still waits for."""

    count: int = 0
    open_calls: set[str] = field(default_factory=set)
    provider_calls: set[str] = field(default_factory=set)  # those among them that the provider runs in its next reply
    awaits_usage: bool = False  # the last thing appended was a reply, without its usage
    early_usage: Usage | None = None  # of a reply that has been observed, but not yet appended

    def track_calls(self, entry: Entry) -> None:
        if entry.view.role == "user":
            self.open_calls.clear()  # the user has moved on, so no result will come
        if entry.view.role == "assistant":
            self.open_calls -= self.provider_calls  # it has run them, or never will
        for part in entry.view.parts if entry.view.sent else ():
            if part.kind == "call" and not part.is_open:
                self.open_calls.add(part.call_id)
            elif part.kind == "result":
                self.open_calls.discard(part.call_id)
            elif part.nature == "providerCall" and part.call_id:
                self.provider_calls = {part.call_id} | (self.provider_calls & self.open_calls)
                self.open_calls.add(part.call_id)
            elif part.nature == "providerResult":
                self.open_calls -= {part.call_id, *part.links}


@dataclass
class LearntLimits:
    """What the provider's refusals have shown."""

    windows: dict[str, int] = field(default_factory=dict)  # by model
    cap: int | None = None  # on the budget, until the next usage report corrects the count


@dataclass
class Receipts:
    """Each append's revision and hash, by its idempotency key."""

    recent: dict[str, tuple[int, str]] = field(default_factory=dict)
    older: str = ""  # only a short hash of each key, since a retry of an old append is rare

    def find(self, key: str) -> tuple[int, str] | None:
        if key not in self.recent and self.older and _short_hash(key) in self.older:
            raise NeedsWholeHistory
        return self.recent.get(key)

    def condensed(self) -> "Receipts":
        keys = list(self.recent)
        older = "".join(map(_short_hash, keys[:-_RECENT_RECEIPTS]))
        return Receipts({key: self.recent[key] for key in keys[-_RECENT_RECEIPTS:]}, self.older + older)


def _short_hash(key: str) -> str:
    return base64.b64encode(hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=6).digest()).decode()
