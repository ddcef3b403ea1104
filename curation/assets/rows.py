"""An asset in memory, and what a change does to it."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

from curation.assets.changes import AssetChange
from curation.assets.fields import LASTING_FIELDS, OWN_KEY
from scenebox import jsontext
from scenebox.geometry import Annotation


@dataclass
class StoredLabels:
    annotations: list[Annotation]
    imported_digest: str = ""
    imported_from: int | None = None


@dataclass
class Row:
    id: int
    source_id: int
    uri: str
    metadata: dict[str, Any]
    fingerprint: str = ""
    version_id: str = ""
    written_by_job: int | None = None
    labels: dict[str, StoredLabels] = field(default_factory=dict)

    @property
    def digest(self) -> str | None:
        return self.metadata[OWN_KEY].get("sha256")

    def copy(self) -> "Row":
        return replace(self, metadata=dict(self.metadata), labels=dict(self.labels))


def apply_change(change: AssetChange, row: Row) -> None:
    row.metadata = change.defaults | row.metadata | change.metadata
    for key in change.remove:
        row.metadata.pop(key, None)
    if change.facts and change.of_digest in ("", row.digest):
        facts = row.metadata[OWN_KEY]
        if change.facts.get("sha256", row.digest) != row.digest:
            facts = {name: value for name, value in facts.items() if name in LASTING_FIELDS}
        facts = facts | change.facts
        row.metadata[OWN_KEY] = {name: value for name, value in facts.items() if value is not None}
    if change.fingerprint is not None:
        row.fingerprint, row.version_id = change.fingerprint, change.version_id
    for source, given in change.labels.items():
        old = row.labels.get(source)
        new = _new_labels(change, old, _with_ids(row.id, given))
        if old is None or _signature(new) != _signature(old):
            row.labels[source] = new
    for source in change.withdraw:
        if (old := row.labels.get(source)) and old.imported_digest == _digest_of(old.annotations):
            del row.labels[source]
    for source in change.drop:
        row.labels.pop(source, None)


def _new_labels(change: AssetChange, old: StoredLabels | None, annotations: list[Annotation]) -> StoredLabels:
    if not change.imported:
        return replace(old, annotations=annotations) if old else StoredLabels(annotations)
    if old and change.imported_from is None and (old.imported_from is not None or not old.imported_digest):
        return old
    digest = _digest_of(annotations)
    return StoredLabels(
        old.annotations if old and digest == old.imported_digest else annotations, digest, change.imported_from
    )


def _digest_of(annotations: list[Annotation]) -> str:
    return _short_digest("".join(ids_of(annotations)).encode())


def _signature(labels: StoredLabels) -> tuple[Any, ...]:
    return ids_of(labels.annotations), labels.imported_digest, labels.imported_from


def _with_ids(asset_id: int, annotations: list[Annotation]) -> list[Annotation]:
    """An id follows from the content, so importing the same labels again changes nothing at all."""
    seen: dict[bytes, int] = {}
    identified = []
    for annotation in annotations:
        content = jsontext.dumps(annotation, sort_keys=True)
        seen[content] = seen.get(content, 0) + 1
        identified.append({"id": _short_digest(b"%d %d %b" % (asset_id, seen[content], content)), **annotation})
    return identified


def ids_of(annotations: list[Annotation]) -> list[str]:
    return [annotation["id"] for annotation in annotations]


def _short_digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=10).hexdigest()
