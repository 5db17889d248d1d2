"""Strict JSON that keeps lone surrogates, which JavaScript clients make by slicing strings."""

import json
import re
from typing import Any

# Far enough below Python's recursion limit that whatever is read can also be stored and sent back.
MAX_DEPTH = 200


class InvalidJson(ValueError):
    """The message gives the cause and the place, never the text."""


def _finite(literal: str) -> float:
    number = float(literal)
    if number - number != 0:
        raise InvalidJson("NaN and infinite numbers are not JSON")
    return number


def _model_fields(value: Any) -> Any:
    if not hasattr(value, "to_wire"):
        raise TypeError(f"{type(value).__name__} is not JSON")
    return value.to_wire()


_decoder = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_model_fields)
_NO_SPACE = re.compile(r"\S")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"


def loads(source: str | bytes, max_depth: int = MAX_DEPTH) -> Any:
    try:
        text = source if isinstance(source, str) else source.decode()
        value = _decoder.decode(text)
    except UnicodeDecodeError as error:
        raise InvalidJson(f"not UTF-8 at byte {error.start}") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno} column {error.colno}" if error.lineno > 1 else f"column {error.colno}"
        raise InvalidJson(f"{error.msg.removesuffix(' at')} at {place}") from None
    except RecursionError:
        raise InvalidJson(_TOO_DEEP) from None
    except InvalidJson:
        raise
    except ValueError:
        raise InvalidJson("a number has too many digits") from None
    if text.count("[") + text.count("{") > max_depth and _is_too_deep(value, max_depth):
        raise InvalidJson(_TOO_DEEP)
    return value


def loads_all(source: str | bytes) -> list[Any]:
    """One value, or several that follow each other."""
    try:
        return [loads(source)]
    except InvalidJson as error:
        if not str(error).startswith("Extra data"):
            raise
        text, values, position = source if isinstance(source, str) else source.decode(), [], 0
        while found := _NO_SPACE.search(text, position):
            try:
                position = _decoder.raw_decode(text, found.start())[1]
            except (ValueError, RecursionError):
                raise error from None
            values.append(loads(text[found.start() : position]))
        return values


def _is_too_deep(value: Any, max_depth: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(max_depth):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def dumps(value: Any) -> bytes:
    """One line of compact ASCII. Protocol models may stand anywhere in `value`."""
    return _encoder.encode(value).encode()
