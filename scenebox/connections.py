"""Creates urllib3 connection pools that take their proxy and certificates from the environment, as `requests` does."""

import ipaddress
import os
import ssl
from typing import Any
from urllib.parse import urlsplit

import requests.adapters
import requests.utils
import urllib3
from urllib3.util.ssl_match_hostname import CertificateError

from scenebox.errors import InvalidInput, SceneBoxError

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE")


def pool_for(url: str, **options: Any) -> urllib3.PoolManager:
    """Return a pool that reaches this URL's host, through a proxy if one is configured. Loopback is never proxied.

    Raises:
        InvalidInput: The environment names a proxy or a file of certificates that cannot be used.
    """
    proxy = _find_proxy(url)
    if any(address.lower().startswith("https:") for address in (url, proxy)):
        # All connections share one context, since loading the certificates costs more than a handshake.
        options["ssl_context"] = _create_ssl_context()
    if not proxy:
        return urllib3.PoolManager(**options)
    username, password = requests.utils.get_auth_from_url(proxy)
    try:
        if proxy.lower().startswith("socks"):
            return requests.adapters.SOCKSProxyManager(proxy, username=username, password=password, **options)
        headers = requests.adapters.HTTPAdapter().proxy_headers(proxy)
        return urllib3.ProxyManager(
            proxy, proxy_headers=headers, proxy_ssl_context=options.get("ssl_context"), **options
        )
    except ValueError:
        raise _unusable_proxy(url) from None


def raise_if_untrusted(error: BaseException, url: str) -> None:
    """Raise an error that says what to set if this one is about a certificate, because no retry would help."""
    pending = [error]
    while pending:
        cause = pending.pop()
        if isinstance(cause, ssl.SSLCertVerificationError | CertificateError):
            reason = str(getattr(cause, "verify_message", cause)).rstrip(".")
            proxy = ", or of its proxy," if _find_proxy(url) else ""
            variable = _find_ca_variable()
            trusted = f"{variable}={os.environ[variable]}" if variable else "this system's authorities"
            raise SceneBoxError(
                f"The certificate of {urlsplit(url).hostname}{proxy} cannot be verified with {trusted}: {reason}. "
                "If a private authority signed it, set REQUESTS_CA_BUNDLE to a PEM file with that one's certificate."
            ) from None
        # urllib3 keeps the errors that it wraps in either place.
        pending += [inner for inner in (*cause.args, getattr(cause, "reason", None)) if isinstance(inner, Exception)]


def _find_proxy(url: str) -> str:
    """Return the URL of the proxy for this one, or "" if there is none."""
    if _is_loopback(urlsplit(url).hostname or ""):
        return ""
    try:
        proxy = requests.utils.select_proxy(url, requests.utils.get_environ_proxies(url))
    except ValueError:
        return ""  # The request will say what is wrong with the URL.
    if not proxy:
        return ""
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    try:
        if urllib3.util.parse_url(proxy).host:
            return proxy
    except ValueError:
        pass
    raise _unusable_proxy(url)


def _unusable_proxy(url: str) -> InvalidInput:
    # The message leaves the proxy's URL out, since it may have a password.
    parts = urlsplit(url)
    return InvalidInput(
        f"The proxy in {parts.scheme.upper()}_PROXY or ALL_PROXY must be an http:// or https:// URL, or a socks5:// "
        f"one with PySocks installed. To go without it, add {parts.hostname} to NO_PROXY."
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _find_ca_variable() -> str | None:
    return next(filter(os.environ.get, _CA_VARIABLES), None)


def _create_ssl_context() -> ssl.SSLContext:
    """Return a context that trusts the authorities that the environment names, or else the system's."""
    context = urllib3.util.create_urllib3_context()
    variable = _find_ca_variable()
    if variable in (None, "SSL_CERT_FILE"):  # OpenSSL itself reads that one, together with SSL_CERT_DIR.
        context.load_default_certs()
        if not variable and not context.get_ca_certs():  # Python on macOS comes without any.
            context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
        return context
    path = os.environ[variable]
    try:
        context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
    except OSError as error:
        raise InvalidInput(f"{variable}={path} must be a PEM file of certificates: {error.strerror}.") from None
    return context
