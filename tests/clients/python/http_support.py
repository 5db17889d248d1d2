"""Fixtures for the tests of the HTTP clients."""

import asyncio
import inspect

import pytest

from tests.stand_ins.streaming_provider import StreamingProvider
from ullage_client import Client
from ullage_client.warm_daemon import ask_if_running

# Both HTTP clients are tested with these. Every key has "hush" in it.
KEYS_IN_QUERY = "key=hush-one&API_KEY=hush-one-hush&access_token=hush%2Ftwo"
KEYS_IN_HEADERS = {"x-api-key": "hush-three", "x-authorization": "Bearer hush-four", "x-app-secret": "hush-five"}
QUOTING_KEYS = {"error": {"message": f"Bad: ?{KEYS_IN_QUERY} hush/two {' '.join(KEYS_IN_HEADERS.values())}"}}


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("u")
    yield folder
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ULLAGE_HOME", str(folder))
        ask_if_running("daemon/stop")


@pytest.fixture
def daemon(home, shared_home, monkeypatch):
    """A client of the daemon. A file's tests share the process, because each start takes two seconds."""
    monkeypatch.setenv("ULLAGE_HOME", str(shared_home))
    # botocore must never look for credentials on the network.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with Client(daemon=True) as client:
        yield client
    # A new client, because the test may have killed the daemon.
    with Client(daemon=True) as client:
        (shared_home / "config.toml").unlink(missing_ok=True)
        for session in client.session_list().sessions:
            client.session_delete(session_id=session.session_id)


@pytest.fixture
def model():
    with StreamingProvider(thinks=True) as provider:
        yield provider


def run(loop, *arguments, **options):
    outcome = loop(*arguments, **options)
    return asyncio.run(outcome) if inspect.iscoroutine(outcome) else outcome


def assert_fitted(provider, calls, budget):
    """The loop outgrew the budget, and the provider saw no sign of it. `calls` is what `on_call` got."""
    assert (provider.rejected, provider.overflows) == ([], [])
    assert [call.step for call in provider.calls] == list(range(1, provider.steps + 2))
    assert max(call.tokens for call in provider.calls) <= budget
    assert len(calls) == len(provider.calls)
    assert calls[-1]["originalTokens"] > 2 * budget
    assert len({call["sessionId"] for call in calls[1:]}) == 1
    # Most calls only add to the one before, so the cache serves them.
    assert 0 < sum(bool(call["edits"]) for call in calls) < len(calls) / 3
