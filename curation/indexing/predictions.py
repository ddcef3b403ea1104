"""Writes predictions, lists the label sources, and notices predictions that are about to be taken for labels."""

import zipfile
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Any

from django.db import transaction

from curation.accounts import audit
from curation.accounts.models import Project
from curation.assets.catalogue import label_sources
from curation.assets.changes import AssetChange, parse_annotations
from curation.assets.differences import Difference
from curation.assets.label_sources import LABELS, PREDICTIONS, claim_label_source, list_sources_of_kind
from curation.assets.models import Asset, Field, LabelSource
from curation.assets.services import check_asset_ids
from curation.assets.writes import WriteResult, write_assets
from curation.core.causes import current_cause, name_change
from curation.core.formatting import format_count
from curation.formats.annotations import clean_name
from curation.formats.readers import coco
from curation.formats.readers.registry import get_suffixes
from curation.formats.values import storable_text
from curation.query.engine import ResultSet
from curation.query.language.fields import BUILT_IN, Catalogue, FieldRef
from curation.query.language.filters import SHOW_PREDICTIONS
from curation.query.language.values import SCALARS
from curation.query.services import run_query
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

_BYTES_INSPECTED = 2**18
_MAX_FILES_INSPECTED = 100
_MAX_NAME_CHARACTERS = 180


@dataclass(frozen=True)
class LabelSourceSummary:
    """A label source that is in use, and how much it holds outside the trash."""

    name: str
    kind: str
    assets: int
    annotations: int
    run: str | None
    round: int | None


def describe_label_sources(project: Project) -> list[LabelSourceSummary]:
    """Return the label sources that are in use, with `ground_truth` first."""
    entries = project.fields.filter(scope=Field.Scope.LABEL_SOURCE, count__gt=0)
    asset_counts = dict(entries.values_list("path", "count"))
    if not asset_counts:
        return []

    def count_annotations(matches: ResultSet, _: Catalogue) -> dict[Any, int]:
        return dict(matches.get_top_values(FieldRef(BUILT_IN, ("source",)), SCALARS, len(asset_counts)).counts)

    annotation_counts = run_query(project, SHOW_PREDICTIONS, "object", count_annotations)
    rows = {row.name: row for row in project.label_sources.all()}
    summaries = []
    for name in sorted(asset_counts, key=lambda name: (name != GROUND_TRUTH, name)):
        row = rows.get(name) or LabelSource(kind=LABELS, run="")
        counts = asset_counts[name], annotation_counts.get(name, 0)
        summaries.append(LabelSourceSummary(name, row.kind, *counts, row.run or None, row.round_number))
    return summaries


def add_predictions(
    project: Project, label_source: str, predictions: Mapping[str, Any], run: str | None = None
) -> dict[str, Any]:
    """Replace the source's annotations on these assets, all or none, and return the counts and the `problems`."""
    label_source = clean_name(label_source, "label source")
    ids = check_asset_ids(project, predictions)
    uris = dict(Asset.including_trash.filter(pk__in=ids).values_list("pk", "uri"))
    changes, problems = [], []
    for asset_id, raw_annotations in zip(ids, predictions.values(), strict=True):
        notes: list[str] = []
        if not isinstance(raw_annotations, list):
            raise InvalidInput(f"Asset {asset_id}: give a list of annotations, or [] if the model found nothing.")
        try:
            annotations = [each | {"source": label_source} for each in parse_annotations(raw_annotations, notes)]
        except InvalidInput as error:
            raise InvalidInput(f"Asset {asset_id}: {error}") from None
        changes.append(AssetChange(uris[asset_id], labels={label_source: annotations}))
        problems += [{"path": uris[asset_id], "reason": note} for note in dict.fromkeys(notes)]
    name_change(f"Add predictions to “{label_source}”")
    with transaction.atomic():
        claim_label_source(project, label_source, PREDICTIONS, run or "")
        written = write_assets(project, changes)
        audit.record(project, "wrote the predictions “{}” for {}", label_source, format_count(len(set(ids))))
    return {
        "updated": written.updated,
        "unchanged": len(set(ids)) - written.updated,
        "annotations": written.annotations,
        "problems": problems,
    }


