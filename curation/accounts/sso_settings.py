"""Reads the settings of single sign-on from the environment. It needs no Django, so the settings can import it."""

import ipaddress
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from scenebox.errors import InvalidInput

_PREFIX = "SCENEBOX_OIDC_"


@dataclass(frozen=True)
class Provider:
    """An OpenID Connect provider, and what its groups mean to the server."""

    issuer: str
    client_id: str
    client_secret: str = field(repr=False)
    name: str
    scopes: str
    groups_claim: str
    administrator_groups: frozenset[str]
    allowed_groups: frozenset[str]
    """If there are any, only their members and the administrators may sign in."""


def read_provider(environment: Mapping[str, str]) -> Provider | None:
    """Return the provider that the variables describe, or None if single sign-on is off."""

    def read(name: str) -> str:
        return environment.get(_PREFIX + name, "").strip()

    def read_groups(name: str) -> frozenset[str]:
        return frozenset(filter(None, map(str.strip, read(name).split(","))))

    required = {name: read(name) for name in ("ISSUER", "CLIENT_ID", "CLIENT_SECRET")}
    if not any(required.values()):
        return None
    if missing := [_PREFIX + name for name, value in required.items() if not value]:
        raise InvalidInput(f"Single sign-on also needs {' and '.join(missing)}.")
    if not _is_secure(required["ISSUER"]):
        raise InvalidInput(f"{_PREFIX}ISSUER must be an https:// address, or an http:// one on this machine.")
    return Provider(
        issuer=required["ISSUER"].removesuffix("/.well-known/openid-configuration").rstrip("/"),
        client_id=required["CLIENT_ID"],
        client_secret=required["CLIENT_SECRET"],
        name=read("NAME") or "single sign-on",
        scopes=" ".join(dict.fromkeys(["openid", *(read("SCOPES") or "profile email").replace(",", " ").split()])),
        groups_claim=read("GROUPS_CLAIM") or "groups",
        administrator_groups=read_groups("ADMIN_GROUPS"),
        allowed_groups=read_groups("ALLOWED_GROUPS"),
    )


def _is_secure(url: str) -> bool:
    try:
        address = urlsplit(url)
        if address.scheme != "http" or not address.hostname:
            return address.scheme == "https" and bool(address.hostname)
        return address.hostname == "localhost" or ipaddress.ip_address(address.hostname).is_loopback
    except ValueError:
        return False
