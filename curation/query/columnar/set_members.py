"""The ids in a static set or a version, kept in a file by whichever reader first needs them."""

from contextlib import suppress

import numpy as np

from curation.assets.revisions import RevisionRef, changed_member_ids, is_in_history, latest_revision_ref
from curation.core.sql import fetch_ids, id_array
from curation.query.columnar.arrays import isin_sorted
from curation.query.columnar.files import ArrayFile, DamagedFile, project_folder, write_file
from curation.query.language.tree import StoredMembers

MEMBERS = "members"


def member_ids(project_id: int, listed: StoredMembers) -> np.ndarray:
    """Ascending."""
    path = project_folder(project_id) / MEMBERS / (listed.digest or f"set-{listed.owner_id}")
    statement = f"SELECT asset_id FROM {listed.table} WHERE {listed.owner_column} = %s"
    newest, changed = latest_revision_ref(project_id), None
    with suppress(DamagedFile):
        file = ArrayFile(path)
        ids, mark = file.read(MEMBERS)["ids"].to_numpy(), RevisionRef(*file.facts["mark"])
        if listed.digest:
            return ids
        if is_in_history(project_id, mark):
            changed = changed_member_ids(project_id, listed.owner_id, mark.number)
    if changed is None:
        ids = fetch_ids(statement, [listed.owner_id])
    elif len(changed):
        now_in = fetch_ids(f"{statement} AND asset_id = ANY(%s::bigint[])", [listed.owner_id, id_array(changed)])
        ids = ids[~isin_sorted(ids, changed)]
        ids = np.insert(ids, np.searchsorted(ids, now_in), now_in)
    else:
        return ids
    if latest_revision_ref(project_id) == newest:
        with suppress(OSError):
            write_file(path, [(MEMBERS, {"ids": ids})], mark=list(newest))
    return ids
