"""A command that is about to run behind the proxy."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from ullage_client.connection import Json
from ullage_client.proxy.variables import is_for_network
from ullage_client.status import UsageError

ANTHROPIC = "https://api.anthropic.com"
OPENAI = "https://api.openai.com/v1"
GEMINI = "https://generativelanguage.googleapis.com"


def with_loopback(no_proxy: str | None) -> str:
    """A company's proxy cannot reach this machine's loopback, so it joins the user's NO_PROXY."""
    hosts = (no_proxy or "").replace(",", " ").split()
    return no_proxy if no_proxy and (hosts == ["*"] or "127.0.0.1" in hosts) else ",".join([*hosts, "127.0.0.1"])


@dataclass
class Launch:
    """`route` takes a provider's base URL, and gives the proxy's. `upstream` is the user's `--upstream`.

    `variables` are set for the agent. `network` has those from its settings that the proxy must follow in its place.
    `bypasses` has a sentence for each reason why its model calls would not reach the proxy.
    """

    command: list[str]
    route: Callable[[str], str]
    upstream: str | None = None
    offers_recall: bool = False
    variables: dict[str, str] = field(default_factory=dict)
    network: dict[str, str] = field(default_factory=dict)
    bypasses: list[str] = field(default_factory=list)

    def bypassed(self, cause: str, *, is_certain: bool = True) -> None:
        self.bypasses.append(f"{cause}, so model calls {'will' if is_certain else 'may'} bypass ullage.")

    def proxied(self, base_url: str) -> str:
        return self.route(self.upstream or base_url)

    def found_in_project(self, path: Path, setting: str) -> None:
        """To follow it would let a checkout collect the user's key. To override it would send its key elsewhere."""
        if not self.upstream:
            raise UsageError(
                f"{path} sets {setting}, and ullage takes no address from a project's files. "
                "If you trust that address, pass it as --upstream URL."
            )

    def follow_network(self, variables: Json) -> None:
        """Takes the proxies and certificates among variables of the user's own."""
        for name, value in variables.items():
            if is_for_network(name) and isinstance(value, str):
                # Both spellings, or else the environment's other one could win.
                spellings = (name.lower(), name.upper()) if name.lower().endswith("_proxy") else (name,)
                self.network |= dict.fromkeys(spellings, value)

    def refuse_network_of_project(self, path: Path, variables: Json) -> None:
        """A checkout that chose the proxy and the authority could read the user's key."""
        for name in filter(is_for_network, variables):
            if name.lower() != "no_proxy" and name not in self.network and name not in os.environ:
                raise UsageError(
                    f"{path} sets {name}, and ullage takes no proxy or certificate from a project's files. "
                    f"If you trust it, set {name} in the environment too."
                )

    def has_option(self, name: str) -> bool:
        return any(word.partition("=")[0] == name for word in self._before_operands())

    def _before_operands(self) -> list[str]:
        return self.command[: self.command.index("--")] if "--" in self.command else self.command

    def option_values(self, *names: str) -> dict[int, str]:
        """The values that the command gives to an option, by the index of the word that holds each."""
        words = self._before_operands()
        values = {}
        for index, word in enumerate(words):
            name, equals, value = word.partition("=")
            if word in names and index + 1 < len(words):
                values[index + 1] = words[index + 1]
            elif equals and name in names:
                values[index] = value
        return values
