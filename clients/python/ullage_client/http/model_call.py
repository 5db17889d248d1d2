"""What happens to one request, whichever library sends it."""

import logging
from collections.abc import Callable, Mapping
from typing import TypeVar

from ullage_client.http import bodies, routes
from ullage_client.http.fitter import Fitter
from ullage_client.http.recording import Recording
from ullage_client.transport import Disconnected
from ullage_protocol.base import JsonObject
from ullage_protocol.errors import InvalidParams, NotFound, Tripwire, UllageError, Unavailable
from ullage_protocol.routes import ABOUT_THE_KEY, MAX_RETRIES, WARNING_CODES, WINDOW_HEADERS

T = TypeVar("T")
_log = logging.getLogger("ullage_client")
_READABLE = {"accept-encoding": "identity"}  # a compressed response could not be read as it passes


class ModelCall:
    """Call `prepare`, and send `body` with `added_headers` for as long as `should_resend` says so. Then call `accept`,
    and `finish` when the response is closed. Only `prepare` and `should_resend` block."""

    def __init__(self, fitter: Fitter, method: str, url: str, headers: Mapping[str, str], body: bytes) -> None:
        self._fitter, self._url, self._original = fitter, url, body
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._route = routes.route_of(method, url)
        # Stays None for a call that only counts tokens, which is neither observed nor reported.
        self._prepared: JsonObject | None = None
        self._observed: Recording | None = None
        self._retries = 0
        self.is_fitted = False
        self.is_only_charged = False  # it is not fitted, but its answer is wanted for the account
        self.body = body
        self.added_headers: dict[str, str] = {}

    def prepare(self) -> None:
        """Leaves the request unchanged if it cannot be fitted. Raises `UllageError` if it must not be sent at all."""
        if self._route.kind == "other":
            return self._check()
        try:
            self._fitter.ask_about_guard()
            self._fit()
        except Tripwire:
            raise
        except UllageError as error:
            if self._fitter.has_guard:
                if isinstance(error, Disconnected | Unavailable):
                    raise _unchecked(error) from None
                self._check()
            if self._route.kind != "count":
                self._fitter.warn_once(f"ullage is sending a request unchanged. {error.message}")
                _notify(self._fitter.on_unfitted, self._route.name)
                self.is_only_charged = bool(self._fitter.on_charge) and not routes.is_signed(self._url, self._headers)
                self.added_headers = dict(_READABLE) if self.is_only_charged else {}
        return None

    def should_resend(self, status: int, response: Recording) -> bool:
        """For a response that may be an error. If fitting again helps, `body` is the request fitted anew."""
        if self._prepared is None or status in ABOUT_THE_KEY:
            return False
        refused = self.body
        try:
            observed = self._observe(status, response)
            helps = observed.get("retry", observed["overflow"])
            if helps or response.is_whole:
                self._observed = response
                self._charge(observed)
            if note := observed.get("note"):
                self._fitter.warn_once(f"ullage read the provider's error. {note}")
            if not helps or self._retries == MAX_RETRIES:
                return False
            self._fit(after_overflow=observed["overflow"])
        except UllageError as error:
            self._fitter.warn_once(f"ullage is passing on the provider's error. {error.message}")
            return False
        self._retries += 1
        return self.body != refused

    def accept(self) -> None:
        """The caller is about to get the response."""
        if self._prepared:
            _notify(self._fitter.on_call, self._prepared)

    def finish(self, status: int, response: Recording) -> None:
        if self._observed is response or status >= 300:
            return
        self._observed = response
        if self._prepared:
            self._fitter.daemon.tell("context/observe", self._report(status, response), self._charge)
        elif self.is_only_charged:
            known = {"conversationId": routes.conversation_id(self._headers), "url": routes.bare_url(self._url)}
            known["model"] = self._fitter.params.get("model") or bodies.model_in(self._original, self._headers)
            self._fitter.daemon.tell("context/unfitted", known | self._answer(status, response), self._charge)

    def _charge(self, result: JsonObject) -> None:
        if charge := result.get("charge"):
            _notify(self._fitter.on_charge, charge)

    def _check(self) -> None:
        """Guards a request that goes as it is."""
        try:
            for text in bodies.texts_to_check(self._original, self._headers) if self._original else ():
                params = {"text": text, "document": True, "guards": self._fitter.params.get("guards")}
                checked = self._fitter.daemon.ask("guard/check", params)
                if checked["verdict"] == "tripwire":
                    raise Tripwire(f"A guard tripped: {checked['reason']}. This request cannot be redacted.")
        except Tripwire:
            raise
        except UllageError as error:
            raise _unchecked(error) from None

    def _fit(self, *, after_overflow: bool = False) -> None:
        prepared = self._fitter.daemon.ask("context/prepare", self._params(after_overflow))
        for code, note in zip(prepared["noteCodes"], prepared["notes"], strict=False):
            if code in WARNING_CODES:
                self._fitter.warn_once(f"ullage fitted a request. {note}")
        request = prepared.pop("request", None)
        self.is_fitted, self._prepared = True, None if self._route.kind == "count" else prepared
        self.body = self._original if request is None else bodies.encode(request)
        self.added_headers = routes.merged_headers(self._headers, {**prepared["headers"], **_READABLE})

    def _params(self, after_overflow: bool) -> JsonObject:
        if self._route.kind == "unread":
            raise InvalidParams(f"ullage does not read calls to {self._route.name}.")
        if routes.is_signed(self._url, self._headers):
            raise InvalidParams("Its body is signed.")
        request, windows = bodies.read_object(self._original, self._headers), self._fitter.windows
        if_any = {
            "conversationId": routes.conversation_id(self._headers),
            "headers": {name: self._headers[name] for name in WINDOW_HEADERS if name in self._headers},
            "serverWindow": windows and windows.find(self._url, self._headers, request, afresh=after_overflow),
            "dryRun": self._route.kind == "count",
        }
        found = {name: value for name, value in if_any.items() if value}
        return {**found, **self._fitter.params, "request": request, "url": routes.bare_url(self._url)}

    def _observe(self, status: int, response: Recording) -> JsonObject:
        try:
            return self._fitter.daemon.ask("context/observe", self._report(status, response))
        except NotFound:
            # A new daemon has not heard of the call.
            self._fit()
            return self._fitter.daemon.ask("context/observe", self._report(status, response))

    def _report(self, status: int, response: Recording) -> JsonObject:
        assert self._prepared
        named = {key: self._prepared[key] for key in ("sessionId", "callId") if self._prepared[key]}
        return named | self._answer(status, response)

    def _answer(self, status: int, response: Recording) -> JsonObject:
        return {"response": {"status": status, "body": routes.without_keys(response.text(), self._url, self._headers)}}


def _unchecked(error: UllageError) -> UllageError:
    error.message = f"A guard is set, and the request could not be checked. {error.message}"
    error.args = (error.message,)
    return error


def _notify(listener: Callable[[T], object] | None, news: T) -> None:
    try:
        if listener:
            listener(news)
    except Exception:
        # An SDK would take it for a network fault, and pay for the same call again.
        _log.warning("ullage ignored an exception in a callback.", exc_info=True)
