"""What happens to one call of a model, whichever library sends it."""

import json
import logging
from collections.abc import Mapping
from weakref import WeakValueDictionary

from ullage_client.http import routes
from ullage_client.http.daemon_link import DaemonLink
from ullage_client.http.options import Options, has_guard, prepare_params
from ullage_client.http.recording import Recording
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams, Tripwire, UllageError

_log = logging.getLogger("ullage_client")
_MAX_RETRIES = 2
_PATIENCE_SECONDS, _PATIENCE_WITH_SUMMARIZER_SECONDS = 60, 600
# These errors are never overflows, and may quote a part of the key.
_ABOUT_THE_KEY = (401, 403)
# How the daemon's note on a failed summarizer begins.
_NO_SUMMARY = "No summary"


class Fitter:
    """What the calls of one client share."""

    def __init__(self, options: Options) -> None:
        self.params = prepare_params(options)
        self.on_call = options.get("on_call")
        self.daemon = DaemonLink(_PATIENCE_WITH_SUMMARIZER_SECONDS if options.get("summarizer") else _PATIENCE_SECONDS)
        self.last_warning: str | None = None
        self.calls_by_session: WeakValueDictionary[str, ModelCall] = WeakValueDictionary()

    def takes(self, method: str, url: str) -> bool:
        """False for a request that passes untouched."""
        return method == "POST" and (
            routes.is_model_call(url) or (routes.is_only_checked(url) and has_guard(self.params))
        )


class ModelCall:
    """Call `prepare`, and send `body` with `added_headers` for as long as `should_resend` says so. Then call `accept`,
    and `finish` when the response is closed. Only `prepare` and `should_resend` block."""

    def __init__(self, fitter: Fitter, url: str, headers: Mapping[str, str], body: bytes) -> None:
        self._fitter, self._url, self._original = fitter, url, body
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._prepared: JsonObject | None = None
        self._observed: Recording | None = None
        self._is_overtaken = False
        self._retries = 0
        self.body = body
        self.added_headers: dict[str, str] = {}

    @property
    def is_fitted(self) -> bool:
        return self._prepared is not None

    def prepare(self) -> None:
        """Leaves the request unchanged if it cannot be fitted. Raises `UllageError` if it must not be sent at all."""
        try:
            if routes.is_only_checked(self._url):
                self._check()
            else:
                self._fit()
        except Tripwire:
            raise
        except UllageError as error:
            if has_guard(self._fitter.params):
                error.message = f"A guard is set, and the request could not be checked and fitted. {error.message}"
                error.args = (error.message,)
                raise
            if error.message != self._fitter.last_warning:
                _log.warning("ullage is sending a request unchanged. %s", error.message)
            self._fitter.last_warning = error.message
        else:
            self._fitter.last_warning = None

    def should_resend(self, status: int, response: Recording) -> bool:
        """For a response that may be an error. After an overflow, `body` is the request fitted anew."""
        if self._prepared is None or status in _ABOUT_THE_KEY:
            return False
        try:
            observed = self._fitter.daemon.ask("context/observe", self._report(status, response))
            if observed["overflow"] or response.is_whole:
                self._observed = response
            if not observed["overflow"] or self._retries == _MAX_RETRIES:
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
        if self._prepared and self._observed is not response and status < 300 and not self._is_overtaken:
            self._observed = response
            self._fitter.daemon.tell("context/observe", self._report(status, response))

    def _check(self) -> None:
        params = {"text": _encode(self._read_json()).decode(), "document": True}
        checked = self._fitter.daemon.ask("guard/check", params | {"guards": self._fitter.params.get("guards")})
        if checked["verdict"] == "tripwire":
            raise Tripwire(f"A guard tripped: {checked['reason']}. A request to this path cannot be redacted.")

    def _fit(self) -> None:
        if reason := routes.why_untouchable(self._url, self._headers):
            raise InvalidParams(reason)
        params = {**self._fitter.params, "request": self._read_json(), "url": routes.without_keys(self._url)}
        if from_headers := routes.conversation_id(self._headers):
            params.setdefault("conversationId", from_headers)
        self._prepared = prepared = self._fitter.daemon.ask("context/prepare", params)
        self._overtake(prepared["sessionId"])
        for note in prepared["notes"]:
            if note.startswith(_NO_SUMMARY):
                _log.warning("ullage compacted a request. %s", note)
        request = prepared.pop("request", None)
        self.body = self._original if request is None else _encode(request)
        # A compressed response could not be read as it passes.
        self.added_headers = routes.merged_headers(
            self._headers, {**prepared["headers"], "accept-encoding": "identity"}
        )

    def _overtake(self, session_id: str) -> None:
        """The usage in an earlier response that is still open would now be taken for this request's."""
        earlier = self._fitter.calls_by_session.get(session_id)
        if earlier and earlier is not self:
            earlier._is_overtaken = True
        self._fitter.calls_by_session[session_id] = self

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
        body = response.text()
        for key in routes.keys_in(self._url, self._headers):
            body = body.replace(key, "")
        return {"sessionId": self._prepared["sessionId"], "response": {"status": status, "body": body}}


def _encode(request: JsonObject) -> bytes:
    # Half of a surrogate pair has no UTF-8, and its backslash escape is JSON's too.
    return json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
