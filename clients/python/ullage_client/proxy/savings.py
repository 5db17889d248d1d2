"""What fitting saved over many model calls."""

from collections import Counter
from dataclasses import dataclass, field

from ullage_client.connection import Json
from ullage_client.render.figures import counted, share, tokens


@dataclass
class Savings:
    calls: int = 0
    original_tokens: int = 0
    sent_tokens: int = 0
    cache_breaks: int = 0
    unfitted: Counter[str] = field(default_factory=Counter)

    def add(self, prepared: Json) -> None:
        self.calls += 1
        self.original_tokens += prepared["originalTokens"]
        self.sent_tokens += prepared["tokensAfter"]
        if prepared["cachedTokensLost"]:
            self.cache_breaks += 1

    def add_unfitted(self, path: str) -> None:
        self.unfitted[path] += 1

    def lines(self) -> list[str]:
        if not self.unfitted:
            return self._fitted_lines()
        paths = ", ".join(f"{times:,} to {path}" for path, times in self.unfitted.most_common())
        passed = f"{counted(self.unfitted.total(), 'model call')} passed through unfitted: {paths}."
        return [*(self._fitted_lines() if self.calls else ()), passed]

    def _fitted_lines(self) -> list[str]:
        """Speaks of tokens and not of money: most of those that were left out would have been cheap cache reads."""
        if not self.calls:
            return ["No model call was fitted. If the program made any, they did not go through ullage, or failed."]
        sent = f"{counted(self.calls, 'model call')} sent about {tokens(self.sent_tokens)} input tokens"
        saved = self.original_tokens - self.sent_tokens
        if saved <= 0:
            return [f"{sent}. None were saved."]
        return [
            f"{sent} in place of {tokens(self.original_tokens)}, "
            f"which saved {tokens(saved)} ({share(saved, self.original_tokens)}).",
            "That is not the saving on your bill: cached tokens cost less, "
            f"and {counted(self.cache_breaks, 'call')} changed the cached prefix.",
        ]
