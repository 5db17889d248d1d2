"""A daemon for a benchmark, with a home of its own and nothing on disk."""

import os
import tempfile
from contextlib import contextmanager

from tests.support import SERVE, Server


@contextmanager
def daemon():
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "ULLAGE_HOME": f"{home}/u"}
        server = Server(command=[*SERVE, "--memory"], env=environment)
        try:
            yield server
        finally:
            server.close()
