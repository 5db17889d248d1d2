"""A bubblewrap sandbox for third-party agents: no network but loopback, no inherited variables, and no user's files."""

import shutil
import sys
from pathlib import Path

from tests.support import ROOT

HERE = Path(__file__).parent
PROGRAMS = [HERE / "node_modules/.bin", HERE / "optional/node_modules/.bin"]
HOME = Path("/home/trial")
SYSTEM = ["/usr", "/bin", "/lib", "/lib64", "/etc/passwd", "/etc/hosts", "/etc/alternatives", "/etc/ssl"]


def jailed(command, home):
    """The command line that runs `command` with the folder `home` as its HOME. Nothing else there outlasts it."""
    node = Path(shutil.which("node")).resolve().parent
    packages = [entry for entry in sys.path if entry.endswith("site-packages")]
    readable = [*SYSTEM, ROOT, sys.prefix, sys.base_prefix, node, node.parent / "lib", *packages]
    path = ":".join(map(str, [*PROGRAMS, node, "/usr/bin", "/bin"]))
    words = ["bwrap", "--unshare-net", "--unshare-pid", "--unshare-ipc", "--die-with-parent", "--new-session"]
    words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", home, HOME]
    for folder in readable:
        words += ["--ro-bind-try", folder, folder]
    words += ["--clearenv", "--chdir", ROOT]
    for name, value in {"PATH": path, "HOME": HOME, "ULLAGE_HOME": HOME / "ullage", "LANG": "C.UTF-8"}.items():
        words += ["--setenv", name, value]
    return [*map(str, words), *map(str, command)]
