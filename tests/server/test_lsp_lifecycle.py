import pytest_lsp
from lsprotocol import types
from pytest_lsp import ClientServerConfig, LanguageClient, client_capabilities

from tests.support import SERVE


@pytest_lsp.fixture(config=ClientServerConfig(server_command=SERVE))
async def client(lsp_client: LanguageClient, home):
    yield
    await lsp_client.shutdown_session()


async def test_an_editor_starts_uses_and_stops_the_server(client, home):
    started = await client.initialize_session(types.InitializeParams(capabilities=client_capabilities("neovim")))
    assert started.server_info.name == "ullage"
    status = await client.protocol.send_request_async("daemon/status", {})
    assert status.store == str(home / "sessions")
