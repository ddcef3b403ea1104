"""Robot logs as assets: indexing them, their tiles and pages, and how they get along with other features."""

import importlib
import io
import re

import numpy as np
import pytest
from django.apps import apps
from PIL import Image

from curation.assets.models import Asset
from curation.assets.previews import get_thumbnail
from scenebox import InvalidInput, SceneBoxWarning
from tests.support import robot_logs as ros
from tests.support.callers import signed_in, user
from tests.support.images import by_path, encoded, picture, reasons, streamed, write_image, write_text
from tests.support.media import write_video
from tests.support.robot_logs import START, TICK, short_recording, write_log, write_ros2_bag

CHATTER = "These topics have types that are not read: /chatter (std_msgs/msg/String)."


def camera_only(**options):
    return short_recording(**options)[::2]


@pytest.mark.slow
def test_logs_are_indexed_once_and_their_faults_are_reported_on_every_run(index):
    data = write_log(index.source / "cut.bag", short_recording(9), chunk_bytes=1).read_bytes()
    (index.source / "cut.bag").write_bytes(data[: data.index(b"Hello 4")])
    odd = ros.image(np.zeros((1, 1, 3), "u1"), "hsv8")
    write_log(index.source / "odd.mcap", [("/hsv", START, odd), *short_recording()])
    write_text(index.source / "notes.db3", "no log")
    write_text(index.source / "odd.json", '{"driver": "Ada"}')
    write_ros2_bag(index.source / "packed", camera_only(), compression="FILE")
    index()
    cut, packed = index.get("cut.bag").properties, index.get("packed/packed.db3.zstd").properties
    assert (cut["type"], cut["messages"], packed["type"], packed["messages"]) == ("log", 9, "log", 3)
    assert (index.counts("added"), index.fields("odd.mcap")) == ((3,), {"driver": "Ada"})
    problems = index.problems
    assert problems == [
        ("cut.bag", cut["damage"][0]),
        ("cut.bag", CHATTER.replace("/msg", "")),
        ("notes.db3", "The file is not a ROS 1 bag, a ROS 2 bag or an MCAP file."),
        ("odd.mcap", "The topic /hsv cannot be read. The encoding 'hsv8' is not read."),
        ("odd.mcap", CHATTER),
    ]
    assert (index(), index.problems) == ([], problems)

    write_log(index.source / "cut.bag", camera_only())
    index()
    assert {"damage", "dropped"}.isdisjoint(index.get("cut.bag").properties)


def test_a_ros_2_bags_metadata_gives_its_fields_and_tells_of_a_missing_part(index):
    for number in (0, 1):
        write_log(index.source / f"bag/bag_{number}.db3", camera_only(start=START + number * 3 * TICK))
    listing = "relative_file_paths: [bag/bag_0.db3, bag_1.db3, bag_2.db3], custom_data: {vehicle: van}"
    write_text(index.source / "bag/metadata.yaml", f"rosbag2_bagfile_information: {{{listing}}}")
    write_text(index.source / "other/metadata.yaml", "name: settings")
    index()
    assert index.fields("bag/bag_0.db3") == index.fields("bag/bag_1.db3") == {"vehicle": "van"}
    assert index.problems == [("bag/metadata.yaml", "bag_2.db3: No indexed file has this name.")]
    assert index() == []
    write_log(index.source / "bag/bag_2.db3", camera_only(start=START + 6 * TICK))
    index()
    assert (index.fields("bag/bag_2.db3"), index.problems) == ({"vehicle": "van"}, [])


def test_a_log_takes_no_labels_or_rows_from_the_media_that_were_made_of_it(index):
    write_log(index.source / "run.bag", camera_only())
    write_video(index.source / "run.mp4", frames=2)
    write_text(index.source / "run.json", '{"weather": "rain"}')
    for name in ("left", "right"):
        write_image(index.source / f"{name}.jpg", len(name))
    write_text(index.source / "table.csv", "view,bag\nleft,run.bag\nright,run.bag\n")
    index()
    found = [index.fields(name) for name in ("run.bag", "run.mp4", "left.jpg")]
    assert (found, index.problems) == ([{}, {"weather": "rain"}, {"bag": "run.bag"}], [])


def test_a_log_that_was_a_file_before_still_finds_its_sidecar(index):
    write_text(index.source / "a.mcap", "anything")
    index(include=["*.mcap"])
    Asset.including_trash.update(name_key=1)
    importlib.import_module("curation.assets.migrations.0011_log_suffixes").hash_names_of_logs(apps, None)
    write_text(index.source / "a.mcap.json", '{"n": 1}')
    index()
    assert (index.get("a.mcap").properties["type"], index.fields("a.mcap")) == ("file", {"n": 1})


