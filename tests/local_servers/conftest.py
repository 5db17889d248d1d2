import pytest

from tests.clients.python.http_support import daemon, shared_home  # noqa: F401


@pytest.fixture
def start(daemon, loopback_only):  # noqa: F811
    """Starts a model server that can reach nothing but loopback, and ends it after the test."""
    servers = []

    def start(kind, *arguments, **options):
        servers.append(kind(*arguments, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()
