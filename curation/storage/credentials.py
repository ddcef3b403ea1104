"""How a bucket is reached, and as whom."""

import re
from dataclasses import dataclass, field, fields
from urllib.parse import urlsplit

from curation.storage.uris import AZURE_SCHEME, is_bucket
from scenebox.errors import InvalidInput

PASTED_WHITESPACE = " \t\r\n\xa0\ufeff\u200b"
MAX_SECRET_CHARACTERS = 4_000
_MOST_URL_CHARACTERS = 500


@dataclass(frozen=True)
class Credentials:
    """With an endpoint and no secret, requests are not signed: the server's own keys never go to another host."""

    endpoint: str = ""
    public_endpoint: str = ""
    """The one to sign URLs for, if clients reach the service by another address."""
    region: str = ""
    key_id: str = ""
    secret: str = field(default="", repr=False)
    """S3's secret key. For Azure, the account's key or a shared access signature."""

    @property
    def uses_server_keys(self) -> bool:
        return not (self.endpoint or self.secret)


CREDENTIAL_FIELDS = tuple(each.name for each in fields(Credentials))


def clean_credentials(
    root: str, endpoint: str = "", public_endpoint: str = "", region: str = "", key_id: str = "", secret: str = ""
) -> Credentials | None:
    """From what somebody typed for a canonical root. None if that was nothing."""
    if is_azure := root.startswith(AZURE_SCHEME):
        named_endpoint, secret = _azure_parts(root, secret.strip(PASTED_WHITESPACE + "\"'"))
        endpoint = endpoint.strip(PASTED_WHITESPACE) or named_endpoint
    login = Credentials(
        endpoint.strip(PASTED_WHITESPACE) and clean_url(endpoint, "the endpoint"),
        public_endpoint.strip(PASTED_WHITESPACE) and clean_url(public_endpoint, "the public endpoint"),
        clean_header_value(region, "region", 60),
        clean_header_value(key_id, "key id", 200),
        clean_header_value(secret, "secret", MAX_SECRET_CHARACTERS),
    )
    if login == Credentials():
        return None
    if not is_bucket(root):
        raise InvalidInput(f"{root} is a folder on the server, which has no endpoint or keys.")
    if is_azure and (login.key_id or login.region):
        raise InvalidInput("Azure takes no key id or region. The secret is the account's key or an access signature.")
    if not is_azure and bool(login.key_id) != bool(login.secret):
        raise InvalidInput("Give both the key id and the secret, or neither for a public bucket.")
    if login.uses_server_keys:
        raise InvalidInput("A region or a public endpoint also needs an endpoint or keys.")
    if not re.fullmatch(r"[A-Za-z0-9-]*", login.region):
        raise InvalidInput("A region has only letters, digits and hyphens, as in eu-west-1.")
    return login


def account_in(connection_string: str) -> str:
    """One that holds a shared access signature names it only in its endpoint."""
    named = _settings_in(connection_string)
    return named.get("accountname") or re.sub(r".*//|\..*", "", named.get("blobendpoint", ""))


def _settings_in(connection_string: str) -> dict[str, str]:
    """Of Azure's, by their names in lower case."""
    pairs = (part.partition("=") for part in connection_string.split(";"))
    return {name.strip().lower(): value.strip() for name, _, value in pairs}


def _azure_parts(root: str, secret: str) -> tuple[str, str]:
    """The endpoint, if it is named, and the bare secret. The portal also offers connection strings and whole URLs."""
    named, account = _settings_in(secret), root.removeprefix(AZURE_SCHEME).partition("/")[0]
    if not (inner := named.get("accountkey") or named.get("sharedaccesssignature")):
        return "", secret.rpartition("?")[2]
    if named.get("accountname", account) != account:
        raise InvalidInput(f"The connection string is not for the account {account}.")
    suffix = named.get("endpointsuffix")
    return named.get("blobendpoint") or (f"https://{account}.blob.{suffix}" if suffix else ""), inner


def clean_url(url: str, what: str) -> str:
    url = url.strip(PASTED_WHITESPACE)
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_usable = False
    is_plain = url.isascii() and url.isprintable() and not set(url) & set("@?# \\")
    if not (is_usable and is_plain and len(url) <= _MOST_URL_CHARACTERS):
        raise InvalidInput(f"Give {what} as in https://example.com, in ASCII and without a password, ? or #.")
    return parts.geturl().rstrip("/")


def clean_header_value(text: str, what: str, most: int) -> str:
    """It goes into a header. The message does not quote it."""
    text = text.strip(PASTED_WHITESPACE)
    if not (text.isascii() and text.isprintable()) or " " in text or len(text) > most:
        raise InvalidInput(f"The {what} has a space, a character outside ASCII, or more than {most:,} characters.")
    return text
