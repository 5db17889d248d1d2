"""A Node project that has installed the packed tarball, beside the real SDKs."""

import json
import os
import shutil
import subprocess

import pytest

from tests.clients.editor_support import install_program
from tests.clients.python.http_support import daemon, model, shared_home  # noqa: F401
from tests.support import ROOT, TIMEOUT, program, require

PACKAGE = ROOT / "clients/typescript"
APP = ROOT / "tests/clients/typescript/app"


def copy_with_linked_modules(source, target, modules):
    require((source / "node_modules").is_dir(), f"run: npm --prefix {source.relative_to(ROOT)} ci")
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("node_modules", "dist", "protocol.d.ts", "*.tgz"))
    modules.symlink_to(source / "node_modules")


@pytest.fixture(scope="session")
def app(tmp_path_factory):
    """Packed from a copy with nothing built, as in a new clone."""
    root = tmp_path_factory.mktemp("npm")
    package, app = root / "clone/clients/typescript", root / "user/app"
    copy_with_linked_modules(PACKAGE, package, package / "node_modules")
    (root / "clone/protocol").symlink_to(ROOT / "protocol")
    # One folder up, where Node finds the SDKs and npm leaves them alone.
    copy_with_linked_modules(APP, app, app.parent / "node_modules")
    (app / "package-lock.json").unlink()
    (app / "package.json").write_text(json.dumps({"type": "module"}))

    def npm(folder, *arguments):
        command = [program("npm"), "--offline", "--no-audit", "--no-update-notifier", *arguments]
        environment = {"PATH": os.environ["PATH"], "HOME": str(root), "ULLAGE_HOME": str(root / "u")}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr

    npm(package, "pack")
    npm(app, "install", *package.glob("ullage-*.tgz"))
    return app


@pytest.fixture
def ullage(tmp_path, monkeypatch):
    """The `ullage` on PATH. The id of the last server that it started is in `server.pid`, beside it."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return install_program(tmp_path)


@pytest.fixture
def node(app, ullage):
    """Runs Node in the project, and gives the JSON on each line that it prints. Node has to exit by itself."""

    def node(*arguments, source=""):
        command = [program("node"), *arguments]
        done = subprocess.run(command, input=source, cwd=app, capture_output=True, text=True, timeout=TIMEOUT)
        assert done.returncode == 0, done.stderr
        node.stderr = done.stderr
        return [json.loads(line) for line in done.stdout.split("\n") if line]

    return node


@pytest.fixture
def script(node):
    """Runs JavaScript that has the package's exports, `show` to print JSON, and each keyword as a constant."""

    def script(source, **constants):
        prelude = [
            'import { Client, Disconnected, UllageError, ullageFetch } from "ullage";',
            'import { readFileSync } from "node:fs";',
            "const show = (value) => console.log(JSON.stringify(value ?? null));",
            *(f"const {name} = {json.dumps(value, default=str)};" for name, value in constants.items()),
        ]
        return node("--input-type=module", source="\n".join([*prelude, source]))

    return script