def test_a_log_has_a_tile_and_a_page_of_its_topics(index):
    late = ros.compressed_image(encoded(picture(1, (40, 20))), START - 287 * 86_400 * 10**9)
    write_log(index.source / "a.mcap", [("/<b>eye", START, late), *short_recording(11)])
    write_log(index.source / "quiet.db3", short_recording()[1::2])
    write_log(index.source / "empty.bag", [])
    index()
    sizes = [
        Image.open(io.BytesIO(get_thumbnail(index.get(name)))).size for name in ("a.mcap", "quiet.db3", "empty.bag")
    ]
    assert sizes == [(40, 20), (320, 240), (320, 240)]

    def view(name, role="curator"):
        browser = signed_in(user(index.project, role))
        return browser.get(f"/projects/local/assets/{index.get(name).pk}/", headers={"HX-Request": "true"}).text

    grid = signed_in(user(index.project, "viewer")).get("/projects/local/").text
    assert all(text in grid for text in ("Log · 1.0 s", "3 topics", "Empty log"))
    page = view("a.mcap")
    text = " ".join(re.sub("<[^>]*>", " ", page).split())
    assert "Began 2023-11-14 22:13:20 UTC Lasts 1.0 s Topics 3 Messages 23" in text
    assert "/&lt;b&gt;eye sensor_msgs/msg/CompressedImage Images jpeg 1 At 0.0 s Stamped 287 days earlier" in text
    assert "/chatter std_msgs/msg/String Not read 11 10.0 Hz 0.0 to 1.0 s" in text
    assert ["Extract frames" in each for each in (page, view("a.mcap", "viewer"), view("quiet.db3"))] == [
        True,
        False,
        False,
    ]
    assert "Nothing was recorded" in view("empty.bag")


def test_a_journal_with_a_bags_last_messages_is_reported(index):
    for name, journal in (("closed", ""), ("died", "pages")):
        write_log(index.source / f"{name}.db3", camera_only())
        write_text(index.source / f"{name}.db3-wal", journal)
    index()
    assert [(path, "last messages" in reason) for path, reason in index.problems] == [("died.db3-wal", True)]


@pytest.mark.slow
def test_logs_are_queried_but_left_out_of_versions_streams_and_exports(sec, tmp_path):
    source = tmp_path / "source"
    write_image(source / "a.jpg")
    write_log(source / "b.bag", short_recording())
    write_log(source / "plain.mcap", short_recording())
    sec.index(source, set_id="all", include="plain.mcap")
    added = write_log(source / "c.db3", short_recording(2, START + 1, "/rear"))
    sec.add_assets([{"uri": added}, {"uri": source / "plain.mcap", "metadata": {"n": 1}}])
    with pytest.raises(InvalidInput, match="not a ROS 1 bag"):
        sec.add_assets([{"uri": write_text(source / "d.bag", "no log")}])
    sec.add_assets([{"uri": write_log(source / "e.mcap", camera_only(count=1))}], probe=False)
    with pytest.warns(SceneBoxWarning, match="leaves out 3 robot logs"):
        assert sec.assets_in_set(sec.commit_set(sec.create_set("logs", 'asset.type = "log"'))) == []
    for query, paths in {
        'asset.type = "log" and asset.taken_at > "2023-01-01"': {"b.bag", "c.db3", "e.mcap"},
        'asset.topics.name = "/rear"': {"c.db3"},
        "asset.topics.readable = false and asset.messages > 4": {"b.bag"},
        f"asset.start_time = {START + 1}": {"c.db3"},
    }.items():
        assert by_path(sec, query).keys() == paths, query

    assert sec.enrich().problems == []
    with pytest.warns(SceneBoxWarning, match="leaves out 3 robot logs"):
        samples = streamed(sec.get_streamable_set(query=""))
    assert (samples.keys(), samples["plain.mcap"][0]) == ({"a.jpg", "plain.mcap"}, (source / "plain.mcap").read_bytes())

    # A log that has vanished stops nothing, and neither it nor a new one makes a version.
    (source / "b.bag").rename(tmp_path / "b.bag")
    sec.index(source, set_id="all", include="plain.mcap")
    assert "leaves out 3 robot logs" in reasons(sec.export_set("all", "coco", tmp_path / "coco"))
    write_log(source / "f.bag", camera_only(count=2))
    sec.index(source, set_id="all", include="plain.mcap")
    with pytest.warns(SceneBoxWarning, match="leaves out 4 robot logs"):
        stream = sec.get_streamable_set("all")
    assert (len(sec.versions("all")), len(stream), len(list(stream.webdataset()))) == (1, 2, 2)


def test_an_included_file_becomes_a_log_once_it_is_purged_and_added_again(sec, tmp_path):
    path = write_log(tmp_path / "a.bag", camera_only())
    sec.index(tmp_path, include="*.bag")
    sec.delete_assets(query='asset.type = "file"')
    sec.empty_trash()
    sec.add_assets([{"uri": path}])
    assert sec.count('asset.type = "log" and asset.topics.kind = "image" and not exists(asset.damage)') == 1


def test_logs_in_a_bucket_are_read_where_they_lie(s3, s3_sec, tmp_path):
    names = ["a.bag", "b.db3", "c.mcap"]
    for number, name in enumerate(names):
        write_log(tmp_path / name, camera_only(count=number + 1))
    assert s3_sec.index(s3.upload(tmp_path)).problems == []
    assert by_path(s3_sec, f"asset.start_time = {START} and asset.topics.count >= 2").keys() == set(names[1:])
    assert s3_sec.count(f"asset.start_time = {START + 1}") == 0
