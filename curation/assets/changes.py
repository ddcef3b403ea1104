"""What a write asks for, and the checks that turn users' records into such requests."""

from dataclasses import dataclass, field
from typing import Any

from curation.assets.fields import OWN_KEY, RENAMED_OWN_KEY
from curation.assets.sources import SourceFinder
from curation.formats.annotations import clean_annotation, clean_name
from curation.formats.values import storable
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput, SceneBoxError
from scenebox.geometry import Annotation

MAX_ANNOTATIONS_PER_ASSET = 100_000
_RECORD_KEYS = ("uri", "metadata", "annotations", "label_sources")


@dataclass
class AssetChange:
    """Holds only JSON values, so that it can travel in a job's payload."""

    uri: str
    source_id: int | None = None
    """Needed where the asset may be new."""
    metadata: dict[str, Any] = field(default_factory=dict)
    remove: list[str] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    """Merged into `metadata["asset"]`; None takes a fact away."""
    of_digest: str = ""
    """The facts were found in the file with this digest, and are passed over if the asset has another by now."""
    fingerprint: str | None = None
    version_id: str = ""
    labels: dict[str, list[Annotation]] = field(default_factory=dict)
    imported: bool = False
    """The labels come from a file in the source. While it says the same, edits made since are kept."""
    imported_from: int | None = None
    """That file's id. Labels that only follow from a folder's name have none, and replace no others."""
    withdraw: list[str] = field(default_factory=list)
    """Label sources whose imported labels are taken back, unless they have been edited."""
    drop: list[str] = field(default_factory=list)
    """Label sources that then count as not having looked at the asset."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """Metadata for keys that the asset does not have yet."""


def clean_metadata(values: Any, notes: list[str], uri: str) -> dict[str, Any]:
    if not isinstance(values, dict):
        raise InvalidInput(f"Metadata must be a JSON object, not {str(values)[:60]}.")
    metadata = storable(values, notes)
    if OWN_KEY not in metadata:
        return metadata
    theirs = metadata.pop(OWN_KEY)
    if isinstance(theirs, dict) and theirs.get("uri") == uri and "id" in theirs:
        return metadata  # Our own fields, sent back along with the rest of what `search` returned.
    if RENAMED_OWN_KEY in metadata:
        raise InvalidInput(f"The key {OWN_KEY!r} is kept as {RENAMED_OWN_KEY!r}, which is given too. Rename one.")
    notes.append(f"The key {OWN_KEY!r} is SceneBox's own; yours is kept as {RENAMED_OWN_KEY!r}.")
    return metadata | {RENAMED_OWN_KEY: theirs}


def changes_from_records(
    sources: SourceFinder, records: list[Any], first_number: int = 0
) -> tuple[list[AssetChange], list[dict[str, str]]]:
    """One change per record, and the problems that did not stop one. The first unusable record raises."""
    changes, problems = [], []
    for number, record in enumerate(records, first_number):
        notes: list[str] = []
        try:
            changes.append(_change_from_record(sources, record, notes))
        except SceneBoxError as error:
            raise type(error)(f"Record {number}: {error}", {"record": number}) from None
        problems += [{"path": changes[-1].uri, "reason": note} for note in dict.fromkeys(notes)]
    return changes, problems


def _change_from_record(sources: SourceFinder, record: Any, notes: list[str]) -> AssetChange:
    if not isinstance(record, dict) or not isinstance(record.get("uri"), str):
        raise InvalidInput('A record must be an object with a "uri".')
    if unknown := [key for key in record if key not in _RECORD_KEYS]:
        raise InvalidInput(f'{unknown[0][:60]!r} is not one of {", ".join(_RECORD_KEYS)}. Put it in "metadata".')
    source, uri = sources.of_file(record["uri"])
    metadata = {} if record.get("metadata") is None else clean_metadata(record["metadata"], notes, uri)
    return AssetChange(uri, source.pk, metadata, labels=_labels(record, notes))


def _labels(record: dict[str, Any], notes: list[str]) -> dict[str, list[Annotation]]:
    annotations, named_sources = record.get("annotations"), record.get("label_sources") or []
    if not isinstance(annotations, list | None) or not isinstance(named_sources, list):
        raise InvalidInput("annotations and label_sources must be lists.")
    if len(annotations or []) > MAX_ANNOTATIONS_PER_ASSET:
        raise InvalidInput(f"An asset can have at most {MAX_ANNOTATIONS_PER_ASSET:,} annotations.")
    labels: dict[str, list[Annotation]] = {clean_name(name, "label source"): [] for name in named_sources}
    if annotations == [] and not labels:
        labels[GROUND_TRUTH] = []
    for number, given in enumerate(annotations or []):
        try:
            annotation = clean_annotation(given, notes)
        except InvalidInput as error:
            raise InvalidInput(f"annotation {number}: {error}") from None
        labels.setdefault(annotation["source"], []).append(annotation)
    return labels
