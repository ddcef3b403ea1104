"""The ids in a static set or a version, kept in a file by whichever reader first needs them."""

from contextlib import suppress

import numpy as np

from curation.assets.history import Mark, changed_members, is_in_history, newest_mark
from curation.core.sql import fetch_ids, id_array
from curation.query.cache.cells import mask_of_ids
from curation.query.cache.files import ArrayFile, Damaged, project_folder, write_file
from curation.query.tree import Listed

MEMBERS = "members"


def member_ids(project_id: int, listed: Listed) -> np.ndarray:
    """Ascending."""
    path = project_folder(project_id) / MEMBERS / (listed.digest or f"set-{listed.owner_id}")
    statement = f"SELECT asset_id FROM {listed.table} WHERE {listed.owner_column} = %s"
    newest, changed = newest_mark(project_id), None
    with suppress(Damaged):
        file = ArrayFile(path)
        ids, mark = file.read(MEMBERS)["ids"].to_numpy(), Mark(*file.facts["mark"])
        if listed.digest:
            return ids
        if is_in_history(project_id, mark):
            changed = changed_members(project_id, listed.owner_id, mark.number)
    if changed is None:
        ids = fetch_ids(statement, [listed.owner_id])
    elif len(changed):
        now_in = fetch_ids(f"{statement} AND asset_id = ANY(%s::bigint[])", [listed.owner_id, id_array(changed)])
        ids = ids[~mask_of_ids(ids, changed)]
        ids = np.insert(ids, np.searchsorted(ids, now_in), now_in)
    else:
        return ids
    if newest_mark(project_id) == newest:
        with suppress(OSError):
            write_file(path, [(MEMBERS, {"ids": ids})], mark=list(newest))
    return ids
