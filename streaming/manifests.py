"""Signs manifests, and keeps the keys that sign them."""

import base64
import functools
from datetime import timedelta

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from curation.accounts import audit
from curation.assets.signed_urls import UrlSigner
from curation.core.sql import execute
from curation.sets.models import Version
from scenebox.errors import IntegrityError, SceneBoxError
from scenebox.shards.index import encode_index
from scenebox.shards.manifest import Manifest, StoredFile, public_key_id, sign_manifest
from streaming.models import Pack, SigningKey

_MAX_INLINE_INDEX_BYTES = 256 * 2**10


def signed_manifest(version: Version, pack: Pack, base_url: str, key: SigningKey) -> str:
    """Return the pack's manifest as a JWS, with freshly signed URLs."""
    signer = UrlSigner(base_url)
    snapshot = version.snapshot
    entries = pack.entries.order_by("position").select_related("shard").defer("shard__block_table")
    index_name = pack.index_key.rpartition("/")[2]
    manifest = Manifest(
        project=version.project.name,
        version=str(version),
        snapshot=snapshot.digest,
        classes=version.classes,
        label_sources=version.label_sources,
        samples=snapshot.asset_count,
        image_size=snapshot.image_size,
        compression=pack.compression,
        index=StoredFile(index_name, pack.index_size, pack.index_sha256, signer.stored(pack.index_key)),
        shards=[
            StoredFile(shard.name, shard.size, shard.sha256, signer.stored(shard.key), shard.samples)
            for shard in (entry.shard for entry in entries)
        ],
        expires_at=signer.expires_at,
        inline_index=_inline_index(pack),
    )
    return sign_manifest(manifest, private_key(key))


def _inline_index(pack: Pack) -> str | None:
    """Return a small block index as base64, which saves the loader one request."""
    if pack.index_size > _MAX_INLINE_INDEX_BYTES:
        return None
    tables = pack.entries.order_by("position").values_list("shard__block_table", flat=True)
    return base64.b64encode(encode_index(map(bytes, tables))).decode()


def current_key() -> SigningKey:
    """Return the newest key. The first is made when it is first needed."""
    if key := SigningKey.objects.order_by("pk").last():
        return key
    with transaction.atomic():
        execute("LOCK TABLE streaming_signingkey IN EXCLUSIVE MODE")
        return SigningKey.objects.order_by("pk").last() or _new_key()


def find_key(wanted_id: str | None) -> SigningKey:
    """Return the key with this id, or the newest for None. Running trainings keep asking for the key they have."""
    if wanted_id is None:
        return current_key()
    for key in SigningKey.objects.order_by("-pk"):
        if public_key_id(key.public_pem) == wanted_id:
            return key
    raise IntegrityError(
        "The server signs with another key. The one that was asked for is not its own, or has been retired."
    )


def rotate_key(retire_after: timedelta | None = None) -> int:
    """Make a new key. Delete those that were replaced longer ago than `retire_after`, and return how many."""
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
    pem = serialization.Encoding.PEM
    encryption = serialization.BestAvailableEncryption(settings.SECRET_KEY.encode())
    return SigningKey.objects.create(
        encrypted_pem=key.private_bytes(pem, serialization.PrivateFormat.PKCS8, encryption).decode(),
        public_pem=key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo).decode(),
    )
