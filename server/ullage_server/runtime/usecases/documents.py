"""What an editor shows for a file. Offsets are in code points. Everything here blocks."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from ullage_protocol.errors import CannotFit, InvalidParams, TooLarge, Unreadable
from ullage_protocol.guards import Finding
from ullage_server.engine.compaction.attempt import Attempt
from ullage_server.engine.compaction.fit import Goal, fit
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.counting.count_cache import CountCache
from ullage_server.engine.documents import outline
from ullage_server.engine.documents.message_places import MessagePlaces
from ullage_server.engine.formats import format_of, resembles_a_request
from ullage_server.runtime.core.workspace import Workspace
from ullage_server.runtime.usecases.context import count_text
from ullage_server.runtime.usecases.fitting import input_for
from ullage_server.runtime.usecases.guards import Checker

_CONVERSATION_ENDINGS = (".json", ".jsonl", ".ndjson")
_MOST_OF_ONE_RULE = 100
_ADVICE = {
    "secrets": "This looks like a credential. Remove it, and replace it if it has been sent",
    "personalData": "This looks like personal data",
    "hiddenText": "A model reads these characters, but a person does not see them",
    "promptInjection": "This tool result may be trying to instruct the model",
}
_PART_NAMES = {"call": "call to {}", "result": "tool result", "tools": "tool definitions", "opaque": "other"}


class Action(NamedTuple):
    name: Literal["repair", "fit", "redact"]
    guard: str | None = None  # to redact all that it found
    start: int | None = None  # or the one finding that starts here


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
                message = f"{_ADVICE.get(finding.guard, 'One of your guards matches this')} ({finding.rule})."
                if self._is_signed(finding):
                    message += " It is in signed thinking, which a provider refuses once it is edited."
                found.append(Remark(finding.start, finding.end, finding.verdict == "tripwire", code, message))
        return found

    def _is_signed(self, finding: Finding) -> bool:
        return False

    @cached_property
    def _redactable(self) -> list[Finding]:
        return [finding for finding in self.findings if not self._is_signed(finding)]

    def hover(self, offset: int) -> str | None:
        return None

    def actions(self, start: int, end: int, stem: str) -> dict[Action, str]:
        """With their titles, for a selection. `stem` is the file's name without its ending."""
        here = next((each for each in self._redactable if each.start <= end and start <= each.end), None)
        counts = Counter(finding.guard for finding in self._redactable)
        offered = {Action("redact", start=here.start): "Redact this finding"} if here and counts[here.guard] > 1 else {}
        for guard, count in counts.items():
            which = "the finding" if count == 1 else f"all {count:,} findings"
            offered[Action("redact", guard)] = f"Redact {which} of {guard}"
        return offered

    def rewrite(self, action: Action) -> Rewrite | None:
        chosen = [each for each in self._redactable if each.guard == action.guard or each.start == action.start]
        return Rewrite(self.checker.redacted(self.text, chosen)) if chosen else None


