"""Images and cache marks, as each format writes them."""

import base64
import struct
import zlib

from tests.stand_ins.bodies import blocks, objects


def png(width=8, height=8, padding=0):
    """A black picture in base64. `padding` adds that many bytes, which no viewer shows."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    chunks = [
        chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)),
        chunk(b"fiLl", bytes(padding)),
        chunk(b"IDAT", zlib.compress(bytes((width + 1) * height))),
        chunk(b"IEND", b""),
    ]
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(chunks)).decode()


def image(name, data=None):
    data = data or png()
    return {
        "anthropic": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
        "bedrock-converse": {"image": {"format": "png", "source": {"bytes": data}}},
        "gemini": {"inlineData": {"mimeType": "image/png", "data": data}},
        "openai-chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        "openai-responses": {"type": "input_image", "image_url": f"data:image/png;base64,{data}", "detail": "auto"},
        "ollama": data,
        "pi": {"type": "image", "mimeType": "image/png", "data": data},
    }[name]


def as_list(name, holder):
    """The blocks of a message or a result. A plain string is first replaced with one text block."""
    key = "output" if "output" in holder else "content"
    if isinstance(holder.get(key), str):
        holder[key] = [{"type": "input_text" if name == "openai-responses" else "text", "text": holder[key]}]
    return holder[key] if key in holder else blocks(holder)


def attach(name, message, block):
    (message.setdefault("images", []) if name == "ollama" else as_list(name, message)).append(block)


def add_to_result(name, message, block):
    """Adds `block` to the last result in `message`."""
    if name == "gemini":
        message["parts"][-1]["functionResponse"].setdefault("parts", []).append(block)
    elif name == "bedrock-converse":
        message["content"][-1]["toolResult"]["content"].append(block)
    else:
        attach(name, message["content"][-1] if name == "anthropic" else message, block)


def mark(name, message, **ttl):
    """Ends `message` with a cache mark."""
    content = as_list(name, message)
    if name == "bedrock-converse":
        content.append({"cachePoint": {"type": "default", **ttl}})
    elif name == "anthropic":
        content[-1]["cache_control"] = {"type": "ephemeral", **ttl}
    else:
        content[-1]["prompt_cache_breakpoint"] = {"mode": "explicit"}


def is_marked(value):
    return any(each.keys() & {"cache_control", "cachePoint", "prompt_cache_breakpoint"} for each in objects(value))
