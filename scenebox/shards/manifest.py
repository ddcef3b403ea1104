"""Signs and verifies the manifest: a JWS, signed with Ed25519, whose digests cover every byte of a streamable set."""

import dataclasses
import hashlib
from dataclasses import dataclass
from typing import Any

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from scenebox import jsontext
from scenebox.errors import IntegrityError, InvalidInput
from scenebox.shards.resize import Resize

FORMAT_VERSION = 1
PLAN_FORMAT_VERSION = 2
_ALGORITHM = "EdDSA"


@dataclass(frozen=True)
class StoredFile:
    """A shard or block index in the store, with an expiring URL. That is empty if it is signed when it is needed."""

    name: str
    size: int
    sha256: str
    url: str = dataclasses.field(repr=False)
    samples: int = 0


@dataclass(frozen=True)
class Manifest:
    """Everything that a loader needs to stream one version from self-contained shards: format 1."""

    project: str
    version: str
    snapshot: str
    classes: list[str]
    label_sources: list[str]
    samples: int
    image_size: list[int] | None
    """This is `[height, width]` if every image of the version has that size."""
    compression: str
    index: StoredFile
    shards: list[StoredFile]
    expires_at: int
    inline_index: str | None = dataclasses.field(default=None, repr=False)
    """A small index is repeated here in base64, which spares the first batch a round trip."""


@dataclass(frozen=True)
class PartEntry:
    """Names the file with the plan of one part, and says all about the part that the order depends on."""

    name: str
    size: int
    samples: int
    bytes: int
    block_samples: int


@dataclass(frozen=True)
class PlanManifest:
    """Everything that a loader needs to stream one version, or a filter of it, from media shards: format 2."""

    project: str
    version: str
    snapshot: str
    classes: list[str]
    label_sources: list[str]
    samples: int
    image_size: list[int] | None
    selection: str
    """This is a digest of the rows that a filter has chosen, and is empty for a whole version."""
    parts: list[PartEntry]
    columns: dict[str, list[list[Any]]]
    """For each column that was asked for, this has the name and the size of each part's file."""
    expires_at: int
    urls: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    """This has the URLs of the first files, by their names. The others are signed when they are needed."""
    inline: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    """Small plans are repeated here in base64, which spares the first batch a round trip."""
    shards_url: str = dataclasses.field(default="", repr=False)
    """This URL gives the version's manifest of format 1 to whoever has no token."""
    resize: Resize | None = None
    """This is set if the images are smaller copies."""


AnyManifest = Manifest | PlanManifest


def get_resize(manifest: AnyManifest) -> Resize | None:
    """Return the setting of the manifest's smaller copies, or None if it has the originals."""
    return manifest.resize if isinstance(manifest, PlanManifest) else None


def public_key_id(pem: str | bytes) -> str:
    """Return the id by which a manifest's header names this public key."""
    return _key_id(_load_key(pem))


def sign_manifest(manifest: AnyManifest, key: Ed25519PrivateKey) -> str:
    """Return the manifest as a compact JWS."""
    version = FORMAT_VERSION if isinstance(manifest, Manifest) else PLAN_FORMAT_VERSION
    payload = jsontext.dumps({"format": version, **dataclasses.asdict(manifest)})
    headers = {"kid": _key_id(key.public_key()), "typ": "scenebox-manifest"}
    return jwt.PyJWS().encode(payload, key, algorithm=_ALGORITHM, headers=headers)


def verify_manifest(signed: str, public_key: str | bytes) -> AnyManifest:
    """Return the manifest, or raise `IntegrityError` unless this PEM key signed exactly this text."""
    try:
        payload = jsontext.loads(jwt.PyJWS().decode(signed, _load_key(public_key), algorithms=[_ALGORITHM]))
    except jwt.PyJWTError as error:
        raise IntegrityError(
            f"The manifest was altered, or another key signed it ({error}). Get it from the server again."
        ) from None
    if payload.get("format") == PLAN_FORMAT_VERSION:
        payload["parts"] = [_from_json(PartEntry, part) for part in payload["parts"]]
        payload["resize"] = _from_json(Resize, payload["resize"]) if payload.get("resize") else None
        return _from_json(PlanManifest, payload)
    if payload.get("format") != FORMAT_VERSION:
        raise IntegrityError(
            f"The manifest has format {payload.get('format')}. Upgrade the SceneBox client to read it."
        )
    payload["index"] = _from_json(StoredFile, payload["index"])
    payload["shards"] = [_from_json(StoredFile, shard) for shard in payload["shards"]]
    return _from_json(Manifest, payload)


def _key_id(key: Ed25519PublicKey) -> str:
    return hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]


def _load_key(pem: str | bytes) -> Ed25519PublicKey:
    try:
        key = serialization.load_pem_public_key(pem.encode() if isinstance(pem, str) else pem)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InvalidInput("The public key must be the PEM text that SceneEngineClient.public_key() returns.")
    return key


def _from_json(data_class: Any, values: dict[str, Any]) -> Any:
    """Build the dataclass and ignore unknown keys, so that a newer server may add some within one format version."""
    return data_class(**{field.name: values[field.name] for field in dataclasses.fields(data_class)})