@dataclass(kw_only=True)
class ConversationAnalysis(Analysis):
    reading: Reading
    places: MessagePlaces

    @cached_property
    def _repaired(self) -> Attempt:
        return Attempt(input_for(self.reading, None, [], {}))

    def remarks(self) -> list[Remark]:
        found = super().remarks()
        for problem in self._repaired.problems:
            # An agent repairs its own transcript as it sends it.
            is_error = problem.severity == "error" and self.reading.conversation.kind == "request"
            start = self.places.start_of(problem.path, problem.line)
            found.append(Remark(start, None, is_error, problem.rule, f"{problem.message} {problem.fix}"))
        starts = [0, *(end.end() for end in re.finditer("\n", self.text))]
        for damage in self.reading.conversation.problems:
            found.append(Remark(starts[(damage.line or 1) - 1], None, False, "damaged-line", damage.message))
        return found

    def _is_signed(self, finding: Finding) -> bool:
        return self.places.is_signed(finding.start)

    def _share(self, tokens: int) -> str:
        return f"{tokens / max(1, self.reading.used):.1%} of the context"

    def _hover_on_frame(self, offset: int) -> str | None:
        running_count, message_format = self.reading.running_count, format_of(self.reading.conversation)
        kind = {message_format.system_key: "text", message_format.tools_key: "tools"}.get(
            str(self.places.field_at(offset))
        )
        sized = (
            pair
            for entry in running_count.frame
            for pair in zip(entry.view.parts, running_count.part_tokens(entry), strict=False)
        )
        tokens = sum(size for part, size in sized if part.kind == kind)
        name = _PART_NAMES.get(kind or "", "system prompt")
        return f"{name}: {tokens:,} tokens (estimated), {self._share(tokens)}" if tokens else None

    def hover(self, offset: int) -> str | None:
        entry, running_count = self.places.entry_at(offset), self.reading.running_count
        if entry is None:
            return self._hover_on_frame(offset)
        tokens, is_measured = (
            running_count.tokens(entry),
            running_count.part_counts.is_settled(entry) and running_count.token_rules.adapts,
        )
        share = self._share(tokens)
        lines = [
            f"{entry.view.role} message: {tokens:,} tokens ({'measured' if is_measured else 'estimated'}), {share}"
        ]
        for part, size in (
            zip(entry.view.parts, running_count.part_tokens(entry), strict=False) if len(entry.view.parts) > 1 else ()
        ):
            lines.append(f"  {_PART_NAMES.get(part.kind, part.kind).format(part.name[:60])}: {size:,}")
        return "\n".join(lines)

    def actions(self, start: int, end: int, stem: str) -> dict[Action, str]:
        offered, limit, sizer = super().actions(start, end, stem), self.reading.limit(), self._repaired.fit_input.sizer

        def where(name: str) -> str:
            return "" if self.places.is_editable else f", as {stem}.{name}.json"

        if self._repaired.draft.edits:
            offered[Action("repair")] = f"Repair the request{where('repair')}"
        if limit is not None and sizer.padded_tokens > limit:
            offered[Action("fit")] = f"Fit the request into {limit:,} tokens{where('fit')}"
        return offered

    def rewrite(self, action: Action) -> Rewrite | None:
        if action.name == "redact":
            return super().rewrite(action)
        try:
            attempt = (
                self._repaired
                if action.name == "repair"
                else fit(self._repaired.fit_input, Goal(self.reading.limit() or 0))
            )
        except (CannotFit, InvalidParams):
            return None
        request, is_new_file = attempt.draft.request(), not self.places.is_editable
        if is_new_file and isinstance(request, dict) and self.reading.model:
            request = (
                attempt.draft.format.model_fields(self.reading.model) | request
            )  # or its running count would have no window
        return Rewrite(self.places.text_with(request), is_new_file)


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
        if not resembles_a_request(text):
            return None
        checker = Checker(workspace.preferences())
        return Analysis(
            text, checker, checker.findings(text, "input"), [(0, "Not counted: this is not a valid request")]
        )
    if not any(entry.view.parts for entry in conversation.entries):
        return None  # such as a list of accounts, each with a role
    checker, reading = Checker(workspace.preferences()), workspace.measure(CountCache(conversation))
    findings = checker.findings(text, "input", is_document=True)
    places = MessagePlaces(text, conversation)
    lenses = [(places.start, _gauge_line(reading))]
    return ConversationAnalysis(text, checker, findings, lenses, reading=reading, places=places)


def _gauge_line(reading: Reading) -> str:
    snapshot = reading.snapshot()
    used = f"{'about ' if snapshot.approximation_note else ''}{snapshot.used_tokens:,}"
    model = " ".join(snapshot.model_name[:60].split())
    if snapshot.context_window is None:
        return f"{used} tokens · {model}"
    share = f"{used} of {snapshot.context_window:,} tokens ({snapshot.usage_percent}%)"
    return f"{share} · headroom {snapshot.headroom_tokens:,} · {model}"
