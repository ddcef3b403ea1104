"""Unused files leave the store and the data directory by themselves."""

import os
import time

import pytest

from curation.assets.previews import preview_key
from curation.sets.services import create_set, get_or_create_query_set
from curation.trash.purge import purge_rows
from scenebox.shards.resize import Resize
from scenebox_web.data_dir import DataDir
from scenebox_web.embedded import postgres
from scenebox_web.retention.schedule import apply_retention
from scenebox_web.store_owner import claim_store
from streaming.services import find_plan, get_or_start_pack, get_or_start_plan
from tests.retention.helpers import expire, wait
from tests.support.outcomes import run_jobs
from tests.versions.helpers import add_files, committed


def write(path, days_old):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("left over")
    os.utime(path, (time.time() - days_old * 86_400,) * 2)
    return path


def test_the_weekly_job_removes_old_unknown_files_but_no_upload_and_nothing_in_a_shared_store(project, tmp_path):
    add_files(project, tmp_path, [0])
    version = committed(project, create_set(project, None, "all", ""))
    store, digest = tmp_path / "store", project.assets.get().properties["sha256"]
    own = store / f"projects/{project.pk}"
    unused = [write(own / name, 8) for name in (f"snapshots/{'a' * 64}.parquet", "shards/.partial-x")]
    unused.append(write(store / preview_key(project.pk, "b" * 64), 8))
    kept = [write(store / key, 8) for key in (preview_key(project.pk, digest), f"projects/{project.pk}/uploads/a.jpg")]
    kept += [write(own / f"snapshots/{'c' * 64}.parquet", 6), store / version.snapshot.keys[0]]
    os.utime(kept[-1], (0, 0))

    claim_store()
    other = write(store / "databases/other", 0)
    wait(8)
    apply_retention()
    run_jobs()
    assert "Another database" in project.jobs.get(kind="clean_up").error["message"]
    assert all(path.exists() for path in unused)
    other.unlink()
    expire(project, days=2)
    assert [path for path in unused + kept if path.exists()] == kept


@pytest.mark.long
def test_idle_smaller_copies_go_and_so_does_a_purged_asset_once_its_last_version_has_expired(project, tmp_path):
    ids = add_files(project, tmp_path, range(2))
    kept = committed(project, create_set(project, None, "kept", ids=[str(ids[0])]))
    for resize in (None, Resize(8, None, 90)):
        get_or_start_plan(kept, find_plan(kept, resize=resize), None)
        run_jobs()
    get_or_start_pack(committed(project, get_or_create_query_set(project, 'asset.name = "1.jpg"')), None)
    run_jobs()
    project.assets.filter(pk=ids[1]).update(deleted_at="2020-01-01T00:00Z")
    purge_rows(project, [ids[1]])

    def list_shards():
        kinds = sorted(project.pack_files.filter(name__endswith=".tar").values_list("kind", flat=True))
        assert len(list((tmp_path / "store").rglob("*.tar"))) == len(kinds)
        return kinds

    expire(project, days=89)
    assert list_shards() == ["media", "media", "resized"] and project.purged_assets.exists()
    expire(project, days=2)
    expire(project, days=8)
    assert list_shards() == ["media"] and not project.purged_assets.exists()
    assert kept.snapshot.stored_pack


def test_the_databases_log_is_rotated_while_it_is_open(tmp_path, monkeypatch):
    monkeypatch.setattr(postgres, "_MAX_LOG_BYTES", 5)
    data = DataDir(str(tmp_path))
    with data.database_log.open("ab", buffering=0) as log:
        for line in (b"first\n", b"second\n", b"end\n"):
            log.write(line)
            postgres.rotate_log(data)
    assert (data.older_database_log.read_text(), data.database_log.read_text()) == ("second\n", "end\n")


def test_the_counters_of_web_servers_that_are_long_gone_are_removed(tmp_path):
    data = DataDir(str(tmp_path))
    for name, days in (("gone", 31), ("running", 0)):
        os.utime(write(data.metrics / name / "counter.db", days).parent, (0, 0))
    data.remove_idle_metrics()
    assert [folder.name for folder in data.metrics.iterdir()] == ["running"]
