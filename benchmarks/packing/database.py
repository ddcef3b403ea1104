"""Works directly on a running server's database and store. Set up Django on that database before importing."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.conf import settings

from curation.accounts.models import Project
from curation.core.sql import execute
from curation.query.columnar.compaction import lock_folder
from curation.query.columnar.files import get_project_folder
from curation.sets.lookup import find_version
from curation.sets.snapshots import read_rows
from scenebox.shards.writer import TAR_UNIT
from streaming.media import NewShard, cut_into_shards
from streaming.models import PackFile


@contextmanager
def without_refresher(name: str) -> Iterator[None]:
    """Keep the refresher from building the project's query cache, which would take one of the cores."""
    with lock_folder(get_project_folder(Project.objects.get(name=name).pk)):
        yield


def pretend_media_are_packed(name: str, version: str) -> None:
    """Give a version's media the rows and the shards that packing would, with a hole for each shard's bytes."""
    project = Project.objects.get(name=name)
    snapshot = find_version(project, version).snapshot
    for part in snapshot.files:
        rows = list(read_rows(snapshot, part.rows, ["sha256", "bytes"]))
        for in_shard in cut_into_shards(row["bytes"] for row in rows):
            members, size = [], 0
            for row in rows[in_shard]:
                members.append((bytes.fromhex(row["sha256"]), size + TAR_UNIT, row["bytes"], None))
                size += TAR_UNIT + row["bytes"] + -row["bytes"] % TAR_UNIT
            file_name = hashlib.sha256(members[0][0]).hexdigest() + ".tar"
            file = PackFile(project=project, kind=PackFile.Kind.MEDIA, name=file_name, size=size)
            path = Path(settings.SCENEBOX_STORE, file.key)
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as hole:
                hole.truncate(size)
            NewShard(file, members).save()
    execute("ANALYZE streaming_packedmedia")


def pick_ids(name: str, count: int) -> list[str]:
    return [str(pk) for pk in Project.objects.get(name=name).assets.values_list("pk", flat=True)[:count]]
