"""Queries on a real server, whose web processes share one cache that its refresher builds."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from scenebox.local_server import is_alive
from tests.support.images import write_image
from tests.support.server import Server
from tests.support.waiting import wait_until

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("fresh"), SCENEBOX_WEB_PROCESSES="3") as running:
        yield running
    assert "Traceback" not in running.output


@pytest.fixture
def cached_ids(sec, server, tmp_path):
    """Add 3,000 assets, and return their ids once they are in the cache."""
    sec.add_source(tmp_path)
    before = set(server.data_dir.glob("cache/*/state"))
    records = [{"uri": tmp_path / f"{n}.jpg", "metadata": {"n": n, "turn": 0, "odd": n % 2 == 1}} for n in range(3_000)]
    ids = sec.add_assets(records, probe=False)
    wait_until(lambda: set(server.data_dir.glob("cache/*/state")) - before, "the cache")
    return ids


def find_processes_that_map_the_cache(server):
    def maps_cache(process):
        try:
            return "python" in process.name() and any(
                entry.path.endswith(".segment") for entry in process.memory_maps()
            )
        except psutil.Error:
            return False

    return list(filter(maps_cache, server.descendants()))


def test_rival_writers_each_see_their_write_in_the_next_read_of_any_process(server, sec, cached_ids, tmp_path):
    def write_and_read(user):
        writer, numbers = server.client(sec.project), range(user * 50, user * 50 + 50)
        writer.create_set(f"set {user}")
        for turn in range(1, 16):
            records = [{"uri": tmp_path / f"{n}.jpg", "metadata": {"turn": turn}} for n in numbers]
            writer.add_assets(records, probe=False)
            writer.add_assets_to_set(f"set {user}", ids=[cached_ids[numbers[turn]]])
            reader = server.client(sec.project)  # Any web process may take this new connection.
            assert reader.count(f'in_set("set {user}") and turn = {turn}') == turn
            counts = [entry["count"] for entry in reader.facets(["turn"])["turn"]["values"]]
            assert sum(counts) == 3_000
            assert all(count % 50 == 0 for count in counts), "Half of a write was seen."

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write_and_read, range(6)))
    assert len(find_processes_that_map_the_cache(server)) >= 3  # They are the refresher and several web processes.


@pytest.mark.long
def test_reads_are_fresh_during_a_long_index_job(server, sec, cached_ids, tmp_path):
    first = write_image(tmp_path / "more" / "0.jpg")
    for n in range(1, 8_000):
        first.with_name(f"{n}.jpg").hardlink_to(first)
    totals = set()
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(server.client(sec.project).index, first.parent)
        turn = 0
        while not job.done():
            turn += 1
            sec.update_metadata(cached_ids[0], {"turn": turn})
            assert [asset["id"] for asset in sec.search(f"turn = {turn}")] == cached_ids[:1]
            total = sec.count()
            assert total >= max(totals, default=0)
            totals.add(total)
    assert job.result().added == sec.count("exists(asset.sha256)") == 8_000
    assert len(totals) > 2


def test_the_cache_comes_back_after_it_is_deleted_and_its_refresher_killed(server, sec, cached_ids):
    sec.commit_set(sec.create_set("none"))
    stop = threading.Event()

    def read():
        while not stop.is_set():
            assert sec.count('odd = true and n < 1000 and not in_set("none@v1")') == 500

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            states = set(server.data_dir.glob("cache/*/state"))
            wait_until(lambda: find_refresher(server), "the refresher").kill()
            shutil.rmtree(server.data_dir / "cache", ignore_errors=True)
            wait_until(lambda: all(state.exists() for state in states), "the new cache")
        finally:
            stop.set()
        reading.result()


def find_refresher(server):
    return next((child for child in server.descendants() if is_alive(child) and "refresher" in child.cmdline()), None)
