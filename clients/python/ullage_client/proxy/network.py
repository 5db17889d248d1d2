"""Reaches the provider as the agent would have, and says why it could not."""

import logging
import os
import re
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.request import getproxies, proxy_bypass

import httpx2
from socksio import SOCKSError

from ullage_client.http.network import async_client
from ullage_client.proxy.variables import AUTHORITIES, CLIENT_CERTIFICATE, PROXY
from ullage_client.status import UsageError

# httpx2 lets the second through as it is.
FAILURES = (httpx2.TransportError, SOCKSError)
_SCHEMES = ("http", "https", "socks5", "socks5h")
_log = logging.getLogger("ullage_client")


class Network:
    """`from_settings` has the variables in the agent's own settings, which beat the environment."""

    def __init__(self, from_settings: Mapping[str, str]) -> None:
        self._variables = _usable({**os.environ, **from_settings})
        with self._environment():
            try:
                self.client = async_client(_tls_context())
            except (ValueError, httpx2.InvalidURL):
                raise UsageError("HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a valid URL.") from None

    @contextmanager
    def _environment(self) -> Iterator[None]:
        """httpx2 and urllib read their settings from nowhere else."""
        original = dict(os.environ)
        os.environ.clear()
        os.environ.update(self._variables)
        try:
            yield
        finally:
            os.environ.clear()
            os.environ.update(original)

    def describe_route(self, url: httpx2.URL) -> str:
        """The host, and the proxy on the way to it. Call it before any thread starts."""
        with self._environment():
            proxies = {} if proxy_bypass(url.netloc.decode()) else getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        address = proxy and httpx2.URL(proxy if "://" in proxy else f"http://{proxy}").netloc.decode()
        return url.netloc.decode() + (f" through the proxy at {address}" if address else "")


def _usable(variables: dict[str, str]) -> dict[str, str]:
    """Agents take some spellings that httpx2 does not."""
    for name, value in list(variables.items()):
        if name.lower() == "no_proxy":
            variables[name] = ",".join(value.replace(",", " ").split())
        elif re.fullmatch(PROXY, name.lower()):
            variables[name] = value = re.sub("^socks://", "socks5://", value)
            if "://" in value and value.partition("://")[0].lower() not in _SCHEMES:
                raise UsageError(f"ullage cannot use the proxy in {name}. It takes {', '.join(_SCHEMES)}.")
    return variables


def _tls_context() -> ssl.SSLContext:
    try:
        context = httpx2.create_ssl_context()
    except OSError as error:
        raise UsageError(f"Cannot read the certificates in SSL_CERT_FILE: {cause_of(error)}.") from None
    # Python 3.13 turns this on, and refuses many companies' authorities that the agents accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    for name in filter(os.environ.get, AUTHORITIES):
        try:
            context.load_verify_locations(os.environ[name])
        except OSError as error:
            _log.warning("Cannot read the certificates in %s: %s.", name, cause_of(error))
    certificate, key, passphrase = map(os.environ.get, CLIENT_CERTIFICATE)
    if certificate:
        try:
            # With no passphrase at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate, key or None, passphrase or "")
        except OSError as error:
            _log.warning("Cannot use the certificate in %s: %s.", CLIENT_CERTIFICATE[0], cause_of(error))
    return context


def cause_of(error: BaseException) -> str:
    """Made of the system's own words. The text of any other exception may quote a header."""
    for each in reversed(list(_chain(error))):
        if isinstance(each, ssl.SSLCertVerificationError):
            return (
                f"its certificate was refused ({each.verify_message}). "
                f"To trust another authority, name its file in {AUTHORITIES[0]}"
            )
        if isinstance(each, ssl.SSLError) and getattr(each, "reason", None):
            return f"TLS failed ({each.reason})"
        if isinstance(each, socket.gaierror):
            return f"the name was not found ({each.strerror})"
        if isinstance(each, OSError) and each.errno and not isinstance(each, ssl.SSLError):
            return os.strerror(each.errno)
    if isinstance(error, httpx2.ProxyError):
        return f"the proxy refused ({str(error)[:100]})"
    if isinstance(error, SOCKSError):
        return "the proxy does not speak SOCKS5"
    if isinstance(error, httpx2.TimeoutException):
        return "the connection timed out"
    if isinstance(error, httpx2.RemoteProtocolError):
        return "the connection was closed, or does not carry HTTP"
    return type(error).__name__


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__ or error.__context__
