"""The steps that jobs on pictures share: choosing the images, and reading them."""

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

Facts = dict[str, Any]


def images_matching(project: Project, query: str, *more: str) -> np.ndarray:
    return matching_ids(project, all_of(query, 'asset.type = "image"', *more))


def read_pictures(
    lease: Lease, ids: list[int], side: int | None, is_wanted: Callable[[Facts], bool] = lambda _: True
) -> Iterator[tuple[Facts, Image.Image]]:
    """Upright, in RGB, and at most `side` pixels wide and high. A file that cannot be used becomes a problem."""
    assets = lease.project.assets.filter(pk__in=ids)
    probe_unread_assets(lease, ids)
    found = assets.exclude(fingerprint="").order_by("pk").values_list("metadata__asset", "source__uri", "version_id")
    rows = [facts | {"source": root, "version_id": version} for facts, root, version in found if is_wanted(facts)]
    for row, data in read_originals(lease.project.pk, rows):
        lease.check()
        try:
            if isinstance(data, ReadFailure):
                raise InvalidInput(data.reason)
            picture = decode_downscaled(data, side or max(row["width"], row["height"]))
        except InvalidInput as error:
            lease.problem(row["uri"], str(error))
        else:
            yield row, picture
