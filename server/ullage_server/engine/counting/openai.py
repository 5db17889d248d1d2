"""OpenAI's framing. The tokenizer is public; the rest was measured from requests and their reported usage."""

import math
import re
from dataclasses import dataclass

from ullage_server.engine.counting import tool_text
from ullage_server.engine.counting.token_rules import Cost, TokenRules, shrink, squares
from ullage_server.engine.messages.loose_json import compact
from ullage_server.engine.messages.view import Document, Image, Media, Part, RequestOptions, ToolSpec, View

_BEFORE_GPT_5 = re.compile(r"gpt-[34]")
_CL100K = re.compile(r"gpt-(3|4($|-))")
_PATCHED_IMAGES = re.compile(r"(4\.1|5|o4)-(mini|nano)|gpt-5\.[2-9]|gpt-[6-9]")

_ROLE_HEADER = 4
_MULTI_TOOL_PREAMBLE = 82  # describes the built-in tool through which parallel calls are made
_MULTI_TOOL_WRAPPER = 16
_PAGE = 750
_MOST_PATCHES, _MOST_ORIGINAL_PATCHES = 1536, 30_000


@dataclass(frozen=True, kw_only=True)
class OpenAIRules(TokenRules):
    chat: bool = True
    channels: bool = True  # reasoning models address each message to a channel
    patch_price: float = 0  # 0 where images are priced by tiles
    defaults_to_original: bool = False  # an image is not scaled down unless the request asks

    def priming(self, *, has_system: bool, has_tools: bool) -> int:
        # Older models put the tools inside the system message, and so save one header.
        shared_header = _ROLE_HEADER if has_system and has_tools and not self.channels else 0
        return (2 if self.channels else 3) - shared_header

    def message(self, view: View) -> int:
        kinds = [part.kind for part in view.parts if part.text or part.media or part.kind != "text"]
        wrapper = _MULTI_TOOL_WRAPPER if kinds.count("call") > 1 else 0
        has_own_turn = not kinds or any(kind not in ("call", "thinking") for kind in kinds)
        return wrapper + (_ROLE_HEADER if has_own_turn else 0)

    def call(self, part: Part) -> Cost:
        # The name heads the result too.
        addressing = 11 if self.channels else 5 if self.chat else 3
        return Cost(2 * self.text(part.name) + self.text(part.text), _ROLE_HEADER + addressing)

    def tool(self, tool: ToolSpec) -> Cost:
        return Cost(self.text(tool_text.declaration(tool)))

    def tool_preamble(self, options: RequestOptions | None) -> int:
        namespace = self.text(tool_text.NAMESPACE)
        if not self.channels:
            return namespace + (2 if self.chat else -3)
        is_parallel = options is None or (self.chat and options.allows_parallel_calls)
        return namespace + 2 + (_MULTI_TOOL_PREAMBLE if is_parallel else 0)

    def options(self, options: RequestOptions) -> Cost:
        schema = options.output_schema or {}
        shown = {key: value for key, value in schema.items() if key not in ("additionalProperties", "required")}
        return Cost(self.text(compact(shown)), 8) if schema else Cost(0)

    def media(self, item: Media) -> int:
        if not isinstance(item, Image):
            return (item.pages if isinstance(item, Document) else 1) * _PAGE
        width, height = float(item.width or 1024), float(item.height or 1024)
        if self.patch_price:
            is_original = item.detail == "original" or (self.defaults_to_original and item.detail in ("", "auto"))
            most = _MOST_ORIGINAL_PATCHES if is_original else _MOST_PATCHES
            width, height = shrink(width, height, math.sqrt(most * 32 * 32 / (width * height)))
            return round(min(most, squares(width, height, 32)) * self.patch_price)
        if item.detail == "low":
            return 85
        width, height = shrink(width, height, 2048 / max(width, height))
        width, height = shrink(width, height, 768 / min(width, height))
        return 85 + 170 * squares(width, height, 512)


def openai_rules(model: str, *, chat: bool) -> OpenAIRules:
    patch_price = 2.46 if "nano" in model else 1.62 if "mini" in model else 1.2
    return OpenAIRules(
        encoding="cl100k_base" if _CL100K.search(model) else "o200k_base",
        margin=0.02,
        keeps_old_thinking=False,
        chat=chat,
        channels=bool(model) and not _BEFORE_GPT_5.search(model),
        patch_price=patch_price if _PATCHED_IMAGES.search(model) else 0,
        defaults_to_original=bool(re.search(r"gpt-(5\.[6-9]|[6-9])", model)),
    )
