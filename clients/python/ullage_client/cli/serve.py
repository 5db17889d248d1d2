"""`ullage serve`: hands this process over to the server."""

import os
import sys
from argparse import Namespace

from ullage_client.transport import SERVER_COMMAND


def run(args: Namespace) -> int:
    # Editors add --stdio to any language server's command line.
    command = [*SERVER_COMMAND, *(option for option in args.server_options if option != "--stdio")]
    if sys.platform != "win32":
        os.execv(command[0], command)
    # On Windows, exec would start another process and end the one that the editor watches.
    import subprocess

    return subprocess.call(command)
