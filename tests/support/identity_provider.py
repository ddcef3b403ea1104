"""A real OpenID Connect provider on loopback. oidc/provider.js starts it."""

import json
import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urljoin

import requests

from curation.accounts.sso_settings import read_provider
from tests.support import needs
from tests.support.services import Service
from tests.support.waiting import free_port, is_listening, wait_until

_FOLDER = Path(__file__).with_name("oidc")


@dataclass
class IdentityProvider:
    url: str
    people_file: Path

    def settings(self, **changes):
        """Return the value of the setting SCENEBOX_OIDC for this provider, read as the server reads it."""
        usual = {"ISSUER": self.url, "CLIENT_ID": "scenebox", "CLIENT_SECRET": "the client's secret"}
        usual |= {"SCOPES": "profile email groups", "NAME": "Example ID"}
        return read_provider({f"SCENEBOX_OIDC_{name}": value for name, value in (usual | changes).items()})

    def enrol(self, subject, **claims):
        self.people_file.write_text(json.dumps({subject: claims}))

    def sign_in(self, address, subject):
        """Sign in at the address to which the server sent the browser, and return where the provider sends it."""
        with requests.Session() as browser:
            while address.startswith(self.url):
                who = {"who": subject} if "/interaction/" in address else None
                response = browser.get(address, params=who, allow_redirects=False)
                assert response.is_redirect, response.text
                address = urljoin(address, response.headers["Location"])
        return address


@contextmanager
def running_identity_provider(folder, server_url):
    if not (_FOLDER / "node_modules" / "oidc-provider").is_dir():
        needs.missing("oidc-provider is not installed; `make tools` brings it")
    port, people_file = free_port(), folder / "people.json"
    command = [needs.program("node"), _FOLDER / "provider.js", port, people_file, f"{server_url}/sso/callback/"]
    with Service(folder, command, os.environ):
        wait_until(lambda: is_listening(port), "the identity provider")
        yield IdentityProvider(f"http://127.0.0.1:{port}", people_file)
