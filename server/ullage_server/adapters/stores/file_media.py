"""A session's large media, as one file for each, named by its hash."""

from contextlib import suppress
from pathlib import Path

from ullage_server.adapters.private_files import make_folder, write_atomically
from ullage_server.adapters.stores.journal import Media


def read_media(folder: Path, name: str) -> bytes | None:
    with suppress(FileNotFoundError):
        return (folder / name).read_bytes()
    return None


def write_media(folder: Path, media: Media) -> None:
    """Before the record that names it, so that no record is ever without its media. A damaged file is replaced."""
    for name, data in media.items():
        if read_media(folder, name) != data:
            make_folder(folder)
            write_atomically(folder / name, [data])
