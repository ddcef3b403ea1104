"""Counts the classes of a label source, and renames or merges them in a job."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.core.sql import execute, fetch_all, fetch_ids, id_array
from curation.editing.annotations import relabel
from curation.formats.annotations import clean_name
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.columnar.state import get_fresh_state
from curation.query.engine import ResultSet
from curation.query.language.fields import Catalogue
from curation.query.language.filters import all_of
from curation.query.language.parser import literal
from curation.query.language.values import SCALARS
from curation.query.services import count_assets, matching_ids, run_query
from curation.query.sql.statements import time_limit
from curation.sets.services import validate_label_sources
from scenebox import jsontext
from scenebox.constants import GROUND_TRUTH
from scenebox.errors import InvalidInput

MAX_CLASSES_PER_RENAME = 10_000
_MAX_CLASSES_COUNTED = 1_000_000
_ASSETS_PER_CHUNK = 1_000
_RENAMES_IN_TITLE = 3


@dataclass(frozen=True)
class ClassScope:
    """One label source's annotations on the assets that match a query. Its `object(…)` only chooses assets."""

    project: Project
    label_source: str = GROUND_TRUTH
    query: str = ""

    def count_annotations(self) -> dict[str, int]:
        """Return the number of annotations of each class, most common first."""

        def read(matches: ResultSet, catalogue: Catalogue) -> dict[str, int]:
            top = matches.get_top_values(catalogue.get_field("object.label"), SCALARS, _MAX_CLASSES_COUNTED)
            return {str(label): count for label, count in top.counts}

        return run_query(self.project, f"object(source = {literal(self.label_source)})", "object", read, self.query)

    def count_assets_by_class(self, labels: Sequence[str]) -> dict[str, int]:
        """Return the number of assets that have each of these classes."""
        if get_fresh_state(self.project.pk):
            return {label: count_assets(self.project, self.build_query([label])) for label in labels}
        # Without the cache, each of those counts would read all annotations again.
        ids = matching_ids(self.project, self.query)
        with time_limit():
            rows = fetch_all(
                """
                SELECT annotation ->> 'label', count(DISTINCT asset_id)
                FROM assets_labels, jsonb_array_elements(annotations) AS each (annotation)
                WHERE asset_id = ANY(%s::bigint[]) AND source = %s AND annotation ->> 'label' = ANY(%s::text[])
                GROUP BY 1
                """,
                [id_array(ids.tolist()), self.label_source, list(labels)],
            )
        return dict.fromkeys(labels, 0) | dict(rows)

    def build_query(self, labels: Collection[str]) -> str:
        """Return the query for the assets that have any of these classes."""
        listed = ", ".join(map(literal, labels))
        condition = f"label = {listed}" if len(labels) == 1 else f"label in ({listed})"
        return all_of(self.query, f"object({condition} and source = {literal(self.label_source)})")


def start_rename(scope: ClassScope, user: User, names: Mapping[Any, Any]) -> Job:
    """Start the job that gives each class in `names` its new name. All names change at once, so two can swap."""
    if not 0 < len(names) <= MAX_CLASSES_PER_RENAME:
        raise InvalidInput(f'Give from 1 to {MAX_CLASSES_PER_RENAME:,} classes, as in {{"car": "vehicle"}}.')
    cleaned = {clean_name(old, "class"): clean_name(new, "new name") for old, new in names.items()}
    validate_label_sources(scope.project, [scope.label_source])
    count_assets(scope.project, scope.query)  # A faulty query is refused now, and not in the job.
    params = {"names": cleaned, "label_source": scope.label_source, "query": scope.query}
    return start_job(RENAME_LABELS, scope.project, user, _describe_rename(scope, cleaned), params)


def _describe_rename(scope: ClassScope, names: dict[str, str]) -> str:
    if len(names) > _RENAMES_IN_TITLE:
        title = f"Rename {len(names):,} classes"
    else:
        title = "Rename " + ", ".join(f"“{old}” to “{new}”" for old, new in names.items())
    if scope.label_source != GROUND_TRUTH:
        title += f" in {scope.label_source}"
    return f"{title} where {scope.query.strip()[:200]}" if scope.query.strip() else title


@job_step("plan_rename")
def plan_rename(lease: Lease) -> None:
    """Settle which assets are renamed before any is, because renaming changes what a query matches."""
    names, label_source = lease.params["names"], lease.params["label_source"]
    known = ClassScope(lease.project, label_source).count_annotations()
    lease.add_problems((old, f"No annotation of {label_source} has this class.") for old in names if old not in known)
    changing = [old for old, new in names.items() if old != new and old in known]
    scope = ClassScope(lease.project, label_source, lease.params["query"])
    ids = matching_ids(lease.project, scope.build_query(changing)).tolist() if changing else []
    if not scope.query.strip():
        ids += _find_trashed(scope, [old for old, new in names.items() if old != new])
    lease.spawn(rename_in_assets, in_batches(ids, _ASSETS_PER_CHUNK))
    lease.progress(total=len(ids))


def _find_trashed(scope: ClassScope, labels: list[str]) -> list[int]:
    """Return the assets in the trash that have one of these classes, which would otherwise come back with them."""
    statement = """
        SELECT DISTINCT asset.id FROM assets_asset AS asset JOIN assets_labels ON asset_id = asset.id,
            jsonb_array_elements(annotations) AS each (annotation)
        WHERE project_id = %s AND deleted_at IS NOT NULL AND source = %s AND annotation ->> 'label' = ANY(%s::text[])
    """
    return fetch_ids(statement, [scope.project.pk, scope.label_source, labels]).tolist()


@job_step("rename_in_assets")
def rename_in_assets(lease: Lease) -> None:
    """Rename in the transaction that ends the chunk. A second run of it thus commits nothing, and swaps none back."""
    label_source = lease.params["label_source"]
    names = {old: new for old, new in lease.params["names"].items() if old != new}
    ids = id_array(lease.payload)
    with lease.finishing():
        # The labels are read once the assets are locked, so that an edit which held a lock is seen.
        execute("SELECT FROM assets_asset WHERE id = ANY(%s::bigint[]) ORDER BY id FOR NO KEY UPDATE", [ids])
        changes, renamed_count = [], 0
        for uri, text in fetch_all(
            """
            SELECT uri, annotations::text FROM assets_labels JOIN assets_asset AS asset ON asset.id = asset_id
            WHERE asset_id = ANY(%s::bigint[]) AND source = %s
            """,
            [ids, label_source],
        ):
            annotations = jsontext.loads(text)
            for index, annotation in enumerate(annotations):
                if annotation["label"] in names:
                    annotations[index] = relabel(annotation, names[annotation["label"]])
                    renamed_count += 1
            changes.append(AssetChange(uri, labels={label_source: annotations}))
        lease.count(updated=write_assets(lease.project, changes).updated, annotations=renamed_count)
        lease.progress(done=len(lease.payload))


RENAME_LABELS = JobKind("rename_labels", phases=(plan_rename,), spawned=(rename_in_assets,), retry_from_start=False)
