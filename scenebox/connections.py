"""Creates urllib3 connection pools that honour the usual proxy environment variables."""

import ipaddress
import urllib.request
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3


def pool_for(url: str, **options: Any) -> urllib3.PoolManager:
    """Return a pool that reaches this URL's host, through a proxy if one is configured. Loopback is never proxied."""
    parts = urlsplit(url)
    proxy = urllib.request.getproxies().get(parts.scheme)
    if not proxy or _is_loopback(parts.hostname or "") or urllib.request.proxy_bypass(parts.netloc):
        return urllib3.PoolManager(**options)
    if "://" not in proxy:
        proxy = f"http://{proxy}"
    credentials = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=unquote(credentials)) if credentials else None
    return urllib3.ProxyManager(proxy, proxy_headers=headers, **options)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
