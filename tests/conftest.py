import ctypes
import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.corpus import corpus_files
from tests.fork_server import ForkServer
from tests.postgres import Postgres
from tests.stand_ins.provider import Provider
from tests.support import ROOT, SERVE, TIMEOUT, Server, require
from ullage_client.warm_daemon import SUPPORTED, ask_if_running

# Everything else is dropped, so no API key, base URL or agent folder reaches a test.
KEPT_VARIABLES = {"PATH", "LANG", "LC_ALL", "TMPDIR", "SYSTEMROOT", "CI", "ULLAGE_CORPUS", "PYTEST_CURRENT_TEST"}
STARTING_ENVIRONMENT = dict(os.environ)
LEAST_TESTS_TO_FORK = 8
# Real agents and editors. Elsewhere, a long trial has the marker itself.
SLOW_FOLDERS = [
    ROOT / "tests" / name
    for name in ("agents", "local_servers", "clients/nvim", "clients/pi", "clients/typescript", "clients/vscode")
]


def pytest_configure():
    # A shell's background job starts with SIGINT ignored, and would pass that on to the programs that tests interrupt.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if any(map(item.path.is_relative_to, SLOW_FOLDERS)) and not item.get_closest_marker("more_agents"):
        item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def rule_cache(pytestconfig, tmp_path_factory):
    """Shared by all tests, workers and runs, because compiling the secret rules takes ten seconds."""
    cache = getattr(pytestconfig, "cache", None)
    folder = cache.mkdir("secret-rules") if cache else tmp_path_factory.mktemp("secret-rules")
    folder.chmod(0o700)
    return folder


class SharedServer:
    """One process for many tests, because each start takes two seconds. Its home is emptied between them.

    It is never forked. So it imports only what a user's would, and its hash seed differs from that of `start_server`.
    """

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


@pytest.fixture(scope="session")
def popen(request, tmp_path_factory, rule_cache):
    """`subprocess.Popen`, or one that forks servers if the run starts enough of them to repay the loading."""
    users = sum("popen" in item.fixturenames for item in request.session.items)
    if sys.platform != "linux" or users < LEAST_TESTS_TO_FORK or "ULLAGE_NO_FORK" in STARTING_ENVIRONMENT:
        yield subprocess.Popen
        return
    user_home = str(tmp_path_factory.mktemp("h"))
    kept = {name: value for name, value in STARTING_ENVIRONMENT.items() if name in KEPT_VARIABLES}
    forks = ForkServer(kept | {"HOME": user_home, "ULLAGE_HOME": user_home, "KF_RULE_CACHE_DIR": str(rule_cache)})
    yield forks.popen
    forks.stop()


@pytest.fixture
def start_server(popen):
    """Starts `ullage serve` processes, and ends them after the test. `popen=subprocess.Popen` rules out a fork."""
    servers = []

    def start(**options):
        servers.append(Server(**{"popen": popen} | options))
        return servers[-1]

    yield start
    for server in servers:
        server.kill()


@pytest.fixture
def warm_daemon(home, start_server):
    """Already listening, so that the test's commands need not start one."""
    daemon, deadline = start_server(command=[*SERVE, "--listen"]), time.monotonic() + TIMEOUT
    while SUPPORTED and not ask_if_running("daemon/status"):
        assert daemon.process.poll() is None and time.monotonic() < deadline, daemon.stderr()
        time.sleep(0.01)
    yield
    ask_if_running("daemon/stop")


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
