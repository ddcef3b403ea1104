"""The description of a change to one asset, and the checks that turn users' records into such changes."""

from dataclasses import dataclass, field
from typing import Any

from curation.assets.differences import Difference
from curation.assets.fields import OWN_KEY, RENAMED_OWN_KEY
from curation.assets.sources import SourceFinder
from curation.formats.annotations import clean_annotation, clean_name
from curation.formats.values import storable_value
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, SceneBoxError
from scenebox.geometry import Annotation

MAX_ANNOTATIONS_PER_ASSET = 100_000
_RECORD_KEYS = ("uri", "metadata", "annotations", "label_sources")
_PAYLOAD_KEYS = {"properties": "facts", "expected_digest": "of_digest"}
"""The attributes of `AssetChange` that are stored under another key in jobs' payloads."""


@dataclass
class AssetChange:
    """Says what `write_assets` should do to one asset. It holds only JSON values, so that a job can store it."""

    uri: str
    source_id: int | None = None
    """The source that holds the file. It is needed only if the asset may be new."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """Top-level metadata keys to set."""
    remove: list[str] = field(default_factory=list)
    """Top-level metadata keys to remove."""
    properties: dict[str, Any] = field(default_factory=dict)
    """Values to merge into `metadata["asset"]`. None removes a property."""
    expected_digest: str = ""
    """The digest of the file that the properties describe. They are ignored if the asset has another by now."""
    fingerprint: str | None = None
    version_id: str = ""
    labels: dict[str, list[Annotation]] = field(default_factory=dict)
    """The annotations that replace those of each label source. One that has a stored annotation's id keeps it."""
    imported: bool = False
    """Whether the labels and metadata come from the source. They are then merged with what people have changed."""
    imported_from: int | None = None
    """The id of that file. Labels that only follow from a folder's name have none, and replace no others."""
    metadata_is_old: bool = False
    """Whether the imported metadata is no news. It then only becomes the base for later merges."""
    labels_are_old: bool = False
    """The same for the imported labels."""
    misread: dict[str, Any] | None = None
    """Fields that this file gave while it was taken for metadata. Those go that nobody has edited and no file gives."""
    move_to: str = ""
    """The asset's new URI, which no other asset may have. `source_id` then names the source that holds it."""
    withdraw: list[str] = field(default_factory=list)
    """Label sources whose imported labels are removed, unless they have been edited."""
    drop: list[str] = field(default_factory=list)
    """Label sources to remove, which then count as not having looked at the asset."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Metadata for keys that the asset does not have yet."""
    differences: list[Difference] = field(default_factory=list)
    """Edits that apply only where the asset still holds their `before`. The others end up in the result's `clashes`."""
    force: bool = False
    """Whether `differences` apply whatever the asset holds."""
    trashed: bool | None = None
    """True moves the asset to the trash, and False brings it back."""

    def to_payload(self) -> dict[str, Any]:
        """Return the form in which a job stores the change."""
        payload = vars(self).copy()
        for attribute, key in _PAYLOAD_KEYS.items():
            payload[key] = payload.pop(attribute)
        return payload

    @classmethod
    def from_payload(cls, payload: dict[str, Any]) -> "AssetChange":
        """Return the change that `to_payload` stored."""
        values = payload.copy()
        for attribute, key in _PAYLOAD_KEYS.items():
            values[attribute] = values.pop(key)
        return cls(**values)


def changes_from_records(
    sources: SourceFinder, records: list[Any], first_number: int = 0
) -> tuple[list[AssetChange], list[dict[str, str]]]:
    """Return a change for each record of `add_assets`, and the problems that did not make a record unusable.

    The first unusable record raises an error that gives its number, counted from `first_number`.
    """
    changes, problems = [], []
    for number, record in enumerate(records, first_number):
        notes: list[str] = []
        try:
            changes.append(_parse_record(sources, record, notes))
        except SceneBoxError as error:
            raise type(error)(f"Record {number}: {error}", {"record": number}) from None
        problems += [{"path": changes[-1].uri, "reason": note} for note in dict.fromkeys(notes)]
    return changes, problems


def clean_metadata(values: Any, notes: list[str], uri: str) -> dict[str, Any]:
    """Return a user's metadata in a form that can be stored, and add a sentence to `notes` for each replacement."""
    if not isinstance(values, dict):
        raise InvalidInput(f"Metadata must be a JSON object, not {str(values)[:60]}.")
    metadata = storable_value(values, notes)
    if OWN_KEY not in metadata:
        return metadata
    user_value = metadata.pop(OWN_KEY)
    if isinstance(user_value, dict) and user_value.get("uri") == uri and "id" in user_value:
        return metadata  # These are our own fields, sent back along with the rest of what `search` returned.
    if RENAMED_OWN_KEY in metadata:
        raise InvalidInput(f"The key {OWN_KEY!r} is kept as {RENAMED_OWN_KEY!r}, which is given too. Rename one.")
    notes.append(f"The key {OWN_KEY!r} is SceneBox's own; yours is kept as {RENAMED_OWN_KEY!r}.")
    return metadata | {RENAMED_OWN_KEY: user_value}


def _parse_record(sources: SourceFinder, record: Any, notes: list[str]) -> AssetChange:
    if not isinstance(record, dict) or not isinstance(record.get("uri"), str):
        raise InvalidInput('A record must be an object with a "uri".')
    if unknown := [key for key in record if key not in _RECORD_KEYS]:
        raise InvalidInput(f'{unknown[0][:60]!r} is not one of {", ".join(_RECORD_KEYS)}. Put it in "metadata".')
    source, uri = sources.find_for_file(record["uri"])
    metadata = {} if record.get("metadata") is None else clean_metadata(record["metadata"], notes, uri)
    return AssetChange(uri, source.pk, metadata, labels=_parse_labels(record, notes))


def _parse_labels(record: dict[str, Any], notes: list[str]) -> dict[str, list[Annotation]]:
    annotations = record.get("annotations")
    named_sources = record.get("label_sources") or []
    if not isinstance(annotations, list | None) or not isinstance(named_sources, list):
        raise InvalidInput("annotations and label_sources must be lists.")
    labels: dict[str, list[Annotation]] = {clean_name(name, "label source"): [] for name in named_sources}
    if annotations == [] and not labels:
        labels[GROUND_TRUTH] = []
    for annotation in parse_annotations(annotations or [], notes):
        labels.setdefault(annotation["source"], []).append(annotation)
    return labels


def parse_annotations(raw_annotations: list[Any], notes: list[str]) -> list[Annotation]:
    """Return one asset's annotations in their stored form. The first unusable one raises `InvalidInput`."""
    if len(raw_annotations) > MAX_ANNOTATIONS_PER_ASSET:
        raise InvalidInput(f"An asset can have at most {MAX_ANNOTATIONS_PER_ASSET:,} annotations.")
    annotations = []
    for number, raw_annotation in enumerate(raw_annotations):
        try:
            annotation = clean_annotation(raw_annotation, notes)
        except InvalidInput as error:
            raise InvalidInput(f"annotation {number}: {error}") from None
        if isinstance(raw_annotation.get("id"), str) and raw_annotation["id"].isascii():
            annotation["id"] = raw_annotation["id"]  # What `search` returned keeps its id when it is sent back edited.
        annotations.append(annotation)
    return annotations
