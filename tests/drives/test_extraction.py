"""`extract_frames` on robot logs and videos, as a user of the client meets it."""

import hashlib
import io
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import psycopg
import pytest
from django.db import connections
from PIL import Image
from playwright.sync_api import expect

from curation.assets.fields import PROBED_FIELDS
from curation.indexing.extraction import log_frames
from curation.indexing.extraction.sequences import ExtractedSequence
from scenebox import InvalidInput
from scenebox.errors import QuotaExceeded, SceneBoxError, Unavailable
from scenebox_web.maintenance import clean_up
from tests.support import robot_logs as ros
from tests.support.images import encoded, picture, reasons
from tests.support.media import write_video
from tests.support.pages import open_tile, visit
from tests.support.robot_logs import START, TICK
from tests.support.server import Server
from tests.support.waiting import wait_until

LAG = 287 * 86_400 * 10**9
OFFSET = 30_000_000
CAMERA, LIDAR = "/cam/image/compressed", "/points"
K = [[20.0, 0.0, 16.0], [0.0, 20.0, 12.0], [0.0, 0.0, 1.0]]
POINTS = np.array([(1, 2, 3), (4, 5, 6)], [(axis, "<f4") for axis in "xyz"])


def record(ticks, with_mounts=True):
    """Return the messages of a vehicle that moves a metre a tick. Its camera fires 30 ms after its lidar."""
    camera = ros.transform("base_link", "camera", (1, 0, 0), ros.OPTICAL_TURN)
    mounts = ros.transform("base_link", "lidar", (0, 0, 2)), camera
    messages = [("/tf_static", START + ticks[0] * TICK, ros.transforms(*mounts))] if with_mounts else []
    for tick in ticks:
        time = START + tick * TICK
        messages += [
            ("/tf", time, ros.transforms(ros.transform("odom", "base_link", (tick, 0, 0), time=time))),
            ("/fix", time, ros.fix(40 + tick / 100, 8, 100, time)),
            (LIDAR, time, ros.cloud(POINTS, time)),
            (CAMERA, time + OFFSET, ros.compressed_image(encoded(picture(tick)), time + OFFSET)),
        ]
    messages.append(("/cam/camera_info", time + OFFSET, ros.camera_info(K, (32, 24), time)))
    return [(topic, time + LAG, message) for topic, time, message in messages]


def add_log(sec, folder, ticks=range(6), name="night.mcap"):
    ros.write_log(folder / name, record(ticks))
    sec.index(folder)


def list_facts(sec, query="exists(asset.sequence)"):
    return [asset["metadata"]["asset"] for asset in sec.search(query, sort="asset.timestamp")]


