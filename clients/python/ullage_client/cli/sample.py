"""A made-up conversation in pi's format, for `ullage replay --sample`: an agent moves a shop from floats to cents.

It is long, since a short one has nothing to save, so it is written on demand. Its usage is made up too.
"""

import json
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from ullage_client.connection import Json

_MODEL = "claude-opus-5-5"
_MODULES = (
    "pricing receipts refunds stock discounts deliveries wages rent tips taxes "
    "vouchers reports invoices budgets deposits loyalty catering markets suppliers forecasts"
).split()
_DRINKS = [
    f"{fruit}_{size}"
    for fruit in "lemon lime orange ginger mint peach cherry melon mango berry".split()
    for size in ("tiny", "small", "medium", "large", "jug")
]
_RULES = "You are a careful programmer. Read a file before you change it, and run the tests before you say it is done."
_TOOLS = {"read": ["path"], "edit": ["path", "oldText", "newText"], "bash": ["command"]}
_CHARACTERS_IN_A_TOKEN, _SECONDS_FOR_A_STEP = 2.6, 20


def sample_lines() -> Iterator[bytes]:
    """Each call finds the prompt of the one before it in the cache."""
    now, prompt, cached = datetime(2026, 12, 1, 9, tzinfo=UTC), 0, 0
    yield b'{"type":"session","version":3,"id":"sample","cwd":"/srv/lemonade"}\n'
    for number, message in enumerate(_messages(), 1):
        tokens = round(len(json.dumps([message["content"], message.get("toolsAdded")])) / _CHARACTERS_IN_A_TOKEN)
        if message["role"] == "assistant":
            usage = {"input": 0, "output": tokens, "cacheRead": cached, "cacheWrite": prompt - cached}
            message |= {"model": _MODEL, "usage": usage}
            now, cached = now + timedelta(seconds=_SECONDS_FOR_A_STEP), prompt
        prompt += tokens
        place = {"id": str(number), "parentId": str(number - 1) if number > 1 else None, "timestamp": now.isoformat()}
        yield json.dumps({"type": "message", **place, "message": message}).encode() + b"\n"


def _messages() -> Iterator[Json]:
    tools = [
        {"name": name, "parameters": {"type": "object", "properties": {key: {"type": "string"} for key in keys}}}
        for name, keys in _TOOLS.items()
    ]
    yield {"role": "system", "content": _RULES, "toolsAdded": tools}
    for module in _MODULES:
        yield {"role": "user", "content": _text(f"Keep money in cents in {module}.py. Leave the tests as they are.")}
        for number, (name, values, result) in enumerate(_steps(module)):
            call_id, arguments = f"{module}_{number}", dict(zip(_TOOLS[name], values, strict=True))
            call = {"type": "toolCall", "id": call_id, "name": name, "arguments": arguments}
            yield {"role": "assistant", "content": [call], "stopReason": "toolUse"}
            yield {"role": "toolResult", "toolCallId": call_id, "toolName": name, "content": _text(result)}
        yield {"role": "assistant", "content": _text(f"{module}.py now uses cents."), "stopReason": "stop"}


def _steps(module: str) -> Iterator[tuple[str, list[str], str]]:
    """Each is a tool's name, its arguments and its result."""
    path, tests = f"lemonade/{module}.py", f"tests/test_{module}.py"
    cents = {drink: 150 + 37 * (n + len(module)) % 400 for n, drink in enumerate(_DRINKS)}
    lines = [f"return {module}_total(order.{drink}, {price / 100})" for drink, price in cents.items()]
    functions = (f"def {drink}(order):\n    {line}\n" for drink, line in zip(cents, lines, strict=True))
    checks = (f"def test_{drink}():\n    assert {module}.{drink}(ONE) == {price}\n" for drink, price in cents.items())
    failures = [f"FAILED {tests}::test_{drink} - assert {price / 100} == {price}" for drink, price in cents.items()]
    yield "bash", [f"pytest -q {tests}"], "\n".join(failures)
    yield "read", [path], "\n\n".join(functions)
    yield "read", [tests], "\n\n".join(checks)
    yield "bash", [f"grep -rn {module}_total ."], "\n".join(f"{path}:{4 * n}: {line}" for n, line in enumerate(lines))
    old, new = lines[0], lines[0].replace(f"{module}_total", "in_cents")
    yield "edit", [path, old, new], f"Edited {path}."
    yield "bash", [f"pytest -q {tests}"], "\n".join(failures[1:])
    yield "bash", [f"sed -i s/{module}_total/in_cents/ {path}"], "No output."
    yield "bash", [f"pytest -q {tests}"], f"{len(cents)} passed"
    yield "bash", [f"git commit -qam 'Keep {module} in cents'"], "No output."


def _text(text: str) -> list[Json]:
    return [{"type": "text", "text": text}]
