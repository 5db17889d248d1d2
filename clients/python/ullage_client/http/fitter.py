"""What the calls of one client share."""

import logging
import os
import re
from contextlib import suppress

import platformdirs

from ullage_client.http import routes
from ullage_client.http.daemon_link import DaemonLink
from ullage_client.http.options import Options, prepare_params
from ullage_client.http.windows import SendProbe, Windows
from ullage_protocol.errors import InvalidParams, UllageError
from ullage_protocol.locations import ullage_home
from ullage_protocol.routes import CHECKED_METHODS

_log = logging.getLogger("ullage_client")
_PATIENCE_SECONDS, _PATIENCE_WITH_SUMMARIZER_SECONDS = 60, 600
_MAX_REMEMBERED_WARNINGS = 1000


class Fitter:
    def __init__(self, options: Options, send_probe: SendProbe | None = None) -> None:
        self.params = prepare_params(options)
        self.on_call, self.on_unfitted = options.get("on_call"), options.get("on_unfitted")
        self.on_charge = options.get("on_charge")
        self.windows = Windows(send_probe) if send_probe and "contextWindow" not in self.params else None
        self.daemon = DaemonLink(_PATIENCE_WITH_SUMMARIZER_SECONDS if options.get("summarizer") else _PATIENCE_SECONDS)
        self._config_sets_guard: bool | None = None
        self._warned: set[str] = set()
        if "guards" in self.params and "guardAppends" not in self.params and not self._has_guard_now():
            raise InvalidParams(
                "Naming guards does not turn them on. Set guard_appends (--guard-appends) to redact or reject."
            )

    def takes(self, method: str, url: str) -> bool:
        """False for a request that passes untouched. It may block."""
        return routes.route_of(method, url).kind != "other" or (method in CHECKED_METHODS and self._has_guard_now())

    def ask_about_guard(self) -> None:
        """Asked before each call, because the answer matters most once the daemon can no longer give it."""
        if "guardAppends" not in self.params:
            self._config_sets_guard = self.daemon.ask("daemon/status", {})["guardsAppends"]

    @property
    def has_guard(self) -> bool:
        """In doubt, true: a refused request can be sent again, but a secret cannot be called back."""
        if "guardAppends" in self.params:
            return bool(self.params["guardAppends"] != "off")
        return _may_have_config() if self._config_sets_guard is None else self._config_sets_guard

    def _has_guard_now(self) -> bool:
        with suppress(UllageError):
            self.ask_about_guard()
        return self.has_guard

    def warn_once(self, message: str) -> None:
        """Warnings that differ only in their figures count as one."""
        gist = re.sub(r"\d[\d,.]*", "0", message)
        if gist not in self._warned:
            if len(self._warned) >= _MAX_REMEMBERED_WARNINGS:
                self._warned.clear()
            self._warned.add(gist)
            _log.warning("%s", message)


def _may_have_config() -> bool:
    try:
        os.stat(os.path.join(ullage_home() or platformdirs.user_config_dir("ullage", appauthor=False), "config.toml"))
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)
    return True
