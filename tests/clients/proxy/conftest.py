import os
import subprocess

import pytest

from tests.clients.python.support import ULLAGE
from tests.stand_ins.streaming_provider import StreamingProvider
from tests.support import TIMEOUT
from ullage_client.warm_daemon import ask_if_running


class RunningProxy:
    def __init__(self, *arguments, **variables):
        self.process = subprocess.Popen(
            [*ULLAGE, "proxy", *arguments],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | variables,
            text=True,
        )
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.process.stderr.read()
        self.port = int(self.url.rpartition(":")[2])

    def stop(self):
        """Gives all that it printed after its URL."""
        self.process.terminate()
        return "".join(self.process.communicate(timeout=TIMEOUT))


@pytest.fixture(autouse=True)
def no_daemon_outlives_its_test(home):
    yield
    ask_if_running("daemon/stop")


@pytest.fixture
def upstream():
    with StreamingProvider() as provider:
        yield provider


@pytest.fixture
def start_proxy(upstream):
    started = []

    def start(*arguments, base_url=upstream.url, **variables):
        started.append(RunningProxy("--upstream", base_url, *arguments, **variables))
        return started[-1]

    yield start
    for proxy in started:
        proxy.process.kill()
        proxy.process.wait()
