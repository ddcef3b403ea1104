"""Signs manifests, and keeps the keys that sign them."""

import base64
import functools
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.signed_urls import UrlSigner
from curation.assets.store import open_store
from curation.core.formatting import format_count
from curation.core.sql import execute
from curation.sets.models import Version
from scenebox.errors import IntegrityError, NotFound, SceneBoxError
from scenebox.shards.index import encode_index
from scenebox.shards.manifest import Manifest, PartEntry, PlanManifest, StoredFile, public_key_id, sign_manifest
from streaming.models import Pack, PackFile, Plan, SigningKey, get_shard_key

_MAX_INLINE_INDEX_BYTES = 256 * 2**10
_MAX_URLS_IN_MANIFEST = 200
_MAX_PRESIGNED_SHARDS = 5_000
"""A bucket's URL takes 0.3 ms to sign, and a released client waits for ten seconds."""


def signed_manifest(version: Version, pack: Pack, base_url: str, key: SigningKey, has_all_urls: bool = True) -> str:
    """Return the pack's manifest as a JWS, with freshly signed URLs."""
    signer = UrlSigner(base_url)

    def sign(position: int, shard_key: str) -> str:
        if position < (_MAX_PRESIGNED_SHARDS if has_all_urls else _MAX_URLS_IN_MANIFEST):
            return signer.stored(shard_key)
        return signer.redirecting(shard_key) if has_all_urls else ""

    columns = ("shard__name", "shard__size", "shard__sha256", "shard__samples")
    shards = [
        StoredFile(name, size, sha256, sign(position, get_shard_key(version.project_id, name)), samples)
        for position, (name, size, sha256, samples) in enumerate(
            pack.entries.order_by("position").values_list(*columns)
        )
    ]
    index_name = pack.index_key.rpartition("/")[2]
    manifest = Manifest(
        **_describe_version(version),
        samples=version.snapshot.asset_count,
        compression=pack.compression,
        index=StoredFile(index_name, pack.index_size, pack.index_sha256, signer.stored(pack.index_key)),
        shards=shards,
        expires_at=signer.expires_at,
        inline_index=_inline_index(pack),
    )
    return sign_manifest(manifest, private_key(key))


def signed_plan_manifest(
    version: Version, plan: Plan, columns: Sequence[str], base_url: str, key: SigningKey, shards_grant: dict[str, Any]
) -> str:
    """Return the plan's manifest as a JWS. Its cost does not grow with the number of shards."""
    signer = UrlSigner(base_url)
    Plan.objects.filter(pk=plan.pk).update(used_at=timezone.now())
    files = plan.files.defer("details").order_by("pk")[:_MAX_URLS_IN_MANIFEST]
    manifest = PlanManifest(
        **_describe_version(version) | ({"image_size": plan.image_size} if plan.resize else {}),
        samples=sum(part["samples"] for part in plan.parts),
        selection=plan.selection,
        parts=[PartEntry(**part) for part in plan.parts],
        columns={name: plan.columns[name] for name in columns},
        expires_at=signer.expires_at,
        urls={file.name: signer.stored(file.key) for file in files},
        inline=_inline_plans(version.project_id, plan),
        shards_url="" if plan.selection or plan.resize else signer.grant("granted-shards", shards_grant, "manifest"),
        resize=plan.resize_setting,
    )
    return sign_manifest(manifest, private_key(key))


def sign_urls(project: Project, names: Sequence[str], base_url: str) -> dict[str, str]:
    """Return a URL for each of these shards and plan files, except for those that the project does not have."""
    signer = UrlSigner(base_url)
    files = [*project.pack_files.filter(name__in=names).defer("details")]
    copies = [file for file in files if file.kind == PackFile.Kind.COPY]
    Plan.objects.filter(files__in=copies).update(used_at=timezone.now())  # A copy stays while a URL of it is valid.
    shards = project.shards.filter(name__in=set(names) - {file.name for file in files}).defer("block_table")
    return {file.name: signer.stored(file.key) for file in files} | {
        shard.name: signer.stored(shard.key) for shard in shards
    }


def _describe_version(version: Version) -> dict[str, Any]:
    return {
        "project": version.project.name,
        "version": str(version),
        "snapshot": version.snapshot.digest,
        "classes": version.classes,
        "label_sources": version.label_sources,
        "image_size": version.snapshot.image_size,
    }


def _inline_plans(project_id: int, plan: Plan) -> dict[str, str]:
    """Return the plans of a small version's parts as base64. The loader checks them, and reports any that is lost."""
    if sum(part["size"] for part in plan.parts) > _MAX_INLINE_INDEX_BYTES:
        return {}
    store, files = open_store(), [PackFile(project_id=project_id, name=part["name"]) for part in plan.parts]
    try:
        return {file.name: base64.b64encode(store.read(file.key)[0]).decode() for file in files}
    except NotFound:
        return {}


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


@transaction.atomic
def rotate_key(retire_after: timedelta | None = None) -> int:
    """Make a new key. Delete those that were replaced longer ago than `retire_after`, and return how many."""
    _new_key()
    audit.record(None, "made a new signing key", action="Rotate the signing key")
    if retire_after is None:
        return 0
    in_use_then = SigningKey.objects.filter(created_at__lte=timezone.now() - retire_after).order_by("pk").last()
    retired = SigningKey.objects.filter(pk__lt=in_use_then.pk).delete()[0] if in_use_then else 0
    if retired:
        audit.record(None, "retired {}", format_count(retired, "signing key"), action="Retire signing keys")
    return retired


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
