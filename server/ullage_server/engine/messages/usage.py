"""A provider's usage report, whichever API it came from."""

from dataclasses import dataclass
from typing import Any

from ullage_server.engine.messages.loose_json import as_count, as_object, as_objects


@dataclass(frozen=True, slots=True)
class Usage:
    prompt: int  # the whole prompt, cached parts included
    output: int  # reasoning included
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None


def read_usage(reported: Any) -> Usage | None:
    """None if `reported` has no prompt size under any known name."""
    usage = as_object(reported)
    # With server-side iterations the top level is a sum, and the window holds only the last one.
    messages = [step for step in as_objects(usage.get("iterations")) if step.get("type") == "message"]
    usage = messages[-1] if messages else usage

    def first(*paths: str) -> int | None:
        for path in paths:
            outer, _, inner = path.partition(".")
            found = as_count(as_object(usage.get(outer)).get(inner) if inner else usage.get(outer))
            if found is not None:
                return found
        return None

    # Anthropic and pi report cached tokens beside the input; OpenAI reports them as a part of it.
    read_beside = first("cache_read_input_tokens", "cacheRead")
    written_beside = first("cache_creation_input_tokens", "cacheWrite")
    read_within = first(
        "prompt_tokens_details.cached_tokens", "input_tokens_details.cached_tokens", "cached_input_tokens"
    )
    prompt = first("prompt_tokens")
    if prompt is None:
        uncached = first("input_tokens", "input")
        if uncached is None:
            return None
        prompt = uncached + (read_beside or 0) + (written_beside or 0)
    return Usage(
        prompt=prompt,
        output=first("completion_tokens", "output_tokens", "output") or 0,
        cache_read=read_within if read_beside is None else read_beside,
        cache_write=first("input_tokens_details.cache_write_tokens") if written_beside is None else written_beside,
        reasoning=first(
            "completion_tokens_details.reasoning_tokens",
            "output_tokens_details.reasoning_tokens",
            "output_tokens_details.thinking_tokens",
            "reasoning_output_tokens",
            "reasoning",
        ),
    )
