"""The server process itself."""

from pydantic import Field

from ullage_protocol.base import Result


class DaemonStatus(Result):
    pid: int
    version: str
    build: str = Field(description="Differs between two installs of one version.")
    uptime_seconds: float
    hot_sessions: int
    store: str = Field(description="Where sessions are kept.")
    config: str = Field(description="The config file, which need not exist.")
    guards_appends: bool = Field(description="The config sets `guard_appends`, or cannot be read and may set it.")


class Stopping(Result):
    pid: int
