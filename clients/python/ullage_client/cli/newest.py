"""`ullage newest`: the path of this folder's newest transcript."""

import os
import sys
from argparse import ArgumentParser, Namespace

from ullage_client.cli.inputs import newest_transcript
from ullage_client.status import SUCCESS


def configure(parser: ArgumentParser) -> None:
    """It takes no options."""


def run(args: Namespace) -> int:
    # Bytes, so that a program gets the exact name whatever the locale.
    sys.stdout.buffer.write(os.fsencode(newest_transcript().path) + b"\n")
    return SUCCESS
