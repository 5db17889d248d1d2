"""Providers' limits on media and bytes, from their documentation. docs/formats.md lists them."""

import math
from dataclasses import dataclass

from ullage_server.engine.formats.vendors import CLAUDE_MODEL, GEMINI_MODEL, OPENAI_MODEL, version_of

MEGABYTE = 1024 * 1024
# Above this many images, Claude takes only smaller ones.
MANY_IMAGES = 20


@dataclass(frozen=True)
class MediaLimits:
    """The size of an image is in characters of base64."""

    request_bytes: float = math.inf
    images: float = math.inf
    image_size: float = math.inf
    side: float = math.inf  # in pixels
    side_among_many: float = math.inf
    images_in_a_message: float = math.inf
    documents_in_a_message: float = math.inf


GEMINI = MediaLimits(request_bytes=100_000_000, images=3000)
_OPENAI = MediaLimits(request_bytes=512_000_000, images=1500)


def claude_limits(model: str) -> MediaLimits:
    has_long_window = (version_of(model) or (0, 0)) >= (4, 6) or model.endswith("[1m]")
    is_in_a_cloud = "anthropic." in model or "@" in model
    return MediaLimits(
        request_bytes=32_000_000,
        images=600 if has_long_window else 100,
        image_size=(5 if is_in_a_cloud else 10) * MEGABYTE,
        side=8000,
        side_among_many=2000,
    )


def limits_of_model(model: str) -> MediaLimits:
    if CLAUDE_MODEL.search(model):
        return claude_limits(model)
    if GEMINI_MODEL.search(model):
        return GEMINI
    return _OPENAI if OPENAI_MODEL.search(model) else MediaLimits()
