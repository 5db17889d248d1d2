import ctypes
import fcntl
import os
import shutil
import socket
import struct
import sys
from pathlib import Path

import pytest

from tests.corpus import corpus_files
from tests.postgres import Postgres
from tests.stand_ins.provider import Provider
from tests.support import Server, require

# Everything else is dropped, so no API key, base URL or agent folder reaches a test.
KEPT_VARIABLES = {"PATH", "LANG", "LC_ALL", "TMPDIR", "SYSTEMROOT", "CI", "ULLAGE_CORPUS", "PYTEST_CURRENT_TEST"}
STARTING_ENVIRONMENT = dict(os.environ)


@pytest.fixture(scope="session")
def rule_cache(tmp_path_factory):
    """Shared by all tests and workers, because compiling the secret rules takes ten seconds."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in STARTING_ENVIRONMENT else base) / "rule-cache"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


class SharedServer:
    """One process for many tests, because each start takes two seconds. Its home is emptied between them."""

    def __init__(self, user_home):
        self.user_home, self.server = user_home, None

    def forget_sessions(self):
        """Some are only in memory, and so outlive the emptying of the home."""
        for each in self.server.call("session/list")["sessions"] if self.server else ():
            self.server.call("session/delete", sessionId=each["sessionId"])

    def stop(self):
        if self.server:
            self.server.kill()
        self.server = None


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    shared = SharedServer(tmp_path_factory.mktemp("h"))
    yield shared
    shared.stop()


@pytest.fixture(autouse=True)
def home(request, tmp_path_factory, monkeypatch, rule_cache, shared):
    """An empty ULLAGE_HOME, inside an empty HOME."""
    user_home = shared.user_home if "server" in request.fixturenames else tmp_path_factory.mktemp("h")
    shutil.rmtree(user_home)
    for name in os.environ.keys() - KEPT_VARIABLES:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(user_home))
    monkeypatch.setenv("ULLAGE_HOME", str(user_home / "u"))
    monkeypatch.setenv("KF_RULE_CACHE_DIR", str(rule_cache))
    (user_home / "u").mkdir(mode=0o700, parents=True)
    if user_home == shared.user_home:
        shared.forget_sessions()
    return user_home / "u"


@pytest.fixture
def start_server():
    """Starts `ullage serve` processes, and ends them after the test."""
    servers = []

    def start(**options):
        servers.append(Server(**options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def server(request, shared):
    shared.server = shared.server or Server()
    shared.server.notifications.clear()
    failures = request.session.testsfailed
    yield shared.server
    if request.session.testsfailed > failures or shared.server.process.poll() is not None:
        shared.stop()


@pytest.fixture(scope="session")
def corpus():
    """Gives the real files that match its patterns."""
    folder = STARTING_ENVIRONMENT.get("ULLAGE_CORPUS")
    require(folder and Path(folder).is_dir(), "set ULLAGE_CORPUS to a folder of real transcripts")
    return corpus_files


@pytest.fixture
def loopback_only():
    """Moves this thread, and every thread and process that it starts, to a network that has only loopback."""
    libc, new_network = ctypes.CDLL(None), 0x40000000
    require(sys.platform == "linux", "third-party hosts are tested only on Linux")
    with open("/proc/thread-self/ns/net") as original:
        require(libc.unshare(new_network) == 0, "run as root, so that hosts can be cut off from the network")
        try:
            with socket.socket() as control:
                set_flags, up = 0x8914, 1
                fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up))
            yield
        finally:
            libc.setns(original.fileno(), new_network)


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


@pytest.fixture(scope="session")
def postgres_cluster():
    with Postgres() as cluster:
        yield cluster


@pytest.fixture
def postgres(postgres_cluster):
    """The cluster, with an empty database at `url`."""
    postgres_cluster.new_database()
    return postgres_cluster
