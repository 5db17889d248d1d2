"""From findings to a verdict, and to redacted text."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ullage_protocol.guards import Finding, GuardResult, Verdict


class Span(NamedTuple):
    rule: str
    start: int  # in code points
    end: int


Scan = Callable[[str], Iterable[Span]]


def judge(text: str, findings: Sequence[Finding], *, redact: bool) -> GuardResult:
    """Every guard has run, so a warning can never hide a tripwire."""
    verdicts = {finding.verdict for finding in findings}
    verdict: Verdict = "tripwire" if "tripwire" in verdicts else "warn" if verdicts else "pass"
    rules: dict[str, dict[str, None]] = {}
    for finding in sorted(findings, key=lambda finding: finding.verdict != verdict):
        rules.setdefault(finding.guard, {})[finding.rule] = None
    ordered = sorted(findings, key=lambda finding: (finding.start, -finding.end))
    return GuardResult(
        verdict=verdict,
        reason="; ".join(f"{guard}: {', '.join(names)}" for guard, names in rules.items()) or None,
        findings=ordered,
        redacted_text=_redacted(text, ordered) if redact else None,
    )


def _redacted(text: str, ordered: Sequence[Finding]) -> str:
    pieces, position = [], 0
    for finding in ordered:
        if finding.start >= position:
            pieces += [text[position : finding.start], f"[REDACTED:{finding.guard}]"]
        position = max(position, finding.end)
    return "".join([*pieces, text[position:]])
