"""Keeps robot logs out of streams. A log is no sample, and packing would copy all its gigabytes into the store."""

import numpy as np

from curation.assets.models import Field
from curation.formats.media import LOG_SUFFIXES
from curation.sets.models import Snapshot
from curation.sets.snapshots import Rows, read_row_groups, read_rows
from scenebox import jsontext
from scenebox.errors import InvalidInput, name_some

_FORMATS = frozenset(suffix[1:] for suffix in (*LOG_SUFFIXES, ".bag.zstd"))


def refuse_logs(snapshot: Snapshot, rows: Rows | None = None) -> None:
    """Raise if any of the rows is a log. The rows are read only if the project has ever had one."""
    if not Field.objects.filter(
        project=snapshot.project_id, scope=Field.Scope.METADATA, path="asset.messages"
    ).exists():
        return
    rows = range(snapshot.asset_count) if rows is None else rows
    formats = (each for group in read_row_groups(snapshot, ["format"], rows) for each in group[0].to_pylist())
    # A file that was included as it is has the same format, and is a sample.
    suspects = np.array([row for row, format in zip(rows, formats, strict=True) if format in _FORMATS], np.int64)
    assets = (jsontext.loads(row["metadata"])["asset"] for row in read_rows(snapshot, suspects, ["metadata"]))
    if paths := [asset["path"] for asset in assets if asset["type"] == "log"]:
        raise InvalidInput(
            f"Robot logs cannot be streamed, and these assets are logs: {name_some(paths, most=3)}. Extract their "
            'frames with extract_frames, and leave the logs out with the query asset.type != "log".'
        )
