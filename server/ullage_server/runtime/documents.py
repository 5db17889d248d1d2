"""What an editor shows for a file. Offsets are in code points. Everything here blocks."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from ullage_protocol.errors import CannotFit, InvalidParams, TooLarge, Unreadable
from ullage_protocol.guards import Finding
from ullage_server.engine import outline
from ullage_server.engine.capacity import Reading
from ullage_server.engine.compaction.fit import Goal, fit
from ullage_server.engine.compaction.job import Plan
from ullage_server.engine.counting.meter import Meter
from ullage_server.engine.message_places import MessagePlaces
from ullage_server.runtime.context import count_text
from ullage_server.runtime.fitting import job_for
from ullage_server.runtime.guards import Checker
from ullage_server.runtime.workspace import Workspace

_CONVERSATION_ENDINGS = (".json", ".jsonl", ".ndjson")
_MESSAGE = re.compile(r'"role"\s*:\s*"(user|assistant)"\s*,\s*"content"')
_MOST_OF_ONE_RULE = 100
_ADVICE = {
    "secrets": "This looks like a credential. Remove it, and replace it if it has been sent",
    "personalData": "This looks like personal data",
    "hiddenText": "A model reads these characters, but a person does not see them",
    "promptInjection": "This tool result may be trying to instruct the model",
}
_PART_NAMES = {"call": "call to {}", "result": "tool result", "tools": "tool definitions", "opaque": "other"}

ActionName = Literal["repair", "fit", "redact"]


class Remark(NamedTuple):
    start: int
    end: int | None  # None: to the end of the line
    is_error: bool
    code: str
    message: str


class Rewrite(NamedTuple):
    text: str
    is_new_file: bool = False


@dataclass
class Analysis:
    """Of a prompt file, unless a subclass says otherwise."""

    text: str
    checker: Checker
    findings: list[Finding]
    lenses: list[tuple[int, str]] = field(default_factory=list)

    def remarks(self) -> list[Remark]:
        found, counts = [], dict[str, int]()
        for finding in self.findings:
            code = f"{finding.guard}/{finding.rule}"
            counts[code] = counts.get(code, 0) + 1
            if counts[code] <= _MOST_OF_ONE_RULE:
                found.append(
                    Remark(
                        finding.start,
                        finding.end,
                        finding.verdict == "tripwire",
                        code,
                        f"{_ADVICE.get(finding.guard, 'One of your guards matches this')} ({finding.rule}).",
                    )
                )
        return found

    def hover(self, offset: int) -> str | None:
        return None

    def actions(self) -> dict[ActionName, str]:
        return {"redact": f"Redact {len(self.findings):,} finding(s)"} if self.findings else {}

    def rewrite(self, action: ActionName) -> Rewrite | None:
        return Rewrite(self.checker.redacted(self.text, self.findings)) if action == "redact" else None


@dataclass(kw_only=True)
class ConversationAnalysis(Analysis):
    reading: Reading
    places: MessagePlaces

    @cached_property
    def _repaired(self) -> Plan:
        return Plan(job_for(self.reading, None, []))

    def remarks(self) -> list[Remark]:
        found = super().remarks()
        for problem in self._repaired.problems:
            # An agent repairs its own transcript as it sends it.
            is_error = problem.severity == "error" and self.reading.conversation.kind == "request"
            start = self.places.start_of(problem.path, problem.line)
            found.append(Remark(start, None, is_error, problem.rule, f"{problem.message} {problem.fix}"))
        starts = (
            [0, *(n + 1 for n, character in enumerate(self.text) if character == "\n")]
            if self.reading.conversation.problems
            else []
        )
        for damage in self.reading.conversation.problems:
            found.append(Remark(starts[(damage.line or 1) - 1], None, False, "damaged-line", damage.message))
        return found

    def hover(self, offset: int) -> str | None:
        entry, gauge = self.places.entry_at(offset), self.reading.gauge
        if entry is None:
            return None
        tokens, is_measured = gauge.tokens(entry), gauge.ledger.is_settled(entry) and gauge.tariff.adapts
        share = f"{tokens / max(1, self.reading.used):.1%} of the context"
        lines = [
            f"{entry.view.role} message: {tokens:,} tokens ({'measured' if is_measured else 'estimated'}), {share}"
        ]
        for part, size in (
            zip(entry.view.parts, gauge.part_tokens(entry), strict=False) if len(entry.view.parts) > 1 else ()
        ):
            lines.append(f"  {_PART_NAMES.get(part.kind, part.kind).format(part.name[:60])}: {size:,}")
        return "\n".join(lines)

    def actions(self) -> dict[ActionName, str]:
        offered, limit, scale = super().actions(), self.reading.limit(), self._repaired.job.scale
        where = "" if self.places.is_editable else ", in a new file"
        if self._repaired.draft.edits:
            offered["repair"] = f"Repair the request{where}"
        if limit is not None and scale.tokens_now + scale.margin_now > limit:
            offered["fit"] = f"Fit the request into {limit:,} tokens{where}"
        return offered

    def rewrite(self, action: ActionName) -> Rewrite | None:
        if action == "redact":
            # Editing signed thinking would make the provider refuse a request.
            kept = [
                each for each in self.findings if not (self.places.is_editable and self.places.is_signed(each.start))
            ]
            return Rewrite(self.checker.redacted(self.text, kept))
        try:
            plan = self._repaired if action == "repair" else fit(self._repaired.job, Goal(self.reading.limit() or 0))
        except CannotFit:
            return None
        return Rewrite(self.places.text_with(plan.draft.request()), is_new_file=not self.places.is_editable)


def is_of_interest(path: str) -> bool:
    return outline.is_prompt_file(path) or path.lower().endswith(_CONVERSATION_ENDINGS)


def analyse(workspace: Workspace, path: str, text: str) -> Analysis | None:
    """None for a file that is neither a prompt nor a conversation."""
    if outline.is_prompt_file(path):
        checker = Checker(workspace.preferences(), ["secrets", "hiddenText"])
        sections = [
            (start, f"{count_text(workspace, text[start:end], {}):,} tokens in this section")
            for start, end in outline.headings(text)
        ]
        lenses = [(0, f"{count_text(workspace, text, {}):,} tokens in this file"), *sections]
        return Analysis(text, checker, checker.findings(text, "input"), lenses)
    try:
        conversation = workspace.transcripts.read_text(text)
    except (Unreadable, InvalidParams, TooLarge):
        # A request that is being typed is often not JSON for a moment. Its secrets are still there.
        if not _MESSAGE.search(text):
            return None
        checker = Checker(workspace.preferences())
        return Analysis(
            text, checker, checker.findings(text, "input"), [(0, "Not counted: this is not a valid request")]
        )
    if not any(entry.view.parts for entry in conversation.entries):
        return None  # such as a list of accounts, each with a role
    checker, reading = Checker(workspace.preferences()), workspace.measure(Meter(conversation))
    findings = checker.findings(text, "input", is_document=True)
    return ConversationAnalysis(
        text, checker, findings, [(0, _gauge_line(reading))], reading=reading, places=MessagePlaces(text, conversation)
    )


def _gauge_line(reading: Reading) -> str:
    snapshot = reading.snapshot()
    used = f"{'about ' if snapshot.approximation_note else ''}{snapshot.used_tokens:,}"
    model = " ".join(snapshot.model_name[:60].split())
    if snapshot.context_window is None:
        return f"{used} tokens · {model}"
    share = f"{used} of {snapshot.context_window:,} tokens ({snapshot.usage_percent}%)"
    return f"{share} · headroom {snapshot.headroom_tokens:,} · {model}"
