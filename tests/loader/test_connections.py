"""The client and the loader follow the environment's proxies and certificate authorities, as `requests` does."""

import base64
import os
import socket
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
import requests
import urllib3

from scenebox import InvalidInput, SceneBoxError, Unavailable
from scenebox.clients import SceneEngineClient
from scenebox.connections import pool_for
from tests.support.store import numbered_samples, numbers_in
from tests.support.tls import Authority, Relay

CA_VARIABLES = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"]


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    """Forget this machine's own settings, and fail a test that looks up a host which only the proxy knows."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name in CA_VARIABLES:
            monkeypatch.delenv(name)
    getaddrinfo = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        assert host in ("localhost", "127.0.0.1"), f"{host} was not reached through the proxy"
        return getaddrinfo("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture
def relay(authority):
    """Return a function that starts a `Relay`."""
    with ExitStack() as stack:
        yield lambda tls, target=None: stack.enter_context(Relay(authority.server_context if tls else None, target))


@pytest.fixture(params=["client", "loader"])
def service(request):
    """Return the port of a server or of a store, and a function that uses it at another URL."""
    if request.param == "client":
        server = request.getfixturevalue("server")
        server.resume()
        request.getfixturevalue("settings").ALLOWED_HOSTS = ["*"]

        def use_server(url):
            assert "PUBLIC KEY" in SceneEngineClient(server.token, url).public_key()

        return urlsplit(server.url).port, use_server
    store = request.getfixturevalue("store")

    def use_store(url):
        store.url = url
        assert numbers_in(store.pack(numbered_samples(30)).batches(10)) == list(range(30))

    return store.server_port, use_store


@pytest.mark.parametrize("variable", CA_VARIABLES)
def test_a_private_authority_is_trusted_once_it_is_named(service, relay, authority, monkeypatch, variable):
    port, use = service
    monkeypatch.setenv(variable, str(authority.path))
    use(f"https://localhost:{relay(True, port).port}")


@pytest.mark.parametrize("fault", ["authority", "host name", "proxy"])
def test_a_certificate_that_cannot_be_verified_is_not_tried_again(service, relay, authority, monkeypatch, fault):
    port, use = service
    front = relay(True, None if fault == "proxy" else port)
    url = f"https://localhost:{front.port}"
    if fault == "host name":
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.path))
        url = f"https://127.0.0.1:{front.port}"
    elif fault == "proxy":
        monkeypatch.setenv("HTTPS_PROXY", url)
        url = f"https://store.test:{port}"
    with pytest.raises(
        SceneBoxError, match=f"certificate of {urlsplit(url).hostname}.* set REQUESTS_CA_BUNDLE"
    ) as raised:
        use(url)
    assert not isinstance(raised.value, Unavailable)
    assert front.connections <= 2


def test_a_missing_file_of_authorities_is_named_and_matters_only_for_tls(service, monkeypatch, tmp_path):
    port, use = service
    monkeypatch.setenv("CURL_CA_BUNDLE", str(tmp_path / "gone.pem"))
    use(f"http://localhost:{port}")
    with pytest.raises(InvalidInput, match=r"CURL_CA_BUNDLE=.*gone\.pem"):
        use(f"https://localhost:{port}")


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(("variable", "proxy_scheme"), [("{}_proxy", "http"), ("ALL_PROXY", "https")])
def test_requests_go_through_the_proxy(service, relay, authority, monkeypatch, scheme, variable, proxy_scheme):
    port, use = service
    proxy = relay(proxy_scheme == "https")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority.path))
    monkeypatch.setenv(variable.format(scheme), f"{proxy_scheme}://me:p%40ss@localhost:{proxy.port}")
    use(f"{scheme}://store.test:{relay(True, port).port if scheme == 'https' else port}")
    assert proxy.heads and all(base64.b64encode(b"me:p@ss").decode() in head for head in proxy.heads)


@pytest.mark.parametrize(
    ("no_proxy", "host", "is_proxied"),
    [
        ("192.0.2.0/24", "192.0.2.7:9000", False),
        ("other.test, 192.0.2.0/25", "192.0.2.200", True),
        (".team.test", "store.team.test", False),
        ("store.test:9000", "store.test:9001", True),
        ("*", "store.test", False),
    ],
)
def test_no_proxy_means_what_it_does_to_requests(monkeypatch, no_proxy, host, is_proxied):
    monkeypatch.setenv("HTTP_PROXY", "localhost:9")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    url = f"http://{host}/"
    assert (
        isinstance(pool_for(url), urllib3.ProxyManager) == is_proxied == bool(requests.utils.get_environ_proxies(url))
    )


@pytest.mark.parametrize("proxy", ["ftp://me:secret@localhost:9", "http://me:secret@localhost:port", "http://"])
def test_an_unusable_proxy_is_refused_without_showing_its_password(monkeypatch, proxy):
    monkeypatch.setenv("ALL_PROXY", proxy)
    with pytest.raises(InvalidInput, match="HTTP_PROXY or ALL_PROXY") as raised:
        pool_for("http://store.test/")
    assert "secret" not in str(raised.value)
