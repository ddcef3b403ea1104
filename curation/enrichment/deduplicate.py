"""Ranks the members of each duplicate group, and chooses which of them to keep."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

import numpy as np

from curation.accounts.models import Project
from curation.core.sql import id_array, stream_rows
from curation.enrichment.duplicates import MAX_HAMMING_DISTANCE, NO_HASH
from curation.query.language.filters import all_of
from curation.query.services import matching_ids
from scenebox.constants import GROUND_TRUTH


def list_duplicate_groups(project: Project, query: str) -> list[list[int]]:
    """Return the ids in each group that has two or more matches, with the largest group first.

    Within a group the best asset comes first. In order, that is one whose file is there, which has ground truth, the
    most pixels, the least blur and the most contrast, and which is the oldest.
    """
    statement = """
        SELECT duplicate_group, id, decode(coalesce(phash, sha256), 'hex')
        FROM assets_asset, jsonb_to_record(metadata -> 'asset')
            AS properties (duplicate_group int8, phash text, sha256 text, missing bool, width int8, height int8,
                blur numeric, contrast numeric)
        WHERE id = ANY(%s::bigint[]) AND duplicate_group IS NOT NULL
        ORDER BY missing IS TRUE, NOT EXISTS (SELECT FROM assets_labels WHERE asset_id = id AND source = %s),
            width * height DESC, round(blur, 1), round(contrast, 1) DESC, id
    """
    ids = matching_ids(project, all_of(query, "exists(asset.duplicate_group)"))
    hashes_by_group: dict[int, dict[int, bytes]] = defaultdict(dict)
    with closing(stream_rows(statement, [id_array(ids.tolist()), GROUND_TRUTH], ["int8", "int8", "bytea"])) as rows:
        for group, id_, hash_bytes in rows:
            hashes_by_group[group][id_] = hash_bytes or NO_HASH
    pieces = [piece for hashes in hashes_by_group.values() for piece in _cut_around_best(hashes) if len(piece) > 1]
    return sorted(pieces, key=lambda piece: (-len(piece), min(piece)))


def _cut_around_best(hashes_by_id: dict[int, bytes]) -> Iterator[list[int]]:
    """Cut a ranked group into pieces in which each asset is a near duplicate of the piece's best.

    A stored group is a chain. The two ends of a slow camera pan are in one group, yet neither can replace the other.
    """
    ids = np.array(list(hashes_by_id))
    words = np.frombuffer(b"".join(hashes_by_id.values()), np.uint64).reshape(len(ids), -1)
    while len(ids):
        is_near_best = np.bitwise_count(words ^ words[0]).sum(axis=1) <= MAX_HAMMING_DISTANCE
        yield ids[is_near_best].tolist()
        ids, words = ids[~is_near_best], words[~is_near_best]


def deduplicate(project: Project, query: str, preferred_ids: set[int]) -> np.ndarray:
    """Return the matching ids without their duplicates. A group keeps its `preferred_ids`, or else its best."""
    ids = matching_ids(project, query)
    dropped = []
    for group in list_duplicate_groups(project, query):
        kept = preferred_ids.intersection(group) or {group[0]}
        dropped += [id_ for id_ in group if id_ not in kept]
    return np.setdiff1d(ids, np.array(dropped, np.int64))
