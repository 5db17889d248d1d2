"""How providers say that a prompt is too large. Other faults have the same codes, so the words decide."""

import re
from typing import NamedTuple

# Rate limits, credit and a body of too many bytes can all speak of size. A shorter history is no cure for those.
_OTHER_STATUSES = (401, 402, 403, 413, 429)
_LIMIT, _COUNT = r"(?P<limit>\d+(?:,\d{3})*)", r"(?P<count>\d+(?:,\d{3})*)"
# The first that matches counts, so one that has figures comes before the same words without them.
_PHRASES = [
    re.compile(phrase, re.IGNORECASE | re.DOTALL)
    for phrase in (
        rf"prompt is too long: {_COUNT} tokens > {_LIMIT}",  # Anthropic, also through Bedrock
        rf"exceed context limit: {_COUNT} \+ [\d,]+ > {_LIMIT}",
        rf"maximum context length is {_LIMIT} tokens\. However, your messages resulted in {_COUNT}",  # OpenAI
        rf"configured limit of {_LIMIT} tokens\. Your messages resulted in {_COUNT}",
        # The counts of vLLM, OpenRouter and DeepSeek include the output, or are only a lower bound.
        rf"(?:maximum (?:context|model|prompt) length|configured limit) (?:is|of) \(?{_LIMIT}",
        rf"maximum model length \({_LIMIT}",
        rf"input token count (?:\({_COUNT}\) )?exceeds the maximum[^\d]{{0,40}}{_LIMIT}",  # Gemini
        rf"passed {_COUNT} input tokens.{{0,200}}context length is only {_LIMIT}",  # vLLM
        rf"input \({_COUNT} tokens\) is longer than the model's context length \({_LIMIT}",  # Together
        rf"prompt token count of {_COUNT} exceeds the limit of {_LIMIT}",  # Copilot
        rf"exceeds the available context size.*n_prompt_tokens\W+{_COUNT}.*n_ctx\W+{_LIMIT}",  # llama.cpp
        rf"exceeds the available context size.*n_ctx\W+{_LIMIT}",
        rf"exceeds the available context size \({_LIMIT}",
        rf"exceeds? (?:the )?(?:model's )?context (?:length|window)[^\d.]{{0,12}}{_LIMIT}",
        r"prompt is too long|input is too long|exceed context limit|input token count.{0,40}exceeds the maximum",
        r"exceeds the (?:available )?context (?:window|size|length)|exceeded max context length",
        r"maximum (?:context|model) length|context_length_exceeded|exceed_context_size_error",
        r"(?:longer|greater) than the (?:model's )?context length|context length is only|prompt token count of",
        r"reduce the length of the messages|context window exceeds limit|prompt exceeds max length",
    )
]
_OTHER_CAUSES = re.compile(r"rate_limit|throttling|tokens per min|request_too_large", re.IGNORECASE)
_LEAST_WINDOW = 256


class Overflow(NamedTuple):
    limit: int | None  # the model's window, if the error states it
    prompt: int | None  # the prompt's size, if the error states it and can be trusted
    counts_output: bool = True  # the limit is on the prompt and the reply's cap together


def read_overflow(status: int, error: str) -> Overflow | None:
    error = error[:4000]
    if status in _OTHER_STATUSES or _OTHER_CAUSES.search(error):
        return None
    found = next(filter(None, (phrase.search(error) for phrase in _PHRASES)), None)
    if found is None:
        return None
    figures = {name: int(value[:15].replace(",", "")) for name, value in found.groupdict().items() if value}
    limit = figures.get("limit", 0)
    return Overflow(limit if limit >= _LEAST_WINDOW else None, figures.get("count"), "context size" not in error)
