"""What one run of the proxy saved. A conversation's own account may span several runs."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from ullage_client.connection import Json
from ullage_client.render import account
from ullage_client.render.figures import counted


@dataclass
class Savings:
    fitted: int = 0
    unfitted: Counter[str] = field(default_factory=Counter)
    compacted: Counter[str] = field(default_factory=Counter)  # times, by session
    total: Json = field(default_factory=lambda: defaultdict(int))

    def add(self, prepared: Json) -> None:
        self.fitted += 1
        if prepared["cachedTokensLost"]:
            self.compacted[prepared["sessionId"]] += 1

    def add_unfitted(self, path: str) -> None:
        self.unfitted[path] += 1

    def add_charge(self, charge: Json) -> None:
        for name, value in charge.items():
            self.total[name] += value

    def lines(self) -> list[str]:
        if not self.fitted and not self.unfitted:
            return ["No model call was fitted. If the program made any, they did not go through ullage, or failed."]
        lines = account.sentences(self.total)
        if (missing := self.fitted + self.unfitted.total() - self.total["calls"]) > 0:
            lines.append(f"No cost is known for {counted(missing, 'model call')}, which failed or gave no usage.")
        for session_id, _ in self.compacted.most_common(1):
            lines.append(f"`ullage seen --session {session_id}` shows what was removed.")
        if self.unfitted:
            paths = ", ".join(f"{times:,} to {path}" for path, times in self.unfitted.most_common())
            lines.append(f"{counted(self.unfitted.total(), 'model call')} passed through unfitted: {paths}.")
        return lines
