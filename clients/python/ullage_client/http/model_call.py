"""What happens to one call of a model, whichever library sends it."""

import json
import logging
from collections.abc import Mapping

from ullage_client.http import routes
from ullage_client.http.fitter import Fitter
from ullage_client.http.recording import Recording
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams, Tripwire, UllageError
from ullage_protocol.routes import ABOUT_THE_KEY, MAX_RETRIES, WARNING_CODES

_log = logging.getLogger("ullage_client")


class ModelCall:
    """Call `prepare`, and send `body` with `added_headers` for as long as `should_resend` says so. Then call `accept`,
    and `finish` when the response is closed. Only `prepare` and `should_resend` block."""

    def __init__(self, fitter: Fitter, method: str, url: str, headers: Mapping[str, str], body: bytes) -> None:
        self._fitter, self._url, self._original = fitter, url, body
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._prepared: JsonObject | None = None
        self._observed: Recording | None = None
        self._route = routes.route_of(method, url)
        self._retries = 0
        self.body = body
        self.added_headers: dict[str, str] = {}

    @property
    def is_fitted(self) -> bool:
        return self._prepared is not None

    def prepare(self) -> None:
        """Leaves the request unchanged if it cannot be fitted. Raises `UllageError` if it must not be sent at all."""
        try:
            if self._route.kind == "count":
                self._check()
            else:
                self._fit()
        except Tripwire:
            raise
        except UllageError as error:
            if self._fitter.has_guard:
                error.message = f"A guard is set, and the request could not be checked and fitted. {error.message}"
                error.args = (error.message,)
                raise
            self._fitter.warn_once(f"ullage is sending a request unchanged. {error.message}")

    def should_resend(self, status: int, response: Recording) -> bool:
        """For a response that may be an error. After an overflow, `body` is the request fitted anew."""
        if self._prepared is None or status in ABOUT_THE_KEY:
            return False
        try:
            observed = self._fitter.daemon.ask("context/observe", self._report(status, response))
            if observed["overflow"] or response.is_whole:
                self._observed = response
            if not observed["overflow"] or self._retries == MAX_RETRIES:
                return False
            refused = self.body
            self._fit()
        except UllageError as error:
            _log.warning("ullage is passing on the provider's error. %s", error.message)
            return False
        self._retries += 1
        return self.body != refused

    def accept(self) -> None:
        """The caller is about to get the response."""
        if self._prepared and self._fitter.on_call:
            try:
                self._fitter.on_call(self._prepared)
            except Exception:
                # An SDK would take it for a network fault, and pay for the same call again.
                _log.warning("ullage ignored an exception in on_call.", exc_info=True)

    def finish(self, status: int, response: Recording) -> None:
        if self._prepared and self._observed is not response and status < 300:
            self._observed = response
            self._fitter.daemon.tell("context/observe", self._report(status, response))

    def _check(self) -> None:
        params = {"text": _encode(self._read_json()).decode(), "document": True}
        checked = self._fitter.daemon.ask("guard/check", params | {"guards": self._fitter.params.get("guards")})
        if checked["verdict"] == "tripwire":
            raise Tripwire(f"A guard tripped: {checked['reason']}. A request to this path cannot be redacted.")

    def _fit(self) -> None:
        self._fitter.ask_about_guard()
        if self._route.kind == "unread":
            raise InvalidParams("ullage does not read this API.")
        if routes.is_signed(self._url, self._headers):
            raise InvalidParams("Its body is signed.")
        if self._headers.get("content-encoding", "identity") != "identity":
            raise InvalidParams("Its body is compressed.")
        params = {**self._fitter.params, "request": self._read_json(), "url": routes.bare_url(self._url)}
        if from_headers := routes.conversation_id(self._headers):
            params.setdefault("conversationId", from_headers)
        self._prepared = prepared = self._fitter.daemon.ask("context/prepare", params)
        for code, note in zip(prepared["noteCodes"], prepared["notes"], strict=False):
            if code in WARNING_CODES:
                self._fitter.warn_once(f"ullage fitted a request. {note}")
        request = prepared.pop("request", None)
        self.body = self._original if request is None else _encode(request)
        # A compressed response could not be read as it passes.
        self.added_headers = routes.merged_headers(
            self._headers, {**prepared["headers"], "accept-encoding": "identity"}
        )

    def _read_json(self) -> JsonObject:
        try:
            request = json.loads(self._original)
        except (ValueError, RecursionError):
            request = None
        if not isinstance(request, dict):
            raise InvalidParams("Its body is not a JSON object.")
        return request

    def _report(self, status: int, response: Recording) -> JsonObject:
        assert self._prepared
        body = routes.without_keys(response.text(), self._url, self._headers)
        named = {key: self._prepared[key] for key in ("sessionId", "callId") if self._prepared[key]}
        return named | {"response": {"status": status, "body": body}}


def _encode(request: JsonObject) -> bytes:
    # Half of a surrogate pair has no UTF-8, and its backslash escape is JSON's too.
    return json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
