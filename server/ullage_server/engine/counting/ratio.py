"""Bytes divided by a fixed ratio: neuron's estimator, figure for figure."""

import math
from dataclasses import dataclass
from struct import pack, unpack

from ullage_server.engine.counting.token_rules import Cost, TokenRules
from ullage_server.engine.messages.loose_json import compact
from ullage_server.engine.messages.view import SIGNATURES, Image, Media, Part, ToolSpec, View


def _single_precision(number: float) -> float:
    return float(unpack("f", pack("f", number))[0])


@dataclass(frozen=True, kw_only=True)
class RatioRules(TokenRules):
    bytes_per_token: float

    def text(self, text: str) -> int:
        size = _single_precision(len(text.encode(errors="surrogatepass")))
        return math.ceil(_single_precision(size / _single_precision(self.bytes_per_token)))

    def priming(self, *, has_system: bool, has_tools: bool) -> int:
        return 0

    def message(self, view: View) -> int:
        return 4

    def part(self, part: Part) -> Cost:
        if part.kind == "thinking" and part.name == SIGNATURES:
            return Cost(0)
        if part.kind == "result" and len(part.pieces) > 1:
            return Cost(sum(map(self.text, part.pieces)), sum(map(self.media, part.media)))
        return super().part(part)

    def call(self, part: Part) -> Cost:
        arguments = part.text if part.arguments is None else compact(part.arguments)
        return Cost(self.text(part.name) + self.text(arguments))

    def sealed(self, length: int) -> int:
        return math.ceil(length / self.bytes_per_token)

    def media(self, item: Media) -> int:
        return 300 if isinstance(item, Image) else 500

    def tool(self, tool: ToolSpec) -> Cost:
        return Cost(self.text(tool.name) + self.text(tool.description) + self.text(compact(tool.schema)))
