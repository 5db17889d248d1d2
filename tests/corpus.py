"""Real transcripts and requests, from the folder in ULLAGE_CORPUS."""

import os
from pathlib import Path


def corpus_files(*patterns):
    """The matching files that hold something. Each pattern must find one, or a loop over them would check nothing."""
    folder, files = Path(os.environ["ULLAGE_CORPUS"]).resolve(), []
    for pattern in patterns:
        found = sorted(path for path in folder.glob(pattern) if path.is_file() and path.stat().st_size)
        if not found:
            raise FileNotFoundError(f"{folder} has no file that matches {pattern}, or only empty ones.")
        files += found
    return files
