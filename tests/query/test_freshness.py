"""Queries on a real server, whose web processes share one cache that its keeper builds."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from scenebox_web.embedded.processes import is_alive
from tests.support.images import write_image
from tests.support.server import Server
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("fresh"), SCENEBOX_WEB_PROCESSES="3") as running:
        yield running
    assert "Traceback" not in running.output


@pytest.fixture
def filled(sec, server, tmp_path):
    """The ids of 3,000 assets, once they are in the cache."""
    sec.add_source(tmp_path)
    before = set(server.data_dir.glob("cache/*/state"))
    records = [{"uri": tmp_path / f"{n}.jpg", "metadata": {"n": n, "turn": 0, "odd": n % 2 == 1}} for n in range(3_000)]
    ids = sec.add_assets(records, probe=False)
    wait_until(lambda: set(server.data_dir.glob("cache/*/state")) - before, "the cache")
    return ids


def mapping_processes(server):
    def maps_cache(process):
        try:
            return "python" in process.name() and any(
                entry.path.endswith(".segment") for entry in process.memory_maps()
            )
        except psutil.Error:
            return False

    return list(filter(maps_cache, server.descendants()))


def test_rival_writers_each_see_their_write_in_the_next_read_of_any_process(server, sec, filled, tmp_path):
    def write_and_read(user):
        writer, numbers = server.client(sec.project), range(user * 50, user * 50 + 50)
        writer.create_set(f"set {user}")
        for turn in range(1, 16):
            records = [{"uri": tmp_path / f"{n}.jpg", "metadata": {"turn": turn}} for n in numbers]
            writer.add_assets(records, probe=False)
            writer.add_assets_to_set(f"set {user}", ids=[filled[numbers[turn]]])
            reader = server.client(sec.project)  # A new connection, which any process may take.
            assert reader.count(f'in_set("set {user}") and turn = {turn}') == turn
            counts = [entry["count"] for entry in reader.facets(["turn"])["turn"]["values"]]
            assert sum(counts) == 3_000
            assert all(count % 50 == 0 for count in counts), "Half of a write was seen."

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(write_and_read, range(6)))
    assert len(mapping_processes(server)) >= 3  # The keeper, and several web processes.


def test_reads_are_fresh_during_a_long_index_job(server, sec, filled, tmp_path):
    first = write_image(tmp_path / "more" / "0.jpg")
    for n in range(1, 8_000):
        first.with_name(f"{n}.jpg").hardlink_to(first)
    totals = set()
    with ThreadPoolExecutor(1) as pool:
        job, turn = pool.submit(server.client(sec.project).index, first.parent), 0
        while not job.done():
            sec.update_metadata(filled[0], {"turn": (turn := turn + 1)})
            assert [asset["id"] for asset in sec.search(f"turn = {turn}")] == filled[:1]
            total = sec.count()
            assert total >= max(totals, default=0)
            totals.add(total)
    assert job.result().added == sec.count("exists(asset.sha256)") == 8_000
    assert len(totals) > 2


def test_the_cache_comes_back_after_it_is_deleted_and_its_keeper_killed(server, sec, filled):
    sec.commit_set(sec.create_set("none"))
    stop = threading.Event()

    def read():
        while not stop.is_set():
            assert sec.count('odd = true and n < 1000 and not in_set("none@v1")') == 500

    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(read)
        try:
            states = set(server.data_dir.glob("cache/*/state"))
            wait_until(lambda: keeper_of(server), "the keeper").kill()
            shutil.rmtree(server.data_dir / "cache", ignore_errors=True)
            wait_until(lambda: all(state.exists() for state in states), "the new cache")
        finally:
            stop.set()
        reading.result()


def keeper_of(server):
    return next((child for child in server.descendants() if is_alive(child) and "refresher" in child.cmdline()), None)


def test_the_client_reaches_every_query_call(sec, tmp_path):
    sec.add_source(tmp_path)
    given = [("rain", 1, ["car", "car"]), ("rain", 2.5, ["bus"]), ("sun", [3, "fast"], [])]
    sec.add_assets(
        [
            {"uri": tmp_path / f"{n}.jpg", "metadata": {"weather": weather, "speed": speed}}
            | {"annotations": [{"label": label} for label in labels]}
            for n, (weather, speed, labels) in enumerate(given)
        ],
        probe=False,
    )
    speed = {"scope": "metadata", "path": "speed", "count": 3, "types": {"integer": 2, "float": 1, "string": 1}}
    assert speed in sec.fields()
    assert sec.count('object(label = "car")', unit="object") == 2
    assert [found["annotation"]["label"] for found in sec.search_objects(sort="object.label", offset=1)] == ["car"] * 2
    assert [asset["metadata"]["speed"] for asset in sec.search(sort="speed", offset=1, limit=1)] == [2.5]
    assert [entry["count"] for entry in sec.histogram("speed", bins=2)["bins"]] == [1, 1, 1]
    assert sec.breakdown("weather", "object.label")["counts"] == [[1, 1], [0, 0]]
    assert sec.facets(["weather"], containing="SU")["weather"]["values"] == [{"value": "sun", "count": 1}]
    assert sec.complete("speed > 1 and we")["suggestions"][0]["text"] == "weather"
