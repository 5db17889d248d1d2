"""Which token rules apply to a model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from ullage_server.engine.counting import anthropic, gemini, nova, openai
from ullage_server.engine.counting.ratio import RatioRules
from ullage_server.engine.counting.token_rules import TokenRules
from ullage_server.engine.formats.vendors import CLAUDE_MODEL, GEMINI_MODEL, OPENAI_MODEL


def choose_token_rules(settings: Mapping[str, Any], model: str | None, format_name: str) -> TokenRules:
    """Equal token rules come back as one object, so that entries can remember which one counted them."""
    counter, chars_per_token = settings.get("counter") or "auto", settings.get("charsPerToken") or 4.0
    return _shared(_build(counter, chars_per_token, (model or "").lower(), format_name))


def on_a_local_server(token_rules: TokenRules) -> TokenRules:
    """Many local tokenizers take a token for each digit, and most templates drop the reasoning of earlier turns."""
    return _shared(replace(token_rules, margin=0.35, keeps_old_thinking=False)) if token_rules.adapts else token_rules


@lru_cache(maxsize=256)
def _shared(token_rules: TokenRules) -> TokenRules:
    return token_rules


@lru_cache(maxsize=256)
def _build(counter: str, chars_per_token: float, model: str, format_name: str) -> TokenRules:
    if counter == "ratio":
        return RatioRules(bytes_per_token=chars_per_token, adapts=False)
    is_openai = bool(OPENAI_MODEL.search(model))
    framing = openai.openai_rules(model if is_openai else "", chat=format_name in ("openai-chat", "ollama"))
    if counter != "auto":
        return replace(framing, encoding=f"{counter}_base", margin=0, adapts=False, keeps_old_thinking=True)
    if is_openai:
        return framing
    if CLAUDE_MODEL.search(model):
        return anthropic.claude_rules(model)
    if GEMINI_MODEL.search(model) or format_name == "gemini":
        return gemini.gemini_rules(model)
    if "nova" in model:
        return nova.nova_rules(model)
    if not model and format_name in ("anthropic", "bedrock-converse"):
        return anthropic.claude_rules("")
    return replace(framing, margin=0.15, learns_ratio=True, ratio=1.05 if model else 1.0, keeps_old_thinking=True)
