"""Holds four kinds of job in their middle on a cluster, injects a fault, and collects what the jobs then produce.

A fault is a function of the cluster, the gate in front of S3, and an `ExitStack` that is closed after the jobs have
finished. It may return the reason with which each scenario's job must fail. The other jobs must finish by themselves.
"""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from scenebox import Unavailable
from tests.support.images import by_path, streamed, write_text
from tests.support.waiting import wait_until

_project_numbers = itertools.count()


class Scenario:
    """One job in a project of its own. A subclass starts the job in `begin`, and returns once it is held in its middle.

    Asset ids differ between projects, so outcomes leave them out.
    """

    def __init__(self, cluster, gate, source, folder, cleanup):
        self.cluster = cluster
        self.gate = gate
        self.source = source
        self.folder = folder
        self.cleanup = cleanup
        self.web = cluster.webs[0]
        self.sec = self.web.new_project(f"faults-{next(_project_numbers)}")
        self.sec.add_source(source)

    def job(self):
        return self.web.jobs(self.sec, self.kind)[0]

    def retry(self):
        path = f"projects/{self.sec.project}/jobs/{self.job()['id']}/retry/"
        assert self.web.api("POST", path).status < 300
        wait_until(lambda: self.job()["state"] not in ("queued", "running"), "the retry")

    def outcome(self):
        """Return what the job produced, in a form that can be compared between projects."""
        job = self.job()
        assets = by_path(self.sec)
        problems = self.web.api("GET", f"projects/{self.sec.project}/jobs/{job['id']}/problems/").json()["results"]
        assert job["state"] == "succeeded", job
        return (
            job["result"],
            problems,
            {path: _without_ids(asset["metadata"], asset["annotations"]) for path, asset in assets.items()},
        )

    def add_set(self, count, **options):
        records = [{"uri": f"{self.source}/b/{n:04}.jpg", "metadata": {"n": n}} for n in range(count)]
        self.sec.create_set("all", ids=self.sec.add_assets(records, **options))

    def samples(self):
        by_name = streamed(self.sec.get_streamable_set("all@v1"), decode="bytes")
        return {
            path: (bytes(data), _without_ids(metadata, labels)) for path, (data, metadata, labels) in by_name.items()
        }


def _without_ids(metadata, annotations):
    metadata = metadata | {"asset": metadata["asset"] | {"id": None}}
    return metadata, [annotation | {"id": None} for annotation in annotations]


class Indexing(Scenario):
    """An index job, held after its first chunk."""

    kind = "index"

    def begin(self, pool, fault):
        hold = self.gate.hold(r"GET /\S+/a/0510\.jpg")
        self.call = pool.submit(self.sec.index, f"{self.source}/a", set_id="all")
        hold.wait()
        wait_until(lambda: self.sec.count() == 500, "the first chunk")

    def outcome(self):
        return super().outcome(), self.sec.count('in_set("all")')


class Importing(Scenario):
    """An import of metadata, held between its batches.

    An import needs the store only to read its file, so for a fault of the store it is held there instead.
    """

    kind = "import_metadata"

    def begin(self, pool, fault):
        ids = self.sec.add_assets([{"uri": f"{self.source}/none/{n}.jpg"} for n in range(700)], probe=False)
        table = write_text(self.folder / "table.csv", "file,speed\n" + "".join(f"{n}.jpg,{n}\n" for n in range(701)))
        if fault in (take_s3_away, fill_the_store):
            reached = self.gate.hold(r"GET /\S+/temporary/").reached.is_set
        else:
            locker = self.cluster.postgres.connect(self.cluster.database)
            self.cleanup.callback(locker.close)
            locker.execute("SELECT FROM assets_asset WHERE id = %s FOR UPDATE", [ids[600]])

            def reached():
                return self.web.jobs(self.sec, self.kind) and self.job()["done"] == 500

        self.call = pool.submit(self.sec.import_metadata, table)
        wait_until(reached, "the import")


