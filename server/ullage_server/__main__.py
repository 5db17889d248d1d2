"""Starts the server, on stdio or as the warm daemon."""

import argparse
import gc
import sys
from contextlib import suppress

from ullage_server.rpc.stdio import claim_stdout


def main() -> int:
    parser = argparse.ArgumentParser("ullage serve", description="Speak JSON-RPC on stdin and stdout.")
    parser.add_argument("--memory", action="store_true", help="keep sessions in memory, not on disk")
    parser.add_argument("--stdio", action="store_true", help="the default; accepted because editors pass it")
    parser.add_argument("--listen", action="store_true", help="be the warm daemon, on the user's private socket")
    arguments = parser.parse_args()
    output = claim_stdout()  # before any library can print
    gc.disable()  # imports make many objects and little garbage

    import anyio

    from ullage_protocol.errors import UllageError, Unreadable
    from ullage_server.adapters.file_store import FileStore
    from ullage_server.adapters.memory_store import MemoryStore
    from ullage_server.adapters.transcript_files import TranscriptFiles
    from ullage_server.config import ConfigFile, DaemonConfig, config_path, store_folder
    from ullage_server.rpc.process import Process
    from ullage_server.runtime.workspace import Workspace

    gc.freeze()
    gc.enable()
    config_file = ConfigFile(config_path())
    in_memory, idle_seconds = arguments.memory, DaemonConfig().idle_seconds
    with suppress(Unreadable):  # each request reports it
        in_memory |= config_file.config().store.kind == "memory"
        idle_seconds = config_file.config().daemon.idle_seconds
    store = MemoryStore() if in_memory else FileStore(store_folder())
    process = Process(Workspace(store, TranscriptFiles(), config_file.preferences), str(config_file.path))
    try:
        return anyio.run(process.listen, idle_seconds) if arguments.listen else anyio.run(process.serve_stdio, output)
    except UllageError as error:
        print(f"ullage: {error.message}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        sys.exit(main())
    sys.exit(130)
