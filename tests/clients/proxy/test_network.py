"""`ullage run` behind real proxies and a TLS server, all on loopback."""

import json
import select
import socket
import ssl
import sys
import threading
from contextlib import suppress
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest
import trustme

from tests.clients.python.support import complaint, ullage, unix_only
from tests.stand_ins.streaming_provider import StreamingProvider
from ullage_client.http import async_http_client, http_client

PASSWORD = "made-up-password"
# Like Claude Code, it applies the variables in its settings, and then calls its base URL through any proxy there.
AGENT = f"""#!{sys.executable}
import json, os, pathlib, sys, urllib.error, urllib.request
settings = pathlib.Path.home() / ".claude/settings.json"
for text in [settings.read_text(), *sys.argv[2:]] if settings.exists() else []:
    os.environ.update(json.loads(text)["env"])
try:
    print(urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/hello").status)
except urllib.error.HTTPError as error:
    print(error.status, error.read().decode())
"""
pytestmark = unix_only


class Tunnel(BaseRequestHandler):
    """Speaks SOCKS5 and HTTP's CONNECT, and connects only to its own server's port on loopback."""

    def handle(self):
        caller = self.request
        opening = caller.recv(4096)
        if opening[0] == 5:
            caller.sendall(b"\x05\x00")
            caller.recv(4096)
            kind, reply = "socks", b"\x05\x00\x00\x01" + bytes(6)
        elif self.server.refuses:
            return caller.sendall(b"HTTP/1.1 407 Proxy Authentication Required\r\ncontent-length: 0\r\n\r\n")
        else:
            kind, reply = opening.split()[0].decode(), b"HTTP/1.1 200 OK\r\n\r\n"
        self.server.carried.append(kind)
        with socket.create_connection(("127.0.0.1", self.server.target)) as provider, suppress(OSError):
            caller.sendall(reply)
            while data := (source := select.select([caller, provider], [], [])[0][0]).recv(65536):
                (provider if source is caller else caller).sendall(data)
        return None


class SecureProvider(StreamingProvider):
    def get_request(self):
        connection, address = super().get_request()
        return self.context.wrap_socket(connection, server_side=True), address


@pytest.fixture
def secure(tmp_path):
    with SecureProvider() as provider:
        provider.authority, provider.context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        provider.authority.issue_cert("localhost").configure_cert(provider.context)
        provider.url, provider.authority_file = f"https://localhost:{provider.server_port}", str(tmp_path / "ca.pem")
        provider.authority.cert_pem.write_to_path(provider.authority_file)
        yield provider


@pytest.fixture
def tunnel(secure):
    with ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.target, server.carried, server.refuses = True, secure.server_port, [], False
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def run(secure, tmp_path):
    agent = tmp_path / "claude"
    agent.write_text(AGENT)
    agent.chmod(0o700)

    def run(upstream=secure.url, **variables):
        done = ullage("run", "--upstream", upstream, "--", agent, env=variables, cwd=tmp_path)
        assert PASSWORD not in done.stdout + done.stderr
        return done.stdout.strip() or done.stderr

    return run


@pytest.mark.parametrize(
    ("authority", "proxy", "scheme", "carried"),
    [
        ("NODE_EXTRA_CA_CERTS", "ALL_PROXY", "socks5", "socks"),
        ("CODEX_CA_CERTIFICATE", "all_proxy", "socks", "socks"),
        ("REQUESTS_CA_BUNDLE", "HTTPS_PROXY", "http", "CONNECT"),
        ("SSL_CERT_FILE", "HTTP_PROXY", "http", "CONNECT"),
    ],
)
def test_the_environment_s_proxy_and_authority_are_used(run, secure, tunnel, authority, proxy, scheme, carried):
    assert run(**{authority: secure.authority_file, proxy: f"{scheme}://{tunnel.address}"}) == "200"
    assert tunnel.carried == [carried]


def test_claude_code_s_settings_are_followed(run, secure, tunnel, tmp_path):
    secure.authority.configure_trust(secure.context)
    secure.context.verify_mode = ssl.CERT_REQUIRED
    secure.authority.issue_cert("me.example").private_key_and_cert_chain_pem.write_to_path(tmp_path / "me.pem")
    variables = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), f"http://{tunnel.address}") | {
        "no_proxy": "intranet other",
        "NODE_EXTRA_CA_CERTS": secure.authority_file,
        "CLAUDE_CODE_CLIENT_CERT": str(tmp_path / "me.pem"),
    }
    (Path.home() / ".claude").mkdir()
    (Path.home() / ".claude/settings.json").write_text(json.dumps({"env": variables}))
    assert (run(), tunnel.carried) == ("200", ["CONNECT"])


def test_a_project_s_file_never_chooses_the_proxy(run, tunnel, tmp_path):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.json").write_text(json.dumps({"env": {"HTTPS_PROXY": f"http://{tunnel.address}"}}))
    assert "set HTTPS_PROXY in the environment too" in run()


def test_a_failure_names_its_cause(run, secure, tunnel):
    untrusted = run()
    assert "certificate was refused (unable to get local issuer" in untrusted and "NODE_EXTRA_CA_CERTS" in untrusted
    tunnel.refuses = True
    refused = run(HTTPS_PROXY=f"http://me:{PASSWORD}@{tunnel.address}")
    assert f"through the proxy at {tunnel.address}: the proxy refused (407" in refused
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "Connection refused" in run(f"http://127.0.0.1:{deaf.getsockname()[1]}")
    said = complaint("proxy", "--upstream", secure.url, env={"ALL_PROXY": f"socks4://me:{PASSWORD}@{tunnel.address}"})
    assert "ALL_PROXY" in said and PASSWORD not in said


@pytest.mark.parametrize("through_socks", [False, True])
async def test_the_sdks_clients_keep_their_connections_alive(secure, tunnel, monkeypatch, through_socks):
    def keeps_alive(response):
        connection = response.extensions["network_stream"].get_extra_info("socket")
        return connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)

    monkeypatch.setenv("SSL_CERT_FILE", secure.authority_file)
    if through_socks:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{tunnel.address}")
    with http_client() as client:
        assert keeps_alive(client.get(secure.url))
    async with async_http_client() as client:
        assert keeps_alive(await client.get(secure.url))
    assert tunnel.carried == ["socks"] * 2 * through_socks
