"""A PostgreSQL cluster of the tests' own, on loopback."""

import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile

from tests.support import require


class Postgres:
    def __enter__(self):
        found = max(glob.glob("/usr/lib/postgresql/*/bin/pg_ctl"), default=None) or shutil.which("pg_ctl")
        require(found, "install PostgreSQL's server to run this test")
        self._programs, self._folder, self._names = (
            os.path.dirname(os.path.realpath(found)),
            tempfile.mkdtemp(),
            itertools.count(),
        )
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self._run("initdb", "-D", "data", "-U", "ullage", "-A", "trust", "--no-sync", "-E", "UTF8", "--no-locale")
        self.start()
        return self

    def __exit__(self, *exception):
        self.crash()
        shutil.rmtree(self._folder)

    def _run(self, program, *arguments):
        command = [f"{self._programs}/{program}", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, env={}, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "-D", "data", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k ''", "-w", "start")

    def crash(self):
        self._run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")

    def new_database(self):
        name = f"test{next(self._names)}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self._port), "-U", "ullage", name)
        self.url = f"postgresql://ullage:unused-password@127.0.0.1:{self._port}/{name}"
