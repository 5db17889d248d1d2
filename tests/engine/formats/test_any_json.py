"""Whatever shape a record has, the engine reads it or refuses it. It never crashes."""

from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

from ullage_protocol.errors import UllageError
from ullage_protocol.prompt import PromptOptions
from ullage_server.adapters.catalogue import catalogue_rates
from ullage_server.engine.billing.advice import advise
from ullage_server.engine.billing.calls import past_calls
from ullage_server.engine.billing.cost import build_cost
from ullage_server.engine.billing.misses import find_misses
from ullage_server.engine.compaction.attempt import FitInput
from ullage_server.engine.compaction.fit import Goal, fit
from ullage_server.engine.counting.count_cache import CountCache
from ullage_server.engine.editing.sizer import Sizer
from ullage_server.engine.formats import FORMATS
from ullage_server.engine.formats.requests import read_request, request_of
from ullage_server.engine.report import build_report
from ullage_server.engine.transcripts import read_document

KEYS = """
    type role content text id name input arguments call_id tool_use_id toolCallId tool_calls function output source data
    usage input_tokens output_tokens model tools parameters properties $ref items enum summary sections toolsAdded uuid
    parentUuid parentId message payload info last_token_usage targetId replacement firstKeptEntryId subtype path command
    compactMetadata preservedSegment stopReason timestamp encrypted_content tool_choice image_url thinking
""".split()
WORDS = """
    user assistant system tool toolResult text image document thinking tool_use tool_result toolCall function_call
    function_call_output reasoning message compaction context_edit compact_boundary token_count response_item event_msg
    compacted object array a b claude-opus-4 gpt-5 \ud800
""".split()
leaves = st.none() | st.booleans() | st.integers(-5, 10**6) | st.just(1e300) | st.sampled_from(["", *WORDS])
values = st.recursive(
    leaves,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=5),
    max_leaves=8,
)
extras = st.dictionaries(st.sampled_from(KEYS), values, max_size=3)


def shaped(**fields):
    return st.builds(lambda core, extra: core | extra, st.fixed_dictionaries(fields), extras)


words = st.sampled_from(WORDS)
usage = st.fixed_dictionaries({"input_tokens": st.integers(0, 500), "output_tokens": st.integers(0, 500)})
messages = shaped(
    role=st.sampled_from(WORDS[:5]), content=st.lists(shaped(type=words, text=words), max_size=3), usage=usage
)
records = shaped(type=words, id=words, uuid=words, message=messages, payload=messages)
OPENERS = [{"type": "session", "cwd": "/"}, {"parentUuid": None}, {"type": "session_meta", "payload": {}}]


def check(conversation, counter):
    reading = CountCache(conversation).read({"counter": counter}, lambda model: 1000)
    calls = past_calls(reading)
    misses = list(find_misses(calls, FORMATS[conversation.format_name]))
    cost = build_cost(reading, misses, conversation.sub_agent_calls, None, catalogue_rates)
    report = build_report(reading, PromptOptions(), [], None, cost, advise(reading, calls, misses, catalogue_rates, {}))
    assert sum(dict(report.categories).values()) == report.used_tokens
    assert min(dict(report.categories).values()) >= 0
    for budget in (10_000, reading.used // 2):
        attempt = fit(FitInput(conversation, Sizer(reading.running_count, conversation)), Goal(budget))
        assert not attempt.draft.edits or attempt.draft.excess_over(budget) <= 0


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(messages | shaped(type=words), max_size=4),
    extras,
    st.sampled_from(list(FORMATS)),
    st.sampled_from(["auto", "ratio"]),
)
def test_requests(listed, fields, format_name, counter):
    request = fields | {FORMATS[format_name].messages_key: listed}
    with suppress(UllageError):
        conversation = read_request(request, format_name, None)
        assert request_of(conversation) == request
        check(conversation, counter)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.sampled_from(OPENERS), st.lists(records, max_size=5))
def test_transcripts(opener, rest):
    with suppress(UllageError):
        check(read_document([opener, *rest], None), "auto")
