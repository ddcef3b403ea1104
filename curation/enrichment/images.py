"""Finds and decodes the images that a job measures or embeds."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from curation.accounts.models import Project
from curation.formats.images import decode_downscaled
from curation.jobs.lease import Lease
from curation.query.language.filters import all_of
from curation.query.services import matching_ids
from curation.sets.jobs import probe_unread_assets
from curation.sets.originals import ReadFailure, read_originals
from scenebox.errors import InvalidInput

Properties = dict[str, Any]
"""These are the `asset.*` fields of one asset, such as `uri` and `sha256`."""


def find_image_ids(project: Project, *queries: str) -> np.ndarray:
    """Return the ids of the images that match all the queries."""
    return matching_ids(project, all_of(*queries, 'asset.type = "image"'))


def count_unmeasured_images(project: Project, query: str) -> int:
    return len(find_image_ids(project, query, "not exists(asset.phash)"))


def read_images(
    lease: Lease, ids: list[int], max_side: int | None, is_wanted: Callable[[Properties], bool] = lambda _: True
) -> Iterator[tuple[Properties, Image.Image]]:
    """Yield each wanted image upright and in RGB, scaled down to `max_side` pixels unless that is None.

    A file that cannot be read or decoded is skipped, and becomes a problem of the job.
    """
    probe_unread_assets(lease, ids)
    assets = lease.project.assets.filter(pk__in=ids).exclude(fingerprint="").order_by("pk")
    rows = [
        properties | {"source": source_uri, "version_id": version_id}
        for properties, source_uri, version_id in assets.values_list("metadata__asset", "source__uri", "version_id")
        if is_wanted(properties)
    ]
    for row, data in read_originals(lease.project.pk, rows):
        lease.check()
        if isinstance(data, ReadFailure):
            lease.problem(row["uri"], data.reason)
            continue
        try:
            image = decode_downscaled(data, max_side or max(row["width"], row["height"]))
        except InvalidInput as error:
            lease.problem(row["uri"], str(error))
        else:
            yield row, image
