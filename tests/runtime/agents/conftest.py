import subprocess
from types import SimpleNamespace

import pytest


@pytest.fixture(autouse=True)
def clients_fork_their_servers(monkeypatch, popen):
    """These tests are about runs. Those in tests/clients cover how a client starts its server."""
    monkeypatch.setattr(
        "ullage_client.private_server.subprocess", SimpleNamespace(**vars(subprocess) | {"Popen": popen})
    )
