"""After kill -9 in an undo, a rename of classes or a purge, the result is that of an undisturbed run."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import psycopg
import pytest

from tests.support.database import with_migrated_database
from tests.support.server import Server
from tests.support.waiting import wait_until

ASSET_COUNT = 1_100
"""These make two chunks, of which the first takes 1,000."""
SWAP = {"car": "van", "van": "car"}
COUNT_ROWS = """
    SELECT count(*), count(asset.deleted_at),
        sum((SELECT count(*) FROM assets_labels WHERE asset_id = asset.id)),
        sum((SELECT count(*) FROM assets_changeentry WHERE asset_id = asset.id)),
        sum((SELECT count(*) FROM sets_setmember WHERE asset_id = asset.id))
    FROM assets_asset AS asset JOIN accounts_project AS project ON project.id = project_id WHERE project.name = %s
"""


def prepare_undo(sec, ids):
    sec.rename_labels(SWAP)
    [change] = sec.history(limit=1)
    for asset in sec.search(f"n in (0, {ASSET_COUNT - 1})"):
        sec.update_annotation(asset["id"], asset["annotations"][0]["id"], label="bus")
    return lambda: sec.undo(change["id"])


def prepare_rename(sec, ids):
    return lambda: sec.rename_labels(SWAP)


def prepare_purge(sec, ids):
    sec.create_set("all", "")
    sec.delete_assets(ids=ids[5:])
    return sec.empty_trash


PREPARE_BY_JOB_KIND = {"undo": prepare_undo, "rename_labels": prepare_rename, "empty_trash": prepare_purge}


class Run:
    """A project of its own, in which `call` runs one kind of job to its end."""

    def __init__(self, server, folder, kind, name):
        self.server, self.kind, self.sec = server, kind, server.new_project(f"{name}-{kind.replace('_', '-')}")
        self.sec.add_source(folder)
        boxes = [{"label": label, "bbox": [n, 1, 2, 3]} for n, label in enumerate(["car", "car", "van"])]
        records = [{"uri": folder / f"{n}.jpg", "metadata": {"n": n}, "annotations": boxes} for n in range(ASSET_COUNT)]
        self.ids = self.sec.add_assets(records, probe=False)
        self.call = PREPARE_BY_JOB_KIND[kind](self.sec, self.ids)

    @property
    def job(self):
        return next(iter(self.server.jobs(self.sec, self.kind)), {})

    def read_outcome(self, report):
        with connect(self.server) as connection:
            row_counts = connection.execute(COUNT_ROWS, [self.sec.project]).fetchone()
        return {
            "report": vars(report) | {"job_id": None},
            "progress": (self.job["done"], self.job["total"]),
            "labels": [[each["label"] for each in asset["annotations"]] for asset in self.sec.search(sort="n")],
            "facets": self.sec.facets(["object.label"], unit="object"),
            "fields": sorted(map(str, self.sec.fields())),
            "history": [(change["action"], change["assets"]) for change in self.sec.history()],
            "rows": row_counts,
        }


def connect(server):
    return psycopg.connect(host=str(server.socket_folder), user="scenebox", dbname="postgres")


def count_blocked_writers(holder):
    """Count the transactions that have changed assets or labels, and now wait for a lock of this connection."""
    statement = """
        SELECT count(DISTINCT pid) FROM pg_locks
        WHERE relation IN ('assets_asset'::regclass, 'assets_labels'::regclass) AND mode = 'RowExclusiveLock'
            AND pg_backend_pid() = ANY(pg_blocking_pids(pid))
    """
    return holder.execute(statement).fetchone()[0]


def kill_everything(server):
    processes = [psutil.Process(server.process.pid), *server.descendants()]
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # A database backend may end by itself meanwhile.
            process.kill()
    server.process.wait()


@pytest.mark.long
def test_an_undo_a_rename_and_a_purge_end_as_if_nothing_had_been_killed(tmp_path):
    (folder := tmp_path / "images").mkdir()
    data_dir = with_migrated_database(tmp_path / "data")
    with Server(data_dir, SCENEBOX_WORKER_PROCESSES="3") as server, ThreadPoolExecutor(3) as pool:
        undisturbed = [Run(server, folder, kind, "calm") for kind in PREPARE_BY_JOB_KIND]
        expected = [run.read_outcome(run.call()) for run in undisturbed]
        runs = [Run(server, folder, kind, "killed") for kind in PREPARE_BY_JOB_KIND]

        # Locks stop each job at one point: its first chunk has committed, and its second has written but not committed.
        asset_holder, job_holder = connect(server), connect(server)
        try:
            last_ids = [int(run.ids[-1]) for run in runs]
            asset_holder.execute("SELECT FROM assets_asset WHERE id = ANY(%s) FOR UPDATE", [last_ids])
            calls = [pool.submit(run.call) for run in runs]
            wait_until(lambda: all(run.job.get("done") for run in runs), "the first chunks")
            job_ids = [run.job["id"] for run in runs]
            job_holder.execute("SELECT FROM jobs_job WHERE id = ANY(%s) FOR NO KEY UPDATE", [job_ids])
            asset_holder.rollback()
            wait_until(lambda: count_blocked_writers(job_holder) == len(runs), "the second chunks' writes")
            for run in runs:
                assert run.job["state"] == "running" and 1_000 == run.job["done"] < run.job["total"]
            kill_everything(server)
        finally:
            asset_holder.close()
            job_holder.close()

        server.start()
        for run, call, outcome in zip(runs, calls, expected, strict=True):
            assert run.read_outcome(call.result()) == outcome, run.kind
    undo, rename, purge = expected
    assert len(undo["report"]["problems"]) == 2
    assert undo["labels"][:2] == [["bus", "car", "van"], ["car", "car", "van"]]
    assert rename["labels"] == [["van", "van", "car"]] * ASSET_COUNT
    assert purge["rows"] == (5, 0, 5, 0, 5)
