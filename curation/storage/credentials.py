"""The endpoint and keys with which a bucket is reached, and the checks of what people type for them."""

import re
from dataclasses import dataclass, field, fields
from urllib.parse import urlsplit

from curation.storage.uris import AZURE_SCHEME, is_bucket
from scenebox.errors import InvalidInput

PASTED_WHITESPACE = " \t\r\n\xa0\ufeff\u200b"
MAX_SECRET_CHARACTERS = 4_000
_MAX_URL_CHARACTERS = 500


@dataclass(frozen=True)
class Credentials:
    """Holds a bucket's endpoint and keys.

    With an endpoint and no secret, requests are not signed, so the server's own keys never go to another host.
    """

    endpoint: str = ""
    public_endpoint: str = ""
    """URLs are signed for this endpoint, if clients reach the service by another address."""
    region: str = ""
    key_id: str = ""
    secret: str = field(default="", repr=False)
    """This is S3's secret key. For Azure, it is the account's key or a shared access signature."""

    @property
    def uses_server_keys(self) -> bool:
        return not (self.endpoint or self.secret)


CREDENTIAL_FIELDS = tuple(each.name for each in fields(Credentials))


def clean_credentials(
    root: str, endpoint: str = "", public_endpoint: str = "", region: str = "", key_id: str = "", secret: str = ""
) -> Credentials | None:
    """Check what somebody typed for a canonical root. Return None if they left everything blank."""
    is_azure = root.startswith(AZURE_SCHEME)
    if is_azure:
        named_endpoint, secret = _parse_azure_secret(root, secret.strip(PASTED_WHITESPACE + "\"'"))
        endpoint = endpoint.strip(PASTED_WHITESPACE) or named_endpoint
    credentials = Credentials(
        _clean_optional_url(endpoint, "the endpoint"),
        _clean_optional_url(public_endpoint, "the public endpoint"),
        clean_header_value(region, "region", 60),
        clean_header_value(key_id, "key id", 200),
        clean_header_value(secret, "secret", MAX_SECRET_CHARACTERS),
    )
    if credentials == Credentials():
        return None
    if not is_bucket(root):
        raise InvalidInput(f"{root} is a folder on the server, which has no endpoint or keys.")
    if is_azure and (credentials.key_id or credentials.region):
        raise InvalidInput("Azure takes no key id or region. The secret is the account's key or an access signature.")
    if not is_azure and bool(credentials.key_id) != bool(credentials.secret):
        raise InvalidInput("Give both the key id and the secret, or neither for a public bucket.")
    if credentials.uses_server_keys:
        raise InvalidInput("A region or a public endpoint also needs an endpoint or keys.")
    if not re.fullmatch(r"[A-Za-z0-9-]*", credentials.region):
        raise InvalidInput("A region has only letters, digits and hyphens, as in eu-west-1.")
    return credentials


def get_account_name(connection_string: str) -> str:
    """Return the account of an Azure connection string. One with a signature names it only in its endpoint."""
    settings = _parse_connection_string(connection_string)
    return settings.get("accountname") or re.sub(r".*//|\..*", "", settings.get("blobendpoint", ""))


def _parse_connection_string(connection_string: str) -> dict[str, str]:
    """Return the settings of an Azure connection string, by their names in lower case."""
    pairs = (part.partition("=") for part in connection_string.split(";"))
    return {name.strip().lower(): value.strip() for name, _, value in pairs}


def _parse_azure_secret(root: str, secret: str) -> tuple[str, str]:
    """Return the endpoint that a pasted secret names, if any, and the bare key or signature.

    Azure's portal offers secrets bare, inside connection strings and inside whole URLs, so all three are accepted.
    """
    settings = _parse_connection_string(secret)
    account = root.removeprefix(AZURE_SCHEME).partition("/")[0]
    bare_secret = settings.get("accountkey") or settings.get("sharedaccesssignature")
    if not bare_secret:
        return "", secret.rpartition("?")[2]
    if settings.get("accountname", account) != account:
        raise InvalidInput(f"The connection string is not for the account {account}.")
    suffix = settings.get("endpointsuffix")
    return settings.get("blobendpoint") or (f"https://{account}.blob.{suffix}" if suffix else ""), bare_secret


def clean_url(url: str, what: str) -> str:
    """Return a plain HTTP or HTTPS address without its closing slash. `what` names it in the error."""
    url = url.strip(PASTED_WHITESPACE)
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_usable = False
    is_plain = url.isascii() and url.isprintable() and not set(url) & set("@?# \\")
    if not (is_usable and is_plain and len(url) <= _MAX_URL_CHARACTERS):
        raise InvalidInput(f"Give {what} as in https://example.com, in ASCII and without a password, ? or #.")
    return parts.geturl().rstrip("/")


def _clean_optional_url(url: str, what: str) -> str:
    return clean_url(url, what) if url.strip(PASTED_WHITESPACE) else ""


def clean_header_value(text: str, what: str, max_length: int) -> str:
    """Return text that is safe in an HTTP header. The error does not quote it, since it may be a secret."""
    text = text.strip(PASTED_WHITESPACE)
    if not (text.isascii() and text.isprintable()) or " " in text or len(text) > max_length:
        raise InvalidInput(
            f"The {what} has a space, a character outside ASCII, or more than {max_length:,} characters."
        )
    return text