def read_steps(sec, sensor):
    """Return the step of each of the sensor's assets, by its tick."""
    start = 0 if sensor == "camera" else START
    found = list_facts(sec, f'asset.sensor = "{sensor}"')
    steps = {(facts["timestamp"] - start) // TICK: facts.get("step") for facts in found}
    assert len(steps) == len(found)
    return steps


def assert_frames_are_sound(sec):
    framed = list_facts(sec, "exists(asset.step)")
    assert len({(facts["sequence"], facts["sensor"], facts["step"]) for facts in framed}) == len(framed)
    times = {(facts["step"], facts["timestamp"] - facts.get("time_offset", 0)) for facts in framed}
    assert len(times) == len({step for step, _ in times})


def undo_last(server, sec):
    sec.undo(next(iter(sec.history(limit=1)))["id"])
    wait_until(lambda: {job["state"] for job in server.jobs(sec, "number_frames")} == {"succeeded"}, "the numbering")


@pytest.mark.parametrize(
    "name", ["night.mcap", *(pytest.param(f"night.{s}", marks=pytest.mark.long) for s in ("bag", "db3"))]
)
def test_a_log_becomes_frames_with_times_calibration_poses_and_positions(sec, tmp_path, name):
    add_log(sec, tmp_path, [0, 1, 2, 3, 10, 11], name)
    [log] = sec.search()
    sec.set_values("weather", {log["id"]: "rain"})
    sec.add_annotation(log["id"], {"label": "dark"})
    report = sec.extract_frames("", None, set_id="drive")
    assert (report.added, report.annotations, report.problems) == (12, 12, [])
    assert read_steps(sec, CAMERA) == read_steps(sec, LIDAR) == {tick: tick for tick in (0, 1, 2, 3, 10, 11)}

    cloud, image = list_facts(sec, 'asset.step = 1 and weather = "rain" and in_set("drive")')
    time = START + TICK + OFFSET
    assert {name: image[name] for name in ("sequence", "log", "timestamp", "header_time", "log_time")} == {
        "sequence": f"night-{log['id']}",
        "log": log["id"],
        "timestamp": time,
        "header_time": time,
        "log_time": time + LAG,
    }
    assert (cloud["type"], cloud["points"], cloud["time_offset"], image["time_offset"]) == ("lidar", 2, 0, OFFSET)
    assert (image["calibration"]["intrinsics"], list(cloud["calibration"])) == (K, ["ego_from_sensor"])
    assert [facts["calibration"]["ego_from_sensor"][2][3] for facts in (cloud, image)] == [2, 0]
    assert [facts["pose"]["world_from_ego"][0][3] for facts in (cloud, image)] == [1, 1.3]
    assert (image["latitude"], image["longitude"], image["altitude"]) == (40.013, 8, 100)
    data = Path(image["uri"]).read_bytes()
    assert (data, image["sha256"], image["width"]) == (encoded(picture(1)), hashlib.sha256(data).hexdigest(), 32)

    before = list(sec.search()), list(sec.history())
    again = sec.extract_frames("", None, set_id="drive")
    assert (again.added, again.unchanged, again.renumbered) == (0, 12, 0)
    assert (list(sec.search()), list(sec.history())) == before


@pytest.mark.slow
def test_further_runs_keep_one_numbering_and_all_labels_and_can_be_undone(server, sec, tmp_path):
    add_log(sec, tmp_path, range(7))
    assert sec.extract_frames("", 5, [CAMERA]).added == 4
    labelled = list_facts(sec)[1]["id"]
    sec.add_annotation(labelled, {"label": "car", "bbox": [1, 1, 5, 5]})

    further = sec.extract_frames("", 5, topics=[LIDAR])
    assert (further.added, further.renumbered, further.problems) == (4, 0, [])
    assert read_steps(sec, CAMERA) == read_steps(sec, LIDAR) == {0: 0, 2: 1, 4: 2, 6: 3}
    assert {facts["time_offset"] for facts in list_facts(sec, f'asset.sensor = "{LIDAR}"')} == {-OFFSET}

    other = sec.extract_frames("", 10 / 3, None, LIDAR, 0.04)
    assert (other.added, other.unchanged, other.renumbered) == (2, 4, 8) and "4 assets of earlier" in reasons(other)
    assert read_steps(sec, CAMERA) == read_steps(sec, LIDAR) == {0: 0, 2: None, 3: 1, 4: None, 6: 2}
    assert [asset["id"] for asset in sec.search('object(label = "car")')] == [labelled]

    undo_last(server, sec)
    assert read_steps(sec, CAMERA) == read_steps(sec, LIDAR) == {0: 0, 2: 1, 4: 2, 6: 3}
    undo_last(server, sec)
    assert read_steps(sec, LIDAR) == {0: 0, 2: None, 3: 1, 4: None, 6: 2}


def test_a_run_that_only_renumbers_can_be_undone_and_redone(server, sec, tmp_path):
    add_log(sec, tmp_path, range(3))
    sec.extract_frames("", None)
    assert sec.extract_frames("", 5).added == 0
    for steps in ({0: 0, 1: 1, 2: 2}, {0: 0, 1: None, 2: 1}):
        undo_last(server, sec)
        assert read_steps(sec, CAMERA) == read_steps(sec, LIDAR) == steps


def test_a_jpeg_gets_the_facts_that_indexing_gives_its_file(sec, tmp_path):
    exif = Image.Exif()
    exif.update({0x010F: "Maker", 0x0112: 6, 0x8825: {1: "S", 2: (1.0, 30.0, 0.0), 3: "E", 4: (2.0, 0.0, 0.0)}})
    (tmp_path / "a.jpg").write_bytes(jpeg := encoded(picture(0), exif=exif))
    ros.write_log(tmp_path / "b.mcap", [(CAMERA, START, ros.compressed_image(jpeg))])
    sec.index(tmp_path)
    sec.extract_frames()
    assert sec.extract_frames().renumbered == 0
    first, second = ([facts.get(name) for name in PROBED_FIELDS] for facts in list_facts(sec, 'asset.type = "image"'))
    assert first == second and -1.5 in first


def test_a_clean_up_removes_only_the_files_that_a_stopped_job_has_left(sec, tmp_path, monkeypatch):
    add_log(sec, tmp_path, range(3))
    sec.extract_frames("", 5, set_id="drive")
    sec.commit_set("drive")
    kept = [Path(facts["uri"]) for facts in list_facts(sec)]
    sec.delete_assets("asset.step = 0")
    sec.empty_trash()
    sec.delete_assets("asset.step = 1")
    folder, removed_meanwhile = kept[0].parents[2], []
    (folder / f"0-{'a' * 12}").mkdir()
    kept.append(folder / f"0-{'a' * 12}" / "of_an_unknown_video.jpg")
    kept[-1].touch()

    def sweep():
        return list(clean_up.sweep_folder(int(folder.parent.name), "frames", before=math.inf))

    def stop(*_):
        with ThreadPoolExecutor(1) as pool:
            removed_meanwhile.extend(pool.submit(sweep).result())
            pool.submit(connections.close_all)
        raise InvalidInput("Stopped.")

    monkeypatch.setattr(ExtractedSequence, "write", stop)
    with pytest.raises(InvalidInput):
        sec.extract_frames("", None)
    assert (removed_meanwhile, len(sweep())) == ([], 2)
    assert {path for path in folder.rglob("*") if path.is_file()} == set(kept)


def test_a_split_recording_is_one_sequence_whichever_part_comes_first(sec, tmp_path):
    ros.write_log(tmp_path / "run_0.mcap", record(range(3)))
    ros.write_log(tmp_path / "run_1.mcap", record(range(3, 6), with_mounts=False))
    sec.index(tmp_path)
    assert sec.extract_frames('asset.name = "run_1.mcap"', None).added == 6
    assert read_steps(sec, LIDAR) == {3: 3, 4: 4, 5: 5}
    assert sec.count("exists(asset.calibration.ego_from_sensor)") == 6
    report = sec.extract_frames("", None)
    assert (report.added, report.renumbered, read_steps(sec, CAMERA)) == (6, 0, {n: n for n in range(6)})
    assert len({facts["sequence"] for facts in list_facts(sec)}) == 1


def test_what_cannot_be_extracted_is_named(sec, tmp_path):
    jpeg, pixels = encoded(picture(0)), np.zeros((4, 4), np.uint8)
    odd = [
        ("/cut", START + LAG, ros.compressed_image(jpeg[:-200])),
        ("/odd", START + LAG, ros.image(pixels, "made_up")),
        ("/chatter", START + LAG, ros.ros("std_msgs/String", "Hello")),
    ]
    path = ros.write_log(tmp_path / "a.mcap", [*odd, *record(range(20))], compression=None, chunk_bytes=1_000)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    sec.index(tmp_path)
    report = sec.extract_frames("", None)
    assert 10 < report.added < 40 and sec.count('asset.sensor in ("/cut", "/odd")') == 0
    for words in ("/cut, 1 message: Left out.", "'made_up'", "/chatter (std_msgs/msg/String)", "cut"):
        assert words in reasons(report)
    [log] = list_facts(sec, 'asset.type = "log"')
    assert log["damage"][0] in reasons(report)

    report = sec.extract_frames("", 1, reference="/lidar")
    assert report.unchanged == 0 and f"'/lidar', so nothing is extracted. These have some: {CAMERA}" in reasons(report)
    for options in ({"tolerance": -1}, {"topics": []}, {"frame": 3}):
        with pytest.raises(InvalidInput):
            sec.extract_frames(**options)
    ros.write_log(path, record(range(3)))
    assert "has changed since" in reasons(sec.extract_frames())


def test_a_job_that_stops_anywhere_leaves_sound_frames_and_resumes(server, sec, tmp_path, monkeypatch):
    add_log(sec, tmp_path)
    sec.extract_frames("", 5)
    monkeypatch.setattr(log_frames, "_MESSAGES_PER_WRITE", 5)
    calls, states = [], []

    def fail_every_other_time(method):
        def call(self, changes, *rest):
            calls.append(changes)
            if len(calls) % 2 == 0 and changes and len(states) < 3:
                states.append(list_facts(sec, "exists(asset.step)"))
                raise Unavailable("The store is away.")
            return method(self, changes, *rest)

        return call

    for name in ("write", "_update"):
        monkeypatch.setattr(ExtractedSequence, name, fail_every_other_time(getattr(ExtractedSequence, name)))
    report = sec.extract_frames("", None)
    assert (report.added, report.unchanged, len(states)) == (6, 6, 3)
    for framed in states:
        ticks = {(facts["timestamp"] - START) // TICK / facts["step"] for facts in framed if facts["step"]}
        assert ticks in ({2}, {1}, set())
    assert read_steps(sec, CAMERA) == read_steps(sec, LIDAR) == {n: n for n in range(6)}
    job = server.jobs(sec, "extract_frames")[-1]
    assert job["done"] == job["total"] == 12


@pytest.mark.long
def test_two_jobs_take_turns_and_a_cancelled_one_leaves_the_earlier_steps(server, sec, tmp_path, monkeypatch):
    add_log(sec, tmp_path)
    sec.extract_frames("", 5)
    reached, released, finish = threading.Event(), threading.Event(), ExtractedSequence.finish

    def hold(self, describe):
        if not reached.is_set():
            reached.set()
            released.wait(60)
            wait_until(lambda: self._lease.lost, "the cancel")
        finish(self, describe)

    monkeypatch.setattr(ExtractedSequence, "finish", hold)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(sec.extract_frames, "", None)
        assert reached.wait(60)
        [job] = [job for job in server.jobs(sec, "extract_frames") if job["state"] == "running"]
        assert read_steps(sec, LIDAR) == {0: 0, 1: None, 2: 1, 3: None, 4: 2, 5: None}
        second = pool.submit(sec.extract_frames, "", 10 / 3)
        wait_until(lambda: "Another job" in str(server.jobs(sec, "extract_frames")), "the second job to wait")
        server.api("POST", f"projects/{sec.project}/jobs/{job['id']}/cancel/")
        released.set()
        assert isinstance(first.exception(), SceneBoxError) and second.result().added == 0
    assert read_steps(sec, LIDAR) == {0: 0, 1: None, 2: None, 3: 1, 4: None, 5: None}
    assert_frames_are_sound(sec)


@pytest.mark.long
def test_the_files_count_for_the_quota_and_go_with_their_assets(sec, tmp_path, monkeypatch):
    add_log(sec, tmp_path)
    monkeypatch.setattr(log_frames, "_MESSAGES_PER_WRITE", 2)
    sec.set_storage_quota(quota := 3 * len(encoded(picture(0))))
    with pytest.raises(QuotaExceeded):
        sec.extract_frames("", None)
    kept = [Path(facts["uri"]) for facts in list_facts(sec)]
    assert set(kept) == set(kept[0].parents[1].glob("*/*")) and sec.storage()["frames"] <= quota
    sec.set_storage_quota(None)
    sec.extract_frames("", None, set_id="drive")
    files = [Path(facts["uri"]) for facts in list_facts(sec)]
    assert sec.storage()["frames"] == sum(file.stat().st_size for file in files)
    sec.delete_assets('asset.type = "log"')
    sec.empty_trash()
    assert len(list_facts(sec)) == 12 and all(file.exists() for file in files)
    sec.delete_assets("")
    sec.empty_trash()
    assert not any(file.exists() for file in files)


@pytest.mark.long
def test_a_log_with_other_content_takes_over_the_steps(sec, tmp_path):
    add_log(sec, tmp_path, range(2))
    sec.extract_frames("", None)
    add_log(sec, tmp_path, range(5, 8))
    assert sec.extract_frames("", None).added == 6
    assert read_steps(sec, LIDAR) == {0: None, 1: None, 5: 0, 6: 1, 7: 2}


@pytest.mark.long
def test_raw_images_and_depth_reach_a_bucket(s3_sec, tmp_path):
    colour, depth = np.asarray(picture(1)), np.arange(768, dtype="<u2").reshape(24, 32) * 50
    messages = [("/rgb", START, ros.image(colour[..., ::-1], "bgr8")), ("/depth", START, ros.image(depth, "16UC1"))]
    ros.write_log(tmp_path / "a.bag", messages)
    s3_sec.index(tmp_path)
    assert s3_sec.extract_frames("", 1, "drive", "png").added == 2
    [(files, metadata, _)] = s3_sec.get_streamable_set("drive").pytorch_dataloader(2, decode="bytes")
    found = {each["asset"]["sensor"]: Image.open(io.BytesIO(file)) for file, each in zip(files, metadata, strict=True)}
    assert np.array_equal(found["/rgb"], colour) and np.array_equal(found["/depth"], depth)


@pytest.mark.long
def test_after_kill_9_the_job_ends_as_an_undisturbed_one(tmp_path):
    def read_outcome(sec, report):
        names = ("sensor", "step", "timestamp", "time_offset", "sha256", "pose", "calibration")
        return report.added, report.problems, [[facts[name] for name in names] for facts in list_facts(sec)]

    with Server(tmp_path / "data") as server, ThreadPoolExecutor(1) as pool:
        calm, killed = server.new_project("calm"), server.new_project("killed")
        for sec in (calm, killed):
            add_log(sec, tmp_path / "logs", range(200))
        expected = read_outcome(calm, calm.extract_frames("", None))
        [log], [source] = killed.search(), killed.sources()
        with psycopg.connect(host=str(server.socket_folder), user="scenebox", dbname="postgres") as holder:
            # An uncommitted row with the address of a frame of the second batch holds the job there.
            uri = list_facts(calm)[-1]["uri"]
            [calm_log] = calm.search('asset.type = "log"')
            [(project,)] = holder.execute("SELECT id FROM accounts_project WHERE name = 'killed'")
            head, folder, topic, name = uri.rsplit("/", 3)
            head = f"{head.rsplit('/', 2)[0]}/{project}/frames"
            folder, name = (log["id"] + text.removeprefix(calm_log["id"]) for text in (folder, name))
            holder.execute(
                "INSERT INTO assets_asset (project_id, source_id, uri, name_key, fingerprint, version_id, metadata) "
                "VALUES (%s, %s, %s, 0, '', '', '{}')",
                [project, source["id"], f"{head}/{folder}/{topic}/{name}"],
            )
            call = pool.submit(killed.extract_frames, "", None)
            blocked = "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
            wait_until(lambda: holder.execute(blocked).rowcount, "the second batch")
            assert 0 < killed.count("exists(asset.step)") < 400
            for process in [psutil.Process(server.process.pid), *server.descendants()]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            server.process.wait()
            holder.close()
        server.start()
        assert read_outcome(killed, call.result()) == expected and expected[0] == 400


@pytest.mark.slow
def test_a_videos_frames_are_neighbours_at_each_new_rate_but_a_single_one_is_not(server, sec, tmp_path):
    write_video(tmp_path / "a.mp4", frames=10)
    sec.index(tmp_path)
    sec.extract_frames(frame=9)
    sec.extract_frames(fps=2)
    assert read_steps(sec, "camera") == {0: 0, 5: 1, 9: None}
    report = sec.extract_frames(fps=3, set_id="thirds")
    assert (report.added, report.unchanged, report.renumbered) == (2, 1, 1)
    assert read_steps(sec, "camera") == {0: 0, 4: 1, 5: None, 7: 2, 9: None}
    loader = sec.get_streamable_set("thirds", unit="frame").pytorch_dataloader(1, window=[-1, 0])
    assert len(loader) == 2
    undo_last(server, sec)
    assert read_steps(sec, "camera") == {0: 0, 5: 1, 9: None}
    sec.extract_frames(fps=2, format="png")
    assert [facts["format"] for facts in list_facts(sec, "exists(asset.step)")] == ["png"] * 2


@pytest.mark.parametrize("fps", [None, pytest.param(30, marks=pytest.mark.long)])
def test_a_hole_in_a_video_is_a_gap_and_two_videos_of_one_name_are_two_sequences(sec, tmp_path, fps):
    for folder in "ab":
        write_video(tmp_path / folder / "clip.mkv", times=[0, 100, 200, 300, 1_000, 1_100])
    sec.index(tmp_path)
    sec.extract_frames(fps=fps)
    steps = {}
    for facts in list_facts(sec):
        steps.setdefault(facts["sequence"], []).append(facts["step"])
    assert [np.diff(each).clip(0, 2).tolist() for each in steps.values()] == [[1, 1, 1, 2, 1]] * 2


@pytest.mark.long
def test_frames_without_the_fields_get_them_when_they_are_extracted_again(sec, tmp_path, monkeypatch):
    write_video(tmp_path / "a.mp4", frames=3)
    sec.index(tmp_path)
    build_change = ExtractedSequence.build_change

    def build_as_released(self, original, key, properties):
        change = build_change(self, original, key, properties)
        change.properties |= dict.fromkeys(["sequence", "sensor", "step", "timestamp"])
        return change

    with monkeypatch.context() as patch:
        patch.setattr(ExtractedSequence, "build_change", build_as_released)
        patch.setattr(ExtractedSequence, "_record", lambda self: None)
        assert (sec.extract_frames(fps=None).added, sec.count("exists(asset.step)")) == (3, 0)
    report = sec.extract_frames(fps=None)
    assert (report.added, report.renumbered, read_steps(sec, "camera")) == (0, 3, {0: 0, 1: 1, 2: 2})


@pytest.mark.long
def test_the_dialog_extracts_the_chosen_topics(page, sec, tmp_path):
    add_log(sec, tmp_path)
    visit(page, sec)
    open_tile(page)
    page.locator("#viewer").get_by_role("button", name="Extract frames").click()
    page.get_by_label("Every frame").check()
    page.get_by_role("checkbox", name=LIDAR).uncheck()
    page.get_by_label("Frames follow").select_option(LIDAR)
    page.get_by_role("button", name="Extract", exact=True).click()
    expect(page.locator("#job-status")).to_contain_text("Succeeded")
    expect(page.get_by_role("link", name="Explore the frames")).to_be_visible()
    assert [(facts["sensor"], facts["time_offset"]) for facts in list_facts(sec)] == [(CAMERA, OFFSET)] * 6
