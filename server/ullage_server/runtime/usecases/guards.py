"""Runs the user's guards over a text, a document or a message."""

import json
import re
import time
from collections.abc import Sequence
from typing import Any, TypeVar

from ullage_protocol.base import JsonObject
from ullage_protocol.errors import NotFound, Tripwire
from ullage_protocol.guards import Direction, Finding, GuardMode, GuardParams, GuardResult, MessageFinding
from ullage_server.engine.formats.base import Format
from ullage_server.engine.formats.keys import Flow
from ullage_server.engine.guards.directions import flow_at, flow_into
from ullage_server.engine.guards.redaction import PLACEHOLDER, redact
from ullage_server.engine.guards.spans import JSON_ESCAPE, Span, Unescaped, outside_media, without_overlaps
from ullage_server.engine.guards.verdict import reason_for, verdict_of
from ullage_server.engine.json_places import JsonPlaces, Path, path_text
from ullage_server.engine.messages.loose_json import compact
from ullage_server.runtime.core.ports import Action, Guard, Preferences
from ullage_server.runtime.core.work import report_and_check_cancel
from ullage_server.runtime.core.workspace import Workspace

T = TypeVar("T")

_CRASHED, _TIMED_OUT = "guard-crashed", "guard-timed-out"
# Such as the token of an MCP server that the provider is to call.
_KEYS_FOR_THE_PROVIDER = ("authorization", "authorization_token", "authentication", "api_key", "apiKey", "headers")
_LISTED_IN_AN_ERROR = 100
_ENCODED = re.compile(r'"(data:[\w/+.-]+;base64,)?[\w+/=-]{200,}"')


class Checker:
    """The guards that one request is checked with."""

    def __init__(self, preferences: Preferences, names: Sequence[str] | None = None, *, insists: bool = False) -> None:
        """With `insists`, a guard that is named runs even where the config has it off, as a warning."""
        for name in names or ():
            if name not in preferences.guards:
                raise NotFound(f"No guard is named {name[:60]!r}. There are: {', '.join(preferences.guards)}.")
        self._guards = [
            preferences.guards[name] for name in dict.fromkeys(preferences.guards if names is None else names)
        ]
        self._insists = insists and names is not None
        self._key = preferences.redaction_key

    def _action(self, guard: Guard, direction: Direction) -> Action:
        action = guard.actions[direction]
        return "warn" if action == "off" and self._insists else action

    def findings(self, text: str, direction: Direction, *, is_document: bool = False) -> list[Finding]:
        """In a document, each finding takes its direction from the message that it is in."""
        places = JsonPlaces(text) if is_document or "\\" in text else None
        is_json = places is not None and places.is_json
        view = Unescaped(text, JSON_ESCAPE) if is_json else None
        found = []
        for guard in self._guards if text else ():
            directions = list(guard.actions) if is_document and is_json else [direction]
            if all(self._action(guard, each) == "off" for each in directions):
                continue
            try:
                spans = _scan(guard, view.text if view else text)
            except Exception as error:
                rule = _TIMED_OUT if isinstance(error, TimeoutError) else _CRASHED
                found.append(Finding(guard=guard.name, rule=rule, start=0, end=len(text), verdict="tripwire"))
                continue
            for rule, start, end in map(view.in_original, spans) if view else spans:
                here = _direction_at(places, start, end, direction) if places and is_document else direction
                if here and (action := self._action(guard, here)) != "off":
                    found.append(Finding(guard=guard.name, rule=rule, start=start, end=end, verdict=action))
        return sorted(found, key=lambda finding: (finding.start, -finding.end))

    def redacted(self, text: str, findings: Sequence[Finding]) -> str:
        return redact(text, findings, self._key()) if findings else text


def _scan(guard: Guard, text: str) -> list[Span]:
    guard.prepare()
    deadline = time.monotonic() + guard.timeout_seconds * (1 + len(text) / 1e6)
    spans = []
    for span in guard.scan(text):
        report_and_check_cancel()
        if time.monotonic() > deadline:
            raise TimeoutError
        value = text[span.start : span.end]
        if span.rule not in guard.ignored_rules and not guard.allows(value):
            spans.append(span)
    if spans and "[REDACTED:" in text:
        # Redacting twice equals redacting once.
        masked = PLACEHOLDER.sub(lambda found: "\0" * len(found[0]), text)
        spans = [
            span
            for span in spans
            if masked[span.start : span.end].strip("\0") or text[span.start : span.end].startswith("\0")
        ]
    return without_overlaps(outside_media(text, spans)) if spans else []


