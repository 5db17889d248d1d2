import pytest

from tests.fitting.provider import Provider


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
        provider.shutdown()


@pytest.fixture
def configure(provider, home):
    """Names the stand-in as the summarizer `local`."""

    def configure(api="openai-chat", more=""):
        url = provider.url if api == "anthropic" else f"{provider.url}/v1"
        (home / "config.toml").write_text(f"[models.local]\napi = '{api}'\nmodel = 'tiny'\nbase_url = '{url}'\n{more}")

    configure()
    return configure
