"""The job that measures images, runs teams' enrichers on them, and then groups the project's duplicates."""

from collections.abc import Sequence
from typing import Any

import orjson
from django.contrib.auth.models import User
from PIL import Image

from curation.accounts.models import Project
from curation.assets.changes import AssetChange
from curation.assets.writes import write_assets
from curation.core.batching import in_batches
from curation.enrichment import measures
from curation.enrichment.duplicates import group_duplicates, regroup_after_others, write_groups
from curation.enrichment.enrichers import Enricher, checked_name, load_enricher
from curation.enrichment.pictures import Facts, images_matching, read_pictures
from curation.formats.values import storable_value
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.jobs.services import start_job
from curation.query.services import count_assets

_IMAGES_PER_CHUNK = 100
_MOST_VALUE_BYTES = 64 * 2**10
_MEASURED = "phash"


def start_enriching(
    project: Project, user: User | None, query: str = "", enrichers: Sequence[str] = (), force: bool = False
) -> Job:
    count_assets(project, query)  # A faulty query is refused now, not in a job.
    params = {"query": query, "enrichers": sorted(set(map(checked_name, enrichers))), "force": force}
    return start_job(ENRICH, project, user, "Measure images and group duplicates", params)


@job_step("plan_enriching")
def plan_enriching(lease: Lease) -> None:
    """An image is done if it has the fields. The write path takes them away when its file changes."""
    query, names = lease.params["query"], lease.params["enrichers"]
    for name in names:
        load_enricher(name)
    lacks_one = " or ".join(f"not exists(asset.{name})" for name in (_MEASURED, *names))
    images = images_matching(lease.project, query)
    wanted = images if lease.params["force"] else images_matching(lease.project, query, f"({lacks_one})")
    lease.spawn(enrich_images, in_batches(wanted.tolist(), _IMAGES_PER_CHUNK))
    lease.progress(total=len(wanted))
    lease.count(updated=0, unchanged=len(images) - len(wanted))


@job_step("enrich_images")
def enrich_images(lease: Lease) -> None:
    enrichers = {name: load_enricher(name) for name in lease.params["enrichers"]}

    def lacking(facts: Facts) -> list[str]:
        return [name for name in (_MEASURED, *enrichers) if lease.params["force"] or name not in facts]

    changes, side = [], None if enrichers else measures.SIDE
    for facts, picture in read_pictures(lease, lease.payload, side, lambda facts: bool(lacking(facts))):
        found: dict[str, Any] = {}
        for name in lacking(facts):
            if name == _MEASURED:
                found |= measures.measure(picture)
            else:
                found |= _run(lease, name, enrichers[name], facts["uri"], picture)
        if found:
            changes.append(AssetChange(facts["uri"], properties=found, expected_digest=facts["sha256"]))
    with lease.finishing():
        write_assets(lease.project, changes)
        lease.count(updated=len(changes))
        lease.progress(done=len(lease.payload))


def _run(lease: Lease, name: str, enricher: Enricher, uri: str, picture: Image.Image) -> dict[str, Any]:
    """None is kept as an empty object, which records that the enricher has looked."""
    notes: list[str] = []
    try:
        text = orjson.dumps(enricher(picture.copy()), option=orjson.OPT_SERIALIZE_NUMPY)
        if len(text) > _MOST_VALUE_BYTES:
            raise ValueError(f"Its result has more than {_MOST_VALUE_BYTES:,} bytes.")
        value = orjson.loads(text)
        return storable_value({name: {} if value in (None, []) else value}, notes)
    except Exception as error:
        notes.append(f"The enricher {name} failed with {type(error).__name__}: {str(error)[:300]}")
        return {}
    finally:
        lease.add_problems((uri, note) for note in notes)


ENRICH = JobKind(
    "enrich",
    phases=(plan_enriching, group_duplicates, regroup_after_others),
    spawned=(enrich_images, write_groups),
    result_template="enrichment/results/enrich.html",
)
