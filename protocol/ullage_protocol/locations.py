"""Where a client and the warm daemon find each other."""

# os.path, because pathlib costs a one-shot command several milliseconds to import.

import os
import stat
import zlib

from ullage_protocol import VERSION
from ullage_protocol.errors import Unwritable

# sockaddr_un holds 104 bytes on macOS and 108 on Linux.
_MAX_SOCKET_PATH = 100
_SOCKET_NAME = "daemon.sock"
_FOLDER_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME")


def ullage_home() -> str | None:
    home = os.environ.get("ULLAGE_HOME")
    return os.path.abspath(os.path.expanduser(home)) if home else None


def socket_path() -> str:
    """The daemon's socket, in a folder that this call makes and that only this user can enter. Unix only."""
    home = ullage_home()
    if home and len(os.fsencode(os.path.join(home, "run", _SOCKET_NAME))) <= _MAX_SOCKET_PATH:
        folder = os.path.join(home, "run")
    else:
        # One daemon for each store and config.
        identity = home or "\0".join(os.environ.get(name, "") for name in _FOLDER_VARIABLES)
        name = f"ullage-{os.getuid()}-{zlib.crc32(os.fsencode(identity)):08x}"
        bases = (os.environ.get("XDG_RUNTIME_DIR", ""), os.environ.get("TMPDIR", ""))
        room = _MAX_SOCKET_PATH - len(name) - len(_SOCKET_NAME) - 2
        usable = (base for base in bases if os.path.isdir(base) and len(os.fsencode(base)) <= room)
        folder = os.path.join(next(usable, "/tmp"), name)
    _make_private(folder)
    return os.path.join(folder, _SOCKET_NAME)


def _make_private(folder: str) -> None:
    try:
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)
        status = os.lstat(folder)
    except OSError as error:
        raise Unwritable(f"Cannot make {folder} for the daemon: {error.strerror}. Try --no-daemon.") from None
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise Unwritable(f"{folder} is not private to this user. Remove it, or use --no-daemon.")


def build_id() -> str:
    """Changes with every install or edit, because installs by path or git URL share a version number."""
    protocol = os.path.dirname(__file__)
    parent = os.path.dirname(protocol)
    folders = [protocol, os.path.join(parent, "ullage_server"), os.path.join(parent, "..", "server", "ullage_server")]
    stamps = [protocol]
    while folders:
        try:
            entries = list(os.scandir(folders.pop()))
        except OSError:
            continue
        folders += [entry.path for entry in entries if entry.is_dir() and entry.name != "__pycache__"]
        stamps += [f"{entry.name}{entry.stat().st_mtime_ns}" for entry in entries if entry.name.endswith(".py")]
    return f"{VERSION}+{zlib.crc32(os.fsencode(''.join(sorted(stamps)))):08x}"
