"""Four jobs, each stopped in its middle on a cluster, and the faults that then befall them."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import PurePosixPath
from urllib.parse import urlsplit

from scenebox import Unavailable
from tests.support.images import by_path, streamed, write_text
from tests.support.waiting import wait_until

_numbers = itertools.count()


class Work:
    """In a project of its own. Asset ids differ between projects, so outcomes leave them out."""

    def __init__(self, cluster, gate, source, folder, cleanup):
        self.cluster, self.gate, self.source, self.folder, self.cleanup = cluster, gate, source, folder, cleanup
        self.web = cluster.webs[0]
        self.sec = self.web.new_project(f"faults-{next(_numbers)}")
        self.sec.add_source(source)

    def job(self):
        return self.web.jobs(self.sec, self.kind)[0]

    def retry(self):
        path = f"projects/{self.sec.project}/jobs/{self.job()['id']}/retry/"
        assert self.web.api("POST", path).status < 300
        wait_until(lambda: self.job()["state"] not in ("queued", "running"), "the retry")

    def outcome(self):
        job, assets = self.job(), by_path(self.sec)
        problems = self.web.api("GET", f"projects/{self.sec.project}/jobs/{job['id']}/problems/").json()["results"]
        assert job["state"] == "succeeded", job
        return job["result"], problems, {path: _without_id(**asset) for path, asset in assets.items()}

    def add_set(self, count, **options):
        records = [{"uri": f"{self.source}/b/{n:04}.jpg", "metadata": {"n": n}} for n in range(count)]
        self.sec.create_set("all", ids=self.sec.add_assets(records, **options))

    def samples(self):
        found = streamed(self.sec.get_streamable_set("all@v1"), decode="bytes")
        return {path: (bytes(data), _without_id(metadata, labels)) for path, (data, metadata, labels) in found.items()}


def _without_id(metadata, annotations, id=None):
    return metadata | {"asset": metadata["asset"] | {"id": None}}, [each | {"id": None} for each in annotations]


class Indexing(Work):
    kind = "index"

    def begin(self, pool, fault):
        hold = self.gate.hold(r"GET /\S+/a/0510\.jpg")
        self.call = pool.submit(self.sec.index, f"{self.source}/a", set_id="all")
        hold.wait()
        wait_until(lambda: self.sec.count() == 500, "the first chunk")

    def outcome(self):
        return super().outcome(), self.sec.count('in_set("all")')


class Importing(Work):
    kind = "import_metadata"

    def begin(self, pool, fault):
        """Between its batches, unless the fault is the store's, which an import needs only to read its file."""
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


class Committing(Work):
    kind = "commit"

    def begin(self, pool, fault):
        self.add_set(20, probe=False)
        hold = self.gate.hold(r"PUT /\S+\.parquet")
        self.call = pool.submit(self.sec.commit_set, "all")
        hold.wait()

    def outcome(self):
        versions = self.web.api("GET", f"projects/{self.sec.project}/sets/all/versions/").json()["results"]
        return super().outcome(), len(versions), self.samples()


class Packing(Work):
    kind = "pack"

    def begin(self, pool, fault):
        self.add_set(130)
        self.sec.commit_set("all")
        hold = self.gate.hold(r"PUT /\S+\.tar", skip=1)
        self.call = pool.submit(self.sec.get_streamable_set, "all@v1")
        hold.wait()

    def outcome(self):
        """Shards are named by their bytes, and hold ids. So they are compared with this project's own, built again."""
        assert self.job()["state"] == "succeeded"
        samples, names = self.samples(), self._shard_names()
        assert names == self._shard_names(force_recreate=True)
        return samples

    def _shard_names(self, **options):
        urls = self.sec.get_streamable_set("all@v1", **options).shard_urls()
        return [PurePosixPath(urlsplit(url).path).name for url in urls]


def kill_the_workers(cluster, gate, afterwards):
    """One comes back, and takes the other's chunks too."""
    for worker in cluster.workers:
        worker.kill()
    cluster.workers[0].start()
    afterwards.callback(cluster.workers[1].start)


def kill_the_web_server(cluster, gate, afterwards):
    cluster.webs[0].kill()
    cluster.webs[0].start()


def kill_postgres(cluster, gate, afterwards):
    def complaints():
        return sum(worker.output.count("Will try") for worker in cluster.workers)

    before = complaints()
    cluster.postgres.kill()
    gate.release()  # So that the workers come to write while it is away.
    wait_until(lambda: complaints() > before, "a worker to notice")
    cluster.postgres.start()


def flush_redis(cluster, gate, afterwards):
    cluster.redis.flush()


def kill_redis(cluster, gate, afterwards):
    cluster.redis.kill()
    sec = cluster.webs[1].new_project(f"faults-{next(_numbers)}")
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
    """A fault returns the reason with which each job must fail, if any. The others must finish by themselves."""
    with ThreadPoolExecutor(len(SCENARIOS)) as pool, ExitStack() as afterwards:
        with ExitStack() as holding:
            holding.callback(gate.release)
            started = {work: work(cluster, gate, source, folder, holding) for work in SCENARIOS}
            for each in started.values():
                each.begin(pool, fault)
            assert not any(each.call.done() for each in started.values())
            reasons = (fault and fault(cluster, gate, afterwards)) or {}
        failures = {work: error for work, each in started.items() if (error := each.call.exception(150))}
        gate.is_away = gate.is_full = False
        assert failures.keys() == reasons.keys(), failures
        for work, error in failures.items():
            assert isinstance(error, Unavailable) and reasons[work] in str(error)
            started[work].retry()
        cluster.wait_until_healthy()
        return {work: each.outcome() for work, each in started.items()}
