"""Runs the user's guards over a text."""

from collections.abc import Iterator, Mapping, Sequence

from ullage_protocol.errors import NotFound
from ullage_protocol.guards import Direction, Finding, GuardParams, GuardResult, Verdict
from ullage_server.engine.guards.verdict import judge
from ullage_server.runtime.ports import Guard
from ullage_server.runtime.work import checkpoint
from ullage_server.runtime.workspace import Workspace


def _chosen(
    guards: Mapping[str, Guard], names: Sequence[str] | None, direction: Direction
) -> Iterator[tuple[Guard, Verdict]]:
    for name in dict.fromkeys(guards if names is None else names):
        if name not in guards:
            raise NotFound(f"No guard is named {name[:60]!r}. There are: {', '.join(guards)}.")
        action = guards[name].actions[direction]
        if action != "off":
            yield guards[name], action
        elif names is not None:
            yield guards[name], "warn"  # it was asked for by name


async def check(workspace: Workspace, params: GuardParams) -> GuardResult:
    def work() -> GuardResult:
        findings = []
        for guard, verdict in list(_chosen(workspace.preferences().guards, params.guards, params.direction)):
            checkpoint()
            spans = guard.scan(params.text) if params.text else ()
            findings += [
                Finding(guard=guard.name, rule=rule, start=start, end=end, verdict=verdict)
                for rule, start, end in spans
            ]
        return judge(params.text, findings, redact=params.redact)

    return await workspace.run(work)


def redact_secrets(workspace: Workspace, text: str) -> str:
    guard = workspace.preferences().guards["secrets"]
    spans = guard.scan(text) if guard.actions["input"] != "off" else ()
    findings = [
        Finding(guard=guard.name, rule=rule, start=start, end=end, verdict="warn") for rule, start, end in spans
    ]
    return judge(text, findings, redact=True).redacted_text or ""
