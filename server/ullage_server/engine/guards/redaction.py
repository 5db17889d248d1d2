"""Replaces findings with placeholders, and keeps JSON valid."""

import hmac
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from ullage_protocol.guards import Finding
from ullage_server.engine.guards.spans import ANY_ESCAPE, JSON_ESCAPE, Span, Unescaped, without_overlaps
from ullage_server.engine.json_places import JsonPlaces, Token

PLACEHOLDER = re.compile(r"\[REDACTED:[\w.-]{1,60}:[0-9a-f]{8}\]")


def redact(text: str, findings: Iterable[Finding], key: bytes) -> str:
    """A value's placeholder is keyed, so that a short one, such as a PIN, cannot be found by trying them all."""

    def placeholder(span: Span) -> str:
        value = Unescaped(text[span.start : span.end], ANY_ESCAPE).text.encode(errors="surrogatepass")
        name = re.sub(r"[^\w.-]", "_", span.rule, flags=re.ASCII)[:60]
        return f"[REDACTED:{name}:{hmac.digest(key, value, 'sha256').hex()[:8]}]"

    by_severity = sorted(findings, key=lambda finding: finding.verdict != "tripwire")
    spans = without_overlaps(Span(finding.guard, finding.start, finding.end) for finding in by_severity)
    return _replaced(text, [Span(placeholder(span), span.start, span.end) for span in spans])


def _replaced(text: str, edits: Sequence[Span]) -> str:
    """Here a span's `rule` is the text to put in its place."""
    return _spliced(text, _within_values(JsonPlaces(text), edits)) if edits else text


def _spliced(text: str, edits: Iterable[Span]) -> str:
    pieces, position = [], 0
    for new, start, end in edits:
        if start >= position:
            pieces += [text[position:start], new]
        position = max(position, end)
    return "".join([*pieces, text[position:]])


def _within_values(places: JsonPlaces, edits: Sequence[Span]) -> Iterator[Span]:
    """In JSON, only what is inside strings and numbers may change."""
    by_token: list[tuple[Token | None, Span]] = []
    for edit in edits:
        found = places.at(edit.start)
        if found is None or edit.end > found.end:
            by_token.append((None, edit))
            continue
        tokens = list(found.tokens_in(edit.start, edit.end))
        by_token += [(token, edit) for token in [each for each in tokens if not each.is_key] or tokens]
    for token, group in groupby(by_token, lambda each: each[0]):
        own = [edit for _, edit in group]
        if token is None:
            yield from own
        elif places.text[token.start] == '"':
            yield Span(
                _in_string(places.text[token.start + 1 : token.end - 1], own, token.start + 1),
                token.start + 1,
                token.end - 1,
            )
        else:
            yield Span(f'"{own[0].rule}"', token.start, token.end)


def _in_string(literal: str, edits: Sequence[Span], offset: int) -> str:
    inside = [Span(new, max(0, start - offset), min(len(literal), end - offset)) for new, start, end in edits]
    view = Unescaped(literal, JSON_ESCAPE)
    decoded = [view.in_view(edit) for edit in inside]
    if view.text.lstrip()[:1] in ("{", "[") and JsonPlaces(view.text).whole:
        return json.dumps(_replaced(view.text, decoded), ensure_ascii=literal.isascii())[1:-1]
    # There and back, so that no escape is cut in two.
    return _spliced(literal, map(view.in_original, decoded))
