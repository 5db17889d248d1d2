"""Reports too large for a model's context go to a file, of which only the newest few are kept."""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from ullage_protocol.locations import ullage_home

MAX_BYTES = 51_200
MAX_LINES = 2_000
KEPT_REPORTS = 10
_PREFIX = "report-"


def inline_or_filed(report: bytes) -> str:
    """The report itself, or an envelope that names its file. Compact JSON is one line, so only bytes count."""
    if len(report) <= MAX_BYTES:
        return report.decode()
    envelope = {
        "truncated": True,
        "fullOutputPath": str(_file(report)),
        "totalLines": 1,
        "totalBytes": len(report),
        "maxLines": MAX_LINES,
        "maxBytes": MAX_BYTES,
    }
    return json.dumps(envelope, separators=(",", ":"))


def _file(report: bytes) -> Path:
    reports = Path(ullage_home() or platformdirs.user_cache_dir("ullage", appauthor=False)) / "reports"
    reports.mkdir(0o700, parents=True, exist_ok=True)
    with suppress(FileNotFoundError):  # Another server is pruning too.
        newest_first = sorted(reports.glob(f"{_PREFIX}*"), key=lambda folder: -folder.stat().st_mtime_ns)
        for folder in newest_first[KEPT_REPORTS - 1 :]:
            shutil.rmtree(folder, ignore_errors=True)
    path = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=reports)) / "context-usage-report.json"
    path.write_bytes(report)
    return path
