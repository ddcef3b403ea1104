"""Hashes our own secrets and encrypts other services', so that the database alone reveals none."""

import base64
import hashlib

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings
from django.utils.crypto import salted_hmac

from scenebox.errors import Conflict

_VERSION = "v1:"


def digest(secret: str) -> str:
    """Hash a secret for storage. Secrets are 256 random bits, so a fast hash without salt is enough."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def encrypt(secret: str) -> str:
    return _VERSION + _cipher().encrypt(secret.encode()).decode() if secret else ""


def decrypt(stored: str) -> str:
    try:
        return _cipher().decrypt(stored.removeprefix(_VERSION)).decode() if stored else ""
    except InvalidToken:
        raise Conflict("The secret was encrypted with another secret key of the server. Enter it again.") from None


def _cipher() -> Fernet:
    key = salted_hmac("scenebox.secrets", _VERSION, settings.SECRET_KEY, algorithm="sha256").digest()
    return Fernet(base64.urlsafe_b64encode(key))
