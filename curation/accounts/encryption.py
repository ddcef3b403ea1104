"""Encrypts other services' secrets, so that the database alone, without the server's secret key, reveals none."""

import base64

from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings
from django.utils.crypto import salted_hmac

from scenebox.errors import Conflict

_VERSION = "v1:"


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
