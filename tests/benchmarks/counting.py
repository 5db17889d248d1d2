"""How well a prompt's size is predicted before its usage is known: `python -m tests.benchmarks.counting`."""

import json
import zlib
from statistics import median, quantiles
from typing import NamedTuple

from tests.corpus import corpus_files
from ullage_server.adapters.transcripts.transcript_files import TranscriptFiles
from ullage_server.engine.counting.count_cache import CountCache
from ullage_server.engine.formats import format_of
from ullage_server.engine.formats.requests import read_request
from ullage_server.engine.messages.conversation import Answered, Entry


class Row(NamedTuple):
    name: str
    cases: int
    ullage: float
    ullage_p90: float
    chars_over_4: float


def row(name, pairs):
    ours, naive = zip(*pairs, strict=True)
    return Row(name, len(pairs), median(ours), quantiles(ours, n=10, method="inclusive")[-1], median(naive))


def running_count_of(counts):
    return counts.read({}, lambda model: None).running_count


def replay(path):
    """For each call, the errors as a share of the prompt's growth."""
    counts = TranscriptFiles().read(str(path), None)
    calls, last, since = iter(running_count_of(counts).calls), 0, []
    for change in counts.conversation.history:
        if isinstance(change, Entry) and change.view.sent:
            since.append(change)
        elif isinstance(change, Answered):
            call = next(calls)
            while since and since[-1].view.role == "assistant":
                since.pop()
            naive = last + sum(len(part.text) for entry in since for part in entry.view.parts) / 4
            if call.growth:
                yield abs((call.predicted - call.prompt) / call.growth), abs((naive - call.prompt) / call.growth)
            last, since = call.prompt + change.usage.output, []


def recorded(path):
    """For each text-only request, the errors as a share of the whole prompt."""
    for line in path.read_text(encoding="utf-8").split("\n"):
        if line and not (call := json.loads(line))["has_media"] and not call["has_reasoning"]:
            conversation, actual = read_request(call["request"], None, None), call["input_tokens"]
            characters = sum(len(part.text) for entry in conversation.entries for part in entry.view.parts)
            characters += len(format_of(conversation).system_text(conversation.frame)) + len(
                json.dumps(call["request"].get("tools", ""))
            )
            yield (
                abs(running_count_of(CountCache(conversation)).used - actual) / actual,
                abs(characters / 4 - actual) / actual,
            )


def held_out(path):
    """As `recorded`, for the half of the recordings that the constants were not tuned on."""
    for line in path.read_text(encoding="utf-8").split("\n"):
        is_plain = line and not (call := json.loads(line))["has_media"] and not call["has_hidden_input"]
        if is_plain and zlib.crc32(call["source"].partition("#")[0].encode()) % 2:
            counts, actual = CountCache(read_request(call["request"], None, call["model"])), call["input_tokens"]
            used = counts.read({"model": call["model"]}, lambda model: None).used
            yield abs(used - actual) / actual, abs(len(json.dumps(call["request"])) / 4 - actual) / actual


def measure(corpus):
    for agent in ("pi", "claude-code", "codex"):
        yield row(agent, [pair for path in corpus(f"{agent}/*.jsonl") for pair in replay(path)])
    for path in corpus("cassettes/*.jsonl"):
        yield row(path.stem, list(recorded(path)))
    for path in corpus("extended/cassettes/gemini.jsonl", "extended/cassettes/bedrock-converse.jsonl"):
        yield row(path.stem, list(held_out(path)))


if __name__ == "__main__":
    print("| Data | Cases | Median error | 90th percentile | Median of characters / 4 |\n|---|---|---|---|---|")
    for name, cases, *errors in measure(corpus_files):
        print(f"| {name} | {cases} | {' | '.join(f'{error:.1%}' for error in errors)} |")
