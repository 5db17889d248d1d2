"""What the server and its clients agree on.

`errors`, `framing`, `jsontext`, `locations`, `routes` and `textfiles` use only the standard library, so that one-shot
commands start quickly. The other modules are pydantic models.
"""

VERSION = "0.1.0"
