import json
from pathlib import Path

import pytest

from tests.clients.python.http_support import daemon, model, shared_home  # noqa: F401
from tests.clients.python.support import REQUEST, pi_records
from tests.support import write_jsonl
from ullage_client.warm_daemon import ask_if_running


@pytest.fixture(autouse=True)
def no_daemon_outlives_its_test(home, monkeypatch):
    yield
    monkeypatch.setenv("ULLAGE_HOME", str(home))
    ask_if_running("daemon/stop")


@pytest.fixture
def request_file(tmp_path):
    path = tmp_path / "request.json"
    path.write_text(json.dumps(REQUEST))
    return path


@pytest.fixture
def transcript(tmp_path):
    return Path(write_jsonl(tmp_path / "pi.jsonl", pi_records()))
