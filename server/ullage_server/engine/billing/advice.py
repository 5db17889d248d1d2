"""The few things that cost a conversation the most, and what to do about each."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from ullage_protocol.bill import Advice, AdviceKind, MissCause
from ullage_server.engine.billing.calls import PastCall, Pricing, never_cached
from ullage_server.engine.billing.carrying import Carrying
from ullage_server.engine.billing.misses import Miss
from ullage_server.engine.billing.prices import PriceList, rounded
from ullage_server.engine.counting.capacity import Reading
from ullage_server.engine.formats import format_of
from ullage_server.engine.messages.calls import ToolRoles, activity
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.view import Part

_MOST_FINDINGS = 5
# A finding below either of these is not worth a change of habit.
_LEAST_SHARE_OF_THE_BILL = 0.01
_LEAST_DOLLARS, _LEAST_PLAIN_TOKENS = 0.01, 3000
_LARGE_RESULT_TOKENS = 2000
_MANY_CALLS = 10
_LONG_HISTORY_TOKENS = 100_000
_SMALLEST_CACHED_PROMPT = 1024
_NAME_CHARACTERS = 80
# A compaction's miss is the price of a smaller prompt, so it is not here.
_ABOUT_MISSES: dict[MissCause, tuple[str, str]] = {
    "pause": ("after a pause", "Compact before a long break, or start a new conversation after it."),
    "modelSwitch": ("after a change of model", "Keep to one model, or change it just after a compaction."),
    "promptChange": (
        "after a likely change to the system prompt or tools",
        "Keep the system prompt and the tools the same from call to call.",
    ),
    "historyEdit": ("after a likely change to earlier messages", "Edit the history rarely, and in large steps."),
    "unknown": (
        "for no reason that the source shows",
        "Check that the provider, or a gateway before it, keeps a cache between calls.",
    ),
}


class _Finding(NamedTuple):
    kind: AdviceKind
    cost: float
    tokens: int
    finding: str
    action: str


class _Result(NamedTuple):
    """A tool's result, and the calls that sent it to the model."""

    tool_call: Part
    file: str | None  # if it is a read
    command: str
    tokens: int
    span: range


def advise(
    reading: Reading, calls: Sequence[PastCall], misses: Sequence[Miss], prices: PriceList, roles: ToolRoles
) -> list[Advice]:
    pricing = Pricing(calls, prices)
    carrying = Carrying(calls, pricing)
    first_results, repeats = _split_repeats(_results(reading, carrying, roles))
    findings = [
        *_repeated_reads(first_results, repeats, carrying, reading.conversation.cwd),
        *_large_results(first_results, carrying, reading.conversation.cwd),
        *_unused_tools(reading, calls, carrying),
        *_long_history(calls, carrying),
        *_cache_misses(misses, pricing),
        *_no_cache(calls, pricing),
    ]
    least = _LEAST_DOLLARS if pricing.is_in_dollars else _LEAST_PLAIN_TOKENS
    worthwhile = [each for each in findings if each.cost >= max(least, _LEAST_SHARE_OF_THE_BILL * carrying.input_bill)]
    return [
        Advice(
            kind=each.kind,
            finding=each.finding,
            action=each.action,
            dollars=rounded(each.cost) if pricing.is_in_dollars else None,
            tokens=each.tokens,
        )
        for each in sorted(worthwhile, key=lambda each: -each.cost)[:_MOST_FINDINGS]
    ]


def _results(reading: Reading, carrying: Carrying, roles: ToolRoles) -> Iterator[_Result]:
    tool_calls: dict[str, Part] = {}
    for entry, span in carrying.spans.items():
        for position, part in enumerate(entry.view.parts):
            if part.kind == "call":
                tool_calls[part.call_id] = part
            elif part.kind == "result" and (tool_call := tool_calls.get(part.call_id)):
                done = activity(tool_call, roles)
                # An edited copy is the same read again, not a new one.
                is_read = done.action == "read" and done.files and not part.is_error and entry.origin is None
                tokens = reading.running_count.part_counts.part_tokens(entry)[position]
                yield _Result(tool_call, done.files[0] if is_read else None, done.command, tokens, span)


def _split_repeats(results: Iterator[_Result]) -> tuple[list[_Result], list[_Result]]:
    """A repeat reads the same part of a file while an earlier copy is still in the prompt."""
    firsts: list[_Result] = []
    repeats: list[_Result] = []
    held_until: dict[str, int] = {}
    for result in results:
        is_repeat = result.file and result.span.start < held_until.get(result.tool_call.text, 0)
        (repeats if is_repeat else firsts).append(result)
        if result.file:
            held_until[result.tool_call.text] = result.span.stop
    return firsts, repeats


def _repeated_reads(
    firsts: Sequence[_Result], repeats: Sequence[_Result], carrying: Carrying, cwd: str | None
) -> Iterator[_Finding]:
    reads = Counter(result.file for result in (*firsts, *repeats))
    by_file: dict[str, list[_Result]] = defaultdict(list)
    for result in repeats:
        by_file[result.file or ""].append(result)
    for file, copies in by_file.items():
        yield _Finding(
            "repeatedRead",
            sum(carrying.cost(copy.tokens, copy.span) for copy in copies),
            sum(copy.tokens * len(copy.span) for copy in copies),
            f"{_name(file, cwd)} was read {reads[file]:,} times. This is the cost of the extra copies.",
            "Tell the agent to read only the lines that it needs from a file that it has seen.",
        )


