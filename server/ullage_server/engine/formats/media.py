"""The size of an image or document, which is what it costs. Its base64 is never counted."""

import base64
import io
import re

import imagesize

from ullage_server.engine.messages.view import Document, Image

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


def read_image(data: str, *, low_detail: bool = False) -> Image:
    """`data` is base64, a data URL, or the address of an image that is not at hand."""
    head = _decode(data[:_IMAGE_HEAD_CHARACTERS])
    try:
        width, height = imagesize.get(io.BytesIO(head)) if head.startswith(_RASTER_SIGNATURES) else (0, 0)
    except Exception:  # the library raises several kinds on a damaged header
        width = height = 0
    return Image(int(width), int(height), low_detail) if width > 0 and height > 0 else Image(low_detail=low_detail)


def read_document(data: str) -> Document:
    content = _decode(data)
    return Document(len(_PDF_PAGE.findall(content)) or len(content) // _BYTES_PER_PAGE + 1)
