import asyncio
import re

import pytest

from tests.clients.python.sdk_loops import KEY
from tests.support import ROOT

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/sdks.md").read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.split()[1])
def test_each_example_makes_a_fitted_call(loopback_only, daemon, model, monkeypatch, caplog, example):
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL"):
        monkeypatch.setenv(name, model.url)
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    # The frameworks' blocking calls would leave an event loop of their own open.
    with asyncio.Runner():
        exec(example, {})
    assert (len(model.answered), model.rejected) == (1, [])
    assert "unchanged" not in caplog.text
    # Only a fitted call asks for this.
    assert model.calls[0].headers.get_all("accept-encoding") == ["identity"]