def _direction_at(places: JsonPlaces, start: int, end: int, otherwise: Direction) -> Direction | None:
    record = places.at(start)
    token = next(record.tokens_in(start, end), None) if record else None
    if record is None or token is None:
        return otherwise
    flow = flow_at(record.value, token.path)
    # A file that is no conversation may keep a secret under any key. Only long encodings are passed over.
    if flow is None:
        return None if _ENCODED.fullmatch(places.text, token.start, token.end) else otherwise
    return flow.direction


async def check(workspace: Workspace, params: GuardParams) -> GuardResult:
    def work() -> GuardResult:
        checker = Checker(workspace.preferences(), params.guards, insists=True)
        findings = checker.findings(params.text, params.direction, is_document=params.document)
        redacted = checker.redacted(params.text, findings) if params.redact else None
        return GuardResult(
            verdict=verdict_of(findings), reason=reason_for(findings), findings=findings, redacted_text=redacted
        )

    return await workspace.run(work)


def redact_secrets(workspace: Workspace, text: str) -> str:
    checker = Checker(workspace.preferences(), ["secrets"])
    return checker.redacted(text, checker.findings(text, "input"))


def append_mode(preferences: Preferences, guarding: JsonObject) -> GuardMode:
    """A session's own choice, or else the config's."""
    return guarding.get("guardAppends") or preferences.guard_appends


def screen(
    preferences: Preferences,
    guarding: JsonObject,
    given: T,
    name: str = "messages",
    direction: Direction = "input",
    first_index: int = 0,
    *,
    is_field: bool = False,
) -> tuple[T, list[MessageFinding]]:
    """`given` as it may be stored, and what was found. Raises Tripwire if it may not. `name` starts each path."""
    if (mode := append_mode(preferences, guarding)) == "off":
        return given, []
    checker, redacts = Checker(preferences, guarding.get("guards")), mode == "redact"
    found: list[MessageFinding] = []

    def screen_text(text: str, flow: Flow, path: Path) -> str:
        findings = checker.findings(text, flow.direction)
        trips = [each for each in findings if each.verdict == "tripwire"]
        can_redact = redacts and not any(each.rule in (_CRASHED, _TIMED_OUT) for each in trips)
        for finding in findings:
            fields: dict[str, Any] = dict(finding) | ({"verdict": "warn"} if flow.is_signed and can_redact else {})
            is_redacted = can_redact and fields["verdict"] == "tripwire"
            found.append(MessageFinding(**fields, path=path_text(path), direction=flow.direction, redacted=is_redacted))
        return checker.redacted(text, trips) if can_redact and not flow.is_signed else text

    def walk(value: Any, flow: Flow | None, path: Path) -> Any:
        if flow is None:
            return value
        if isinstance(value, str):
            return screen_text(value, flow, path)
        if flow.is_data:
            # As one text, because a key such as "password" says what its value is.
            text = compact(value)
            return value if (screened := screen_text(text, flow, path)) == text else json.loads(screened)
        if isinstance(value, dict) and is_field:
            spared = () if path[-1] == "properties" else _KEYS_FOR_THE_PROVIDER
            return {key: walk(item, None if key in spared else flow, (*path, key)) for key, item in value.items()}
        if isinstance(value, dict):
            return {key: walk(item, flow_into(value, key, flow), (*path, key)) for key, item in value.items()}
        if not isinstance(value, list):
            return value
        return [walk(item, flow, (*path, n)) for n, item in enumerate(value, first_index if value is given else 0)]

    screened = walk(given, Flow(direction), (name,))
    if stopped := [each for each in found if each.verdict == "tripwire" and not each.redacted]:
        raise Tripwire(
            f"Nothing was stored. A guard tripped at {stopped[0].path}: {reason_for(stopped)}. "
            "Remove it, allow it in the config, or set guardAppends to redact.",
            findings=[
                each.to_wire() for each in [*stopped, *(e for e in found if e.verdict == "warn")][:_LISTED_IN_AN_ERROR]
            ],
        )
    return screened, found


def screen_fields(
    preferences: Preferences, guarding: JsonObject, message_format: Format, fields: JsonObject
) -> tuple[JsonObject, list[MessageFinding]]:
    """The rest of a request's body, such as its tools. A key that is meant for the provider passes."""
    passed, found = dict(fields), list[MessageFinding]()
    for name, value in fields.items():
        # Where a lone message was given as a string, the fields hold a copy of it, which is never sent.
        if name not in (message_format.messages_key, "model", *_KEYS_FOR_THE_PROVIDER):
            passed[name], more = screen(preferences, guarding, value, name, is_field=True)
            found += more
    return passed, found
