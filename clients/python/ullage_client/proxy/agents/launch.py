"""A command that is about to run behind the proxy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ullage_client.status import UsageError

ANTHROPIC = "https://api.anthropic.com"
OPENAI = "https://api.openai.com/v1"
GEMINI = "https://generativelanguage.googleapis.com"


@dataclass
class Launch:
    """`route` takes a provider's base URL, and gives the proxy's. `upstream` is the user's `--upstream`."""

    command: list[str]
    route: Callable[[str], str]
    upstream: str | None = None
    offers_recall: bool = False
    variables: dict[str, str] = field(default_factory=dict)

    def proxied(self, base_url: str) -> str:
        return self.route(self.upstream or base_url)

    def found_in_project(self, path: Path, setting: str) -> None:
        """To follow it would let a checkout collect the user's key. To override it would send its key elsewhere."""
        if not self.upstream:
            raise UsageError(
                f"{path} sets {setting}, and ullage takes no address from a project's files. "
                "If you trust that address, pass it as --upstream URL."
            )

    def option_values(self, *names: str) -> dict[int, str]:
        """The values that the command gives to an option, by the index of the word that holds each."""
        words = self.command[: self.command.index("--")] if "--" in self.command else self.command
        values = {}
        for index, word in enumerate(words):
            name, equals, value = word.partition("=")
            if word in names and index + 1 < len(words):
                values[index + 1] = words[index + 1]
            elif equals and name in names:
                values[index] = value
        return values