def _large_results(results: Sequence[_Result], carrying: Carrying, cwd: str | None) -> Iterator[_Finding]:
    for result in results:
        if result.tokens >= _LARGE_RESULT_TOKENS and len(result.span) >= _MANY_CALLS:
            subject = result.file or result.command
            source = _name(result.tool_call.name, None) + (f" ({_name(subject, cwd)})" if subject else "")
            later = result.span[1:]  # the model had to see it once
            yield _Finding(
                "largeResult",
                carrying.cost(result.tokens, later),
                result.tokens * len(later),
                f"One result of {source}, {result.tokens:,} tokens, was carried for {len(result.span):,} calls.",
                "Have the agent search this file, and read only a range of lines."
                if result.file
                else "Have the agent filter such output, or send it to a file.",
            )


def _unused_tools(reading: Reading, calls: Sequence[PastCall], carrying: Carrying) -> Iterator[_Finding]:
    conversation, rules = reading.conversation, reading.running_count.token_rules
    # A short or partial history does not show that a tool is never needed.
    if len(calls) < _MANY_CALLS or conversation.starts_midway:
        return
    entries = [*carrying.spans, *(change for change in conversation.history if isinstance(change, Entry))]
    called = {part.name for entry in entries for part in entry.view.parts if not part.tools}
    offered = [(part.tools, span) for entry, span in carrying.spans.items() for part in entry.view.parts if part.tools]
    start = 0
    for frame, same in groupby(call.frame for call in calls):
        span = range(start, start + len(list(same)))
        offered.append((format_of(conversation).tool_specs(frame.fields), span))
        start = span.stop
    spans_of: dict[str, set[int]] = defaultdict(set)
    sizes: dict[str, int] = {}
    for tools, span in offered:
        # The use of a provider's own tool does not always show as a call.
        for tool in (tool for tool in tools if tool.name not in called and not tool.built_in):
            spans_of[tool.name].update(span)
            sizes[tool.name] = sizes.get(tool.name) or sum(rules.tool(tool))
    if sizes:
        names = [_name(name, None) for name in sorted(sizes, key=lambda name: -sizes[name])]
        listed = ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")
        yield _Finding(
            "unusedTools",
            sum(sizes[name] * carrying.old_token_prices[number] for name in sizes for number in spans_of[name]),
            sum(sizes[name] * len(spans_of[name]) for name in sizes),
            f"Tools that were never called take {sum(sizes.values()):,} tokens of the prompt: {listed}.",
            "Remove these tools, or turn off the MCP server that adds them.",
        )


def _long_history(calls: Sequence[PastCall], carrying: Carrying) -> Iterator[_Finding]:
    excess = [max(0, call.tokens - _LONG_HISTORY_TOKENS) for call in calls]
    if (count := len(list(filter(None, excess)))) >= _MANY_CALLS:
        yield _Finding(
            "longHistory",
            sum(tokens * price for tokens, price in zip(excess, carrying.old_token_prices, strict=True)),
            sum(excess),
            f"{count:,} calls sent more than {_LONG_HISTORY_TOKENS:,} tokens. This is the cost of the excess.",
            f"Compact sooner. `ullage replay --budget {_LONG_HISTORY_TOKENS // 1000}k` shows what that would save.",
        )


def _cache_misses(misses: Sequence[Miss], pricing: Pricing) -> Iterator[_Finding]:
    for cause, (when, action) in _ABOUT_MISSES.items():
        if own := [miss for miss in misses if miss.cause == cause]:
            yield _Finding(
                "cacheMisses",
                sum(miss.extra(pricing.rates(miss.call, miss.call.tokens)) for miss in own),
                sum(miss.tokens for miss in own),
                f"The prompt cache was lost {'once' if len(own) == 1 else f'{len(own):,} times'} {when}.",
                action,
            )


def _no_cache(calls: Sequence[PastCall], pricing: Pricing) -> Iterator[_Finding]:
    # Only a price shows that the model has a cache at all.
    if not pricing.is_in_dollars or not never_cached(calls):
        return
    saving, resent = 0.0, 0
    for before, call in pairwise(calls):
        rates, sent_before = pricing.rates(call, call.tokens), min(before.tokens, call.tokens)
        is_warm = call.context is before.context and call.model == before.model and not call.outwaited(before)
        read = sent_before if is_warm and sent_before >= _SMALLEST_CACHED_PROMPT else 0
        saving += read * (rates.plain - rates.read) - (call.tokens - read) * (rates.write - rates.plain)
        resent += read
    finding = f"None of {len(calls):,} calls used the prompt cache."
    yield _Finding(
        "noCache", saving, resent, finding, "Turn on prompt caching, and keep the start of the prompt the same."
    )


def _name(text: str, cwd: str | None) -> str:
    """A path, a command or a tool's name, on one short line."""
    folder = (cwd or "").rstrip("/\\")
    if folder:
        text = text.removeprefix(f"cd {folder} && ").removeprefix(f"{folder}/").removeprefix(f"{folder}\\")
    words = " ".join(text[: 10 * _NAME_CHARACTERS].split())
    return words if len(words) <= _NAME_CHARACTERS else words[: _NAME_CHARACTERS - 1] + "…"
