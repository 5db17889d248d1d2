"""How many tokens each part of a message takes."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, cast

from ullage_server.engine.counting.tokenizer import count_tokens
from ullage_server.engine.messages.conversation import Entry
from ullage_server.engine.messages.view import Media, Part, RequestOptions, ToolSpec, View

# Encrypted reasoning is a fixed envelope, then ciphertext that grows with what it hides.
_SEAL_ENVELOPE_CHARACTERS = 900
_SEALED_CHARACTERS_PER_TOKEN = 6.5


class Cost(NamedTuple):
    """The tokens of one part, before anything has been learnt from usage reports."""

    text: int  # by the tokenizer that ullage runs; still to be multiplied by the ratio
    fixed: int = 0  # framing and media, in the model's own tokens


@dataclass(frozen=True, kw_only=True)
class TokenRules(ABC):
    """How one family of models counts: its tokenizer, and what it adds around each part."""

    encoding: str = "o200k_base"
    ratio: float = 1.0  # the model's tokens for each of ours, until usage reports say otherwise
    margin: float = 0  # how far an estimate may fall short, as a share of it
    learns_ratio: bool = False
    adapts: bool = True  # false when the user chose the counter: then a count depends on the content alone
    keeps_old_thinking: bool = True  # whether thinking still takes room after the user's next turn

    def text(self, text: str) -> int:
        return count_tokens(text, self.encoding)

    def estimate(self, text: str) -> int:
        """In the model's own tokens."""
        return round(self.text(text) * self.ratio)

    @abstractmethod
    def priming(self, *, has_system: bool, has_tools: bool) -> int:
        """What a request costs beyond its parts."""

    @abstractmethod
    def message(self, view: View) -> int:
        """What a message costs beyond its parts."""

    @abstractmethod
    def call(self, part: Part) -> Cost: ...

    @abstractmethod
    def media(self, item: Media) -> int: ...

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Cost: ...

    def tool_preamble(self, options: RequestOptions | None) -> int:
        """`options` is None for tools added in a message."""
        return 0

    def result(self) -> int:
        return 0

    def options(self, options: RequestOptions) -> Cost:
        """What settings such as an output schema add to the prompt."""
        return Cost(0)

    def sealed(self, length: int) -> int:
        return max(0, round((length - _SEAL_ENVELOPE_CHARACTERS) / _SEALED_CHARACTERS_PER_TOKEN))

    def part(self, part: Part) -> Cost:
        if part.kind == "call":
            return self.call(part)
        if part.kind == "mark":
            return Cost(0)
        if part.kind == "options":
            return self.options(part.options or RequestOptions())
        if part.kind == "tools":
            tools = [self.tool(tool) for tool in part.tools]
            preamble = self.tool_preamble(part.options) if tools else 0
            return Cost(sum(cost.text for cost in tools), sum(cost.fixed for cost in tools) + preamble)
        fixed = sum(map(self.media, part.media)) if part.media else 0
        if part.sealed_length:
            fixed += self.sealed(part.sealed_length)
            if part.kind == "thinking":
                return Cost(0, max(fixed, self.text(part.text)))  # the text only summarises what is sealed
        return Cost(self.text(part.text), fixed + (self.result() if part.kind == "result" else 0))

    def costs(self, entry: Entry) -> tuple[Cost, ...]:
        """One for each part, and at least one. The first carries the message's own framing."""
        counted = entry.counted
        if counted is None or counted[0] is not self:
            view = entry.view
            costs = [self.part(part) if view.sent else Cost(0) for part in view.parts] or [Cost(0)]
            is_message = not view.parts or view.parts[0].kind not in ("tools", "options")
            if view.sent and is_message:
                costs[0] = Cost(costs[0].text, costs[0].fixed + self.message(view))
            counted = entry.counted = (self, tuple(costs))
        return cast(tuple[Cost, ...], counted[1])


def shrink(width: float, height: float, factor: float) -> tuple[float, float]:
    """Providers scale images down, never up."""
    return (width * factor, height * factor) if factor < 1 else (width, height)


def squares(width: float, height: float, side: int) -> int:
    return math.ceil(width / side) * math.ceil(height / side)
