"""The key that signs manifests."""

import functools

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.db import transaction

from curation.assets.sql import execute
from scenebox.errors import SceneBoxError
from streaming.models import SigningKey


def current_key() -> SigningKey:
    """Makes the first key when it is first needed."""
    if key := SigningKey.objects.order_by("pk").last():
        return key
    with transaction.atomic():
        execute("LOCK TABLE streaming_signingkey IN EXCLUSIVE MODE")
        return SigningKey.objects.order_by("pk").last() or _new_key()


def private_key(key: SigningKey) -> Ed25519PrivateKey:
    return _decrypt(key.encrypted_pem, settings.SECRET_KEY)


@functools.lru_cache(maxsize=4)
def _decrypt(pem: str, secret: str) -> Ed25519PrivateKey:
    try:
        key = serialization.load_pem_private_key(pem.encode(), secret.encode())
    except ValueError:
        raise SceneBoxError("The server's secret key is not the one that its signing key was encrypted with.") from None
    assert isinstance(key, Ed25519PrivateKey)
    return key


def _new_key() -> SigningKey:
    key = Ed25519PrivateKey.generate()
    pem, encryption = (
        serialization.Encoding.PEM,
        serialization.BestAvailableEncryption(settings.SECRET_KEY.encode()),
    )
    return SigningKey.objects.create(
        encrypted_pem=key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption).decode(),
        public_pem=key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode(),
    )
