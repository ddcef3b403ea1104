"""The keys that sign manifests."""

import functools
from datetime import timedelta

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from curation.accounts import audit
from curation.core.sql import execute
from scenebox.errors import IntegrityError, SceneBoxError
from scenebox.shards.manifest import public_key_id
from streaming.models import SigningKey


def current_key() -> SigningKey:
    """Makes the first key when it is first needed."""
    if key := SigningKey.objects.order_by("pk").last():
        return key
    with transaction.atomic():
        execute("LOCK TABLE streaming_signingkey IN EXCLUSIVE MODE")
        return SigningKey.objects.order_by("pk").last() or _new_key()


def key_for(wanted_id: str | None) -> SigningKey:
    """A running job, or a client with a pinned key, goes on asking for the key that it has."""
    if wanted_id is None:
        return current_key()
    for key in SigningKey.objects.order_by("-pk"):
        if public_key_id(key.public_pem) == wanted_id:
            return key
    raise IntegrityError(
        "The server signs with another key. The one that was asked for is not its own, or has been retired."
    )


def rotate(retire_after: timedelta | None = None) -> int:
    """Makes a new key. Deletes those that were replaced longer ago than `retire_after`, and returns how many."""
    _new_key()
    audit.record_command("Rotate the signing key")
    if retire_after is None:
        return 0
    in_use_then = SigningKey.objects.filter(created_at__lte=timezone.now() - retire_after).order_by("pk").last()
    return SigningKey.objects.filter(pk__lt=in_use_then.pk).delete()[0] if in_use_then else 0


def private_key(key: SigningKey) -> Ed25519PrivateKey:
    return _decrypt(key.encrypted_pem, settings.SECRET_KEY)


@functools.lru_cache(maxsize=32)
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