def count_removed_annotations(differences: Iterable[Difference], label_source: str) -> int:
    """Return how many annotations of a source one asset has lost."""
    removals = [each for each in differences if each["path"][:2] == ["labels", label_source] and "after" not in each]
    return sum(len(removal["path"]) == 3 for removal in removals)


def find_unintended_writes(records: Sequence[dict[str, Any]], changes: Sequence[AssetChange]) -> list[str]:
    """Return the URIs of the records of `add_assets` that write ground truth only by default, and may be predictions.

    Such a record has an empty list, or annotations without a source beside a confidence or another source's name.
    """
    uris = []
    for record, change in zip(records, changes, strict=True):
        named_sources = record.get("label_sources") or []
        if GROUND_TRUTH not in change.labels or GROUND_TRUTH in named_sources:
            continue
        unnamed = [annotation for annotation in record["annotations"] if not annotation.get("source")]
        has_confidence = any(annotation.get("confidence") is not None for annotation in unnamed)
        if not record["annotations"] or has_confidence or (unnamed and named_sources):
            uris.append(change.uri)
    return uris


def warn_about_lost_labels(
    uris: Collection[str], changes: Sequence[AssetChange], written: WriteResult
) -> list[dict[str, str]]:
    """Return a problem if any of these assets has just lost ground truth, and otherwise none."""
    suspects = set(uris)
    losses = {
        change.uri: count
        for change, asset_id in zip(changes, written.ids, strict=True)
        if change.uri in suspects
        and (count := count_removed_annotations(written.differences.get(asset_id, []), GROUND_TRUTH))
    }
    if not losses:
        return []
    reason = (
        f"This call removed {format_count(sum(losses.values()), 'annotation')} of {GROUND_TRUTH} from "
        f"{format_count(len(losses), 'asset')}, because [] and annotations without a source mean {GROUND_TRUTH}. "
        f"If they are a model's, call undo({current_cause().change_id}) and then add_predictions. "
        f'If it was meant, "label_sources": ["{GROUND_TRUTH}"] in the record says so.'
    )
    return [{"path": next(iter(losses)), "reason": reason}]


def holds_only_results(name: str, file: IO[bytes]) -> bool:
    """Guess whether an upload is a model's COCO results, or an archive whose label files all are."""
    try:
        if not name.lower().endswith(".zip"):
            return name.lower().endswith(".json") and coco.may_be_results(file.read(_BYTES_INSPECTED))
        with zipfile.ZipFile(file) as archive:
            paths = [
                path
                for path in archive.namelist()
                if path.lower().endswith(get_suffixes()) and not path.rpartition("/")[2].startswith(".")
            ]
            inspected = paths[:_MAX_FILES_INSPECTED]
            return bool(paths) and all(coco.may_be_results(_read_start(archive, path)) for path in inspected)
    except Exception:  # A damaged archive raises errors of many types, and the import reports it properly.
        return False
    finally:
        file.seek(0)


def _read_start(archive: zipfile.ZipFile, path: str) -> bytes:
    with archive.open(path) as member:
        return member.read(_BYTES_INSPECTED)


def choose_upload_target(
    project: Project, file_name: str, are_results: bool, label_source: str | None, kind: str | None
) -> dict[str, Any]:
    """Fill in the `label_source` and `kind` that the upload form left open. Results never default to ground truth."""
    is_new = label_source not in (GROUND_TRUTH, *label_sources(project))
    if kind is None and are_results and is_new:
        kind = PREDICTIONS
    if label_source is None and kind == PREDICTIONS:
        stem = storable_text(file_name.rpartition(".")[0])
        label_source = "_".join(stem.split())[-_MAX_NAME_CHARACTERS:] or PREDICTIONS
        if label_source in (GROUND_TRUTH, *list_sources_of_kind(project, LABELS)):
            label_source += "-predictions"
    return {"label_source": label_source or GROUND_TRUTH, "kind": kind}
