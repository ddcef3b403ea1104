"""The duplicate groups among the matches of a query, and a set with the best of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
from django.contrib.auth.models import User

from curation.accounts.models import Project
from curation.assets.services import check_asset_ids
from curation.core.sql import id_array, stream_rows
from curation.enrichment.grouping import MOST_DIFFERING_BITS
from curation.enrichment.measures import HASH_BITS
from curation.jobs.lease import Lease, job_step
from curation.jobs.models import Job
from curation.jobs.registry import JobKind
from curation.query.language.filters import all_of
from curation.query.services import matching_ids
from curation.sets.services import finish_with_set, start_set_job
from scenebox.constants import GROUND_TRUTH


def groups_in(project: Project, query: str) -> list[list[int]]:
    """Those with two or more matches, largest first. In each the best comes first: a file that is there, then one
    with ground truth, then the most pixels, the least blur, the most contrast, and the oldest."""
    statement = """
        SELECT duplicate_group, id, decode(coalesce(phash, sha256), 'hex')
        FROM assets_asset, jsonb_to_record(metadata -> 'asset')
            AS facts (duplicate_group int8, phash text, sha256 text, missing bool, width int8, height int8,
                blur numeric, contrast numeric)
        WHERE id = ANY(%s::bigint[]) AND duplicate_group IS NOT NULL
        ORDER BY missing IS TRUE, NOT EXISTS (SELECT FROM assets_labels WHERE asset_id = id AND source = %s),
            width * height DESC, round(blur, 1), round(contrast, 1) DESC, id
    """
    ids = matching_ids(project, all_of(query, "exists(asset.duplicate_group)"))
    chains = defaultdict(list)
    with closing(stream_rows(statement, [id_array(ids.tolist()), GROUND_TRUTH], ["int8", "int8", "bytea"])) as rows:
        for group, id_, bits in rows:
            chains[group].append((id_, bits or bytes(HASH_BITS // 8)))
    groups = (ids for chain in chains.values() for ids in _around_the_best(chain) if len(ids) > 1)
    return sorted(groups, key=lambda ids: (-len(ids), min(ids)))


def _around_the_best(chain: list[tuple[int, bytes]]) -> Iterator[list[int]]:
    """The two ends of a slow pan are in one group, and are no copies of each other. Neither may stand for the other."""
    ids = np.array([id_ for id_, _ in chain])
    words = np.frombuffer(b"".join(bits for _, bits in chain), np.uint64).reshape(len(chain), -1)
    while len(ids):
        are_near = np.bitwise_count(words ^ words[0]).sum(axis=1) <= MOST_DIFFERING_BITS
        yield ids[are_near].tolist()
        ids, words = ids[~are_near], words[~are_near]


def start_keeping_best(project: Project, user: User, name: str, query: str, keep: Sequence[str] = ()) -> Job:
    """In a group that has any of `keep`, those are kept and not the best."""
    params = {"keep": check_asset_ids(project, keep)}
    return start_set_job(KEEP_BEST, project, user, name, query, "Keep the best of each duplicate group", params)


@job_step("keep_best")
def keep_best(lease: Lease) -> None:
    query, chosen = lease.params["query"], set(lease.params["keep"])
    matches, spare = matching_ids(lease.project, query), []
    for ids in groups_in(lease.project, query):
        kept = chosen.intersection(ids) or {ids[0]}
        spare += [id_ for id_ in ids if id_ not in kept]
    finish_with_set(lease, np.setdiff1d(matches, np.array(spare, np.int64)))


KEEP_BEST = JobKind("keep_best", phases=(keep_best,), result_template="sets/results/new_set.html")
