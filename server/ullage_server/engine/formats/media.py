"""The size of an image or document, which is what it costs. Its base64 is never counted."""

import base64
import io
import re

import imagesize

from ullage_protocol.base import JsonObject
from ullage_server.engine.messages.view import Document, Image, Part, Recording

# Room for the metadata that cameras put before a JPEG's size.
_IMAGE_HEAD_CHARACTERS = 400_000
_RASTER_SIGNATURES = (b"\x89PNG", b"\xff\xd8", b"GIF8", b"RIFF")
_PDF_PAGE = re.compile(rb"/Type\s{0,9}/Page\b")
# For a PDF whose page objects are compressed.
_BYTES_PER_PAGE = 50_000


def _decode(data: str) -> bytes:
    if data.startswith("data:"):
        data = data.partition(",")[2]
    elif data.startswith(("http:", "https:")):
        return b""
    try:
        data = "".join(data.split())
        return base64.b64decode(data[: len(data) // 4 * 4], altchars=b"-_")
    except ValueError:
        return b""


def _size(data: str) -> int:
    return 0 if data.startswith(("http:", "https:")) else len(data) - (data[:200].find(",") + 1)


def read_image(data: str, block: JsonObject | None = None, detail: str = "") -> Image:
    """`data` is base64, a data URL, or the address of an image that is not at hand."""
    head = _decode(data[:_IMAGE_HEAD_CHARACTERS])
    try:
        width, height = imagesize.get(io.BytesIO(head)) if head.startswith(_RASTER_SIGNATURES) else (0, 0)
    except Exception:  # the library raises several kinds on a damaged header
        width = height = 0
    width, height = (int(width), int(height)) if width > 0 and height > 0 else (0, 0)
    return Image(width, height, detail, size=_size(data), block=block)


def read_file(media_type: str, data: str, block: JsonObject, detail: str = "") -> Part:
    """An attachment of any type. The model reads a text file as text."""
    media_type = media_type or (data[5:200].partition(";")[0] if data.startswith("data:") else "")
    family = media_type.partition("/")[0]
    if family == "image":
        return Part("text", media=(read_image(data, block, detail),))
    if family in ("audio", "video"):
        return Part("text", media=(Recording(family == "video", size=_size(data), block=block),))
    content = _decode(data)
    if content and not content.startswith(b"%PDF") and b"\0" not in content:
        return Part("text", content.decode(errors="replace"))
    pages = len(_PDF_PAGE.findall(content)) or len(content) // _BYTES_PER_PAGE + 1
    return Part("text", media=(Document(pages, size=_size(data), block=block),))
