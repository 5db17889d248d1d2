"""Starts the server: on stdio, as the warm daemon, or as a worker."""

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
    parser.add_argument("--worker", action="store_true", help="serve queued runs until stopped")
    arguments = parser.parse_args()
    output = claim_stdout()  # before any library can print
    gc.disable()  # imports make many objects and little garbage

    import anyio

    from ullage_protocol.errors import UllageError, Unreadable
    from ullage_server.adapters.stores.memory_store import MemoryStore
    from ullage_server.adapters.transcripts.transcript_files import TranscriptFiles
    from ullage_server.config import Config, ConfigFile, backend_for, config_path, rows_for, stores_for
    from ullage_server.rpc.process import Process
    from ullage_server.runtime.agents.runs import Runs
    from ullage_server.runtime.core.workspace import Workspace

    gc.freeze()
    gc.enable()
    # Conversations are many small objects that live long, and a full collection stops every request.
    gc.set_threshold(2000, 1, 2000)
    sys.setswitchinterval(0.0002)  # so that a thread at work holds up other requests only briefly
    try:
        config_file = ConfigFile(config_path())
        try:
            config = config_file.config()
        except Unreadable:
            if arguments.worker:
                raise
            config = Config()  # each request reports it
        config_file.hold_stores(config)
        stores = stores_for(config)
        kind = config.store.kind or ("postgres" if config.store.url else "files")
        store = stores["memory" if arguments.memory else kind]
        preferences = config_file.preferences, config_file.last_good_preferences
        workspace = Workspace(store, stores, TranscriptFiles(), *preferences, rows_for(store), MemoryStore)
        runs = Runs(workspace, backend_for(config, is_worker=arguments.worker))
        process = Process(workspace, runs, str(config_file.path))
        if arguments.worker:
            return anyio.run(process.work)
        if arguments.listen:
            return anyio.run(process.listen, config.daemon.idle_seconds)
        return anyio.run(process.serve_stdio, output)
    except UllageError as error:
        print(f"ullage: {error.message}", file=sys.stderr)
        return 2
    finally:
        gc.freeze()  # or leaving would first walk every object


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        sys.exit(main())
    sys.exit(130)
