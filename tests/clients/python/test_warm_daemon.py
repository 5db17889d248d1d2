import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.clients.python.support import (
    assert_light,
    complaint,
    output,
    printed_and_imported,
    result,
    unix_only,
    wait_until,
)
from tests.support import TIMEOUT
from ullage_protocol import locations

pytestmark = unix_only


def serving_pid(*flags, **options):
    """Of the server that an ordinary command reaches."""
    return result("call", "daemon/status", *flags, **options)["pid"]


def test_status_and_stop_start_nothing():
    assert output("daemon", "status") == output("daemon", "stop") == "The daemon is not running.\n"
    assert result("daemon", "status") is None


def test_one_detached_private_daemon_serves_until_stopped():
    pid = serving_pid()
    assert serving_pid() == os.getsid(pid) == pid
    assert f"pid {pid}" in output("daemon", "status")
    folder = Path(locations.socket_path()).parent
    assert folder.stat().st_mode & 0o077 == (folder / "daemon.log").stat().st_mode & 0o077 == 0
    assert f"pid {pid}" in output("daemon", "stop")
    assert serving_pid() != pid


def test_opting_out():
    assert serving_pid("--no-daemon") != serving_pid(env={"ULLAGE_NO_DAEMON": "1"})
    output("--no-daemon", "sessions")
    assert result("daemon", "status") is None


def test_commands_that_start_together_share_one_daemon():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: serving_pid(), range(4)))) == 1


def test_a_killed_daemon_is_replaced():
    pid = serving_pid()
    os.kill(pid, signal.SIGKILL)
    assert serving_pid() != pid


def test_an_idle_daemon_leaves(home):
    (home / "config.toml").write_text("[daemon]\nidle_seconds = 1\n")
    pid = serving_pid()
    wait_until(lambda: not os.path.exists(locations.socket_path()))
    assert serving_pid() != pid


def test_a_relative_home_survives_the_change_of_folder(home):
    pid = serving_pid(cwd=home.parent, env={"ULLAGE_HOME": home.name})
    assert result("daemon", "status")["pid"] == pid


@pytest.mark.parametrize("leaving", [False, True], ids=["outdated", "exiting"])
def test_a_daemon_that_is_outdated_or_exiting_is_replaced(leaving):
    path, asked = locations.socket_path(), []

    def serve():
        while os.path.exists(path):
            with listener.accept()[0] as peer, peer.makefile("rb") as lines:
                request = json.loads(lines.readline())
                asked.append(request["method"])
                if leaving or request["method"] == "daemon/stop":
                    os.unlink(path)
                if not leaving:
                    peer.sendall(json.dumps({"id": request["id"], "result": {"pid": 0, "build": "0"}}).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path)
        listener.listen()
        listener.settimeout(TIMEOUT)
        threading.Thread(target=serve, daemon=True).start()
        assert serving_pid() > 0
    assert asked == (["daemon/status"] if leaving else ["daemon/status", "daemon/stop"])


@pytest.mark.parametrize("flags", [[], ["--no-daemon"]])
def test_a_failed_start_is_explained(tmp_path, flags):
    (tmp_path / "pydantic.py").write_text("raise ImportError('a broken install')")
    assert "a broken install" in complaint("sessions", *flags, env={"PYTHONPATH": str(tmp_path)})


def test_the_warm_snapshot_imports_only_the_standard_library(transcript):
    output("snapshot", transcript)
    gauge, modules = printed_and_imported("snapshot", transcript)
    assert "headroom" in gauge
    assert_light(modules)
