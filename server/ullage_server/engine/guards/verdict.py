"""From findings to a verdict."""

from collections.abc import Sequence

from ullage_protocol.guards import Finding, Verdict


def verdict_of(findings: Sequence[Finding]) -> Verdict:
    """Every guard has run, so a warning can never hide a tripwire."""
    verdicts = {finding.verdict for finding in findings}
    return "tripwire" if "tripwire" in verdicts else "warn" if verdicts else "pass"


def reason_for(findings: Sequence[Finding]) -> str | None:
    rules: dict[str, dict[str, None]] = {}
    for finding in sorted(findings, key=lambda finding: finding.verdict != "tripwire"):
        rules.setdefault(finding.guard, {})[finding.rule] = None
    return "; ".join(f"{guard}: {', '.join(names)}" for guard, names in rules.items()) or None