class Committing(Scenario):
    """A commit, held while it writes its snapshot."""

    kind = "commit"

    def begin(self, pool, fault):
        self.add_set(20, probe=False)
        hold = self.gate.hold(r"PUT /\S+\.parquet")
        self.call = pool.submit(self.sec.commit_set, "all")
        hold.wait()

    def outcome(self):
        versions = self.web.api("GET", f"projects/{self.sec.project}/sets/all/versions/").json()["results"]
        return super().outcome(), len(versions), self.samples()


class Packing(Scenario):
    """A pack job, held after its media are packed, while it writes their plan."""

    kind = "pack_media"

    def begin(self, pool, fault):
        self.add_set(130)
        self.sec.commit_set("all")
        hold = self.gate.hold(r"PUT /\S+\.plan")
        self.call = pool.submit(self.sec.get_streamable_set, "all@v1")
        hold.wait()

    def outcome(self):
        """Return the samples. Shards hold ids, so their names are compared only with those of a second build here."""
        assert self.job()["state"] == "succeeded"
        samples = self.samples()
        names = self._shard_names()
        assert names == self._shard_names(force_recreate=True)
        return samples

    def _shard_names(self, **options):
        urls = self.sec.get_streamable_set("all@v1", **options).shard_urls()
        return [PurePosixPath(urlsplit(url).path).name for url in urls]


def kill_the_workers(cluster, gate, afterwards):
    """Kill both workers and restart one, which must take over the other's chunks too."""
    for worker in cluster.workers:
        worker.kill()
    cluster.workers[0].start()
    afterwards.callback(cluster.workers[1].start)


def kill_the_web_server(cluster, gate, afterwards):
    cluster.webs[0].kill()
    cluster.webs[0].start()


def kill_postgres(cluster, gate, afterwards):
    def count_retry_messages():
        return sum(worker.output.count("Will try") for worker in cluster.workers)

    before = count_retry_messages()
    cluster.postgres.kill()
    gate.release()  # This lets the workers reach a write while the database is down.
    wait_until(lambda: count_retry_messages() > before, "a worker to notice")
    cluster.postgres.start()


def flush_redis(cluster, gate, afterwards):
    cluster.redis.flush()


def kill_redis(cluster, gate, afterwards):
    cluster.redis.kill()
    sec = cluster.webs[1].new_project(f"faults-{next(_project_numbers)}")
    assert cluster.webs[1].api("POST", f"projects/{sec.project}/enrich/", json={}, timeout=20).status < 300
    cluster.redis.start()


def take_s3_away(cluster, gate, afterwards):
    gate.is_away = True
    return dict.fromkeys(SCENARIOS, "Cannot reach s3://")


def fill_the_store(cluster, gate, afterwards):
    gate.is_full = True
    return {Committing: "507 (StorageFull)", Packing: "507 (StorageFull)"}


SCENARIOS = (Packing, Indexing, Importing, Committing)
FAULTS = (kill_the_workers, kill_the_web_server, kill_postgres, flush_redis, kill_redis, take_s3_away, fill_the_store)


def run_scenarios(fault, cluster, gate, source, folder):
    """Run all scenarios through the fault, or through none, retry the jobs that failed, and return each outcome."""
    with ThreadPoolExecutor(len(SCENARIOS)) as pool, ExitStack() as afterwards:
        with ExitStack() as holding:
            holding.callback(gate.release)
            scenarios = {kind: kind(cluster, gate, source, folder, holding) for kind in SCENARIOS}
            for scenario in scenarios.values():
                scenario.begin(pool, fault)
            assert not any(scenario.call.done() for scenario in scenarios.values())
            reasons = {}
            if fault:
                reasons = fault(cluster, gate, afterwards) or {}
        errors = {kind: scenario.call.exception(timeout=150) for kind, scenario in scenarios.items()}
        failures = {kind: error for kind, error in errors.items() if error}
        gate.is_away = gate.is_full = False
        assert failures.keys() == reasons.keys(), failures
        for kind, error in failures.items():
            assert isinstance(error, Unavailable) and reasons[kind] in str(error)
            scenarios[kind].retry()
        cluster.wait_until_healthy()
        return {kind: scenario.outcome() for kind, scenario in scenarios.items()}
