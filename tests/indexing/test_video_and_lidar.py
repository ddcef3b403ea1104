import json

import pytest
import torch

from scenebox import InvalidInput
from scenebox.errors import LoaderError
from tests.support.images import by_path, streamed, write_image, write_text
from tests.support.media import frame_number, sweep, write_video

CUBOID = {"center": [1, 2, 0], "size": [4, 2, 1.5], "rotation": [0, 0, 0.5]}


@pytest.mark.long
@pytest.mark.parametrize("client", ["sec", pytest.param("s3_sec", marks=pytest.mark.slow)])
def test_frames_inherit_metadata_and_know_their_video_and_time(request, client, tmp_path):
    sec = request.getfixturevalue(client)
    write_video(tmp_path / "drive 7.mp4")
    write_text(tmp_path / "drive 7.json", '{"weather": "rain"}')
    sec.index(tmp_path)
    [video] = sec.search()
    assert sec.extract_frames(fps=2, set_id="frames").added == 4
    again = sec.extract_frames(fps=4, set_id="frames")
    assert (again.added, again.unchanged, sec.index(tmp_path).missing) == (4, 4, 0)

    samples = streamed(sec.get_streamable_set("frames")).values()
    assert sorted(metadata["asset"]["frame"] for _, metadata, _ in samples) == [0, 3, 5, 8, 10, 13, 15, 18]
    for image, metadata, _ in samples:
        properties = metadata["asset"]
        assert (frame_number(image), properties["time"]) == (properties["frame"], properties["frame"] / 10)
        assert (metadata["weather"], properties["video"], properties["type"]) == ("rain", video["id"], "image")


def test_a_varying_rate_is_followed_by_time(sec, tmp_path):
    write_video(tmp_path / "a.mkv", times=[0, 100, 200, 300, 2_500, 2_600, 3_000])
    sec.index(tmp_path)
    sec.extract_frames(fps=1, format="png")
    frames = [asset["metadata"]["asset"] for asset in sec.search("exists(asset.video)", sort="asset.time")]
    assert [(properties["frame"], properties["time"]) for properties in frames] == [(0, 0), (4, 2.5), (6, 3)]


@pytest.mark.slow
def test_one_frame_is_extracted_by_its_number(sec, tmp_path):
    write_video(tmp_path / "a.mp4", frames=5)
    sec.index(tmp_path)
    assert sec.extract_frames(frame=3).added == 1
    [frame] = sec.search('asset.type = "image"')
    assert (frame["metadata"]["asset"]["frame"], frame["metadata"]["asset"]["time"]) == (3, 0.3)
    assert "no frame 5" in sec.extract_frames(frame=5).problems[0]["reason"]
    sec.delete_assets(ids=[frame["id"]])
    again = sec.extract_frames(frame=3)
    assert (again.added, again.unchanged, again.deleted) == (0, 0, 1)


def test_extraction_refuses_what_it_cannot_do(sec, tmp_path):
    with pytest.raises(InvalidInput, match="No video"):
        sec.extract_frames()
    with pytest.raises(InvalidInput, match="more than 0"):
        sec.extract_frames(fps=0)
    write_video(tmp_path / "a.mp4")
    sec.index(tmp_path)
    write_video(tmp_path / "a.mp4", frames=5)
    report = sec.extract_frames()
    assert (report.added, "has changed" in report.problems[0]["reason"]) == (0, True)


@pytest.mark.slow
def test_videos_stream_as_sampled_frames(sec, tmp_path):
    box = {"label": "car", "bbox": [8, 8, 16, 16], "frame": 2}
    videos = [write_video(tmp_path / "a.mp4"), write_video(tmp_path / "b.webm", frames=2, size=(32, 32))]
    sec.add_source(tmp_path)
    sec.add_assets([{"uri": video, "annotations": [box]} for video in videos], probe=False)
    [(clips, metadata, annotations)] = sec.get_streamable_set(query="").pytorch_dataloader(
        2, video_frames=4, image_size=(24, 32)
    )
    assert (clips.shape, clips.dtype) == ((2, 4, 3, 24, 32), torch.uint8)
    expected = {"a.mp4": ([2, 7, 12, 17], [4, 4, 8, 8]), "b.webm": ([0, 0, 1, 1], [8, 6, 16, 12])}
    for clip, entry, [annotation] in zip(clips, metadata, annotations, strict=True):
        assert (entry["asset"]["sampled_frames"], annotation["bbox"]) == expected[entry["asset"]["name"]]
        assert list(map(frame_number, clip)) == entry["asset"]["sampled_frames"]


def test_all_three_types_share_a_set_from_a_bucket(s3, s3_sec, tmp_path):
    bucket, points = s3.new_bucket(), sweep(50, 5)
    files = {
        "a.jpg": write_image(tmp_path / "a.jpg").read_bytes(),
        "b.mp4": write_video(tmp_path / "b.mp4").read_bytes(),
        "c.pcd.bin": points.tobytes(),
        "c.json": json.dumps({"town": "Ulm", "annotations": [{"label": "car", "cuboid": CUBOID}]}).encode(),
    }
    for name, data in files.items():
        s3.put(bucket, name, data)
    assert s3_sec.index(f"s3://{bucket}", set_id="all").problems == []
    assert by_path(s3_sec, 'asset.points = 50 and town = "Ulm" and object(type = "cuboid")').keys() == {"c.pcd.bin"}
    assert by_path(s3_sec, 'asset.type = "video" and asset.duration = 2').keys() == {"b.mp4"}

    streamable_set = s3_sec.get_streamable_set("all")
    samples = streamed(streamable_set, image_size=(8, 8), point_fields=["x", "ring"])
    assert (samples["a.jpg"][0].shape, samples["b.mp4"][0]) == ((3, 8, 8), files["b.mp4"])
    assert (samples["c.pcd.bin"][0].numpy() == points[:, [0, 4]]).all()
    assert samples["c.pcd.bin"][2][0]["cuboid"] == CUBOID
    [(media, metadata, _)] = streamable_set.pytorch_dataloader(3, num_workers=2, image_size=(400, 400))
    large = {entry["asset"]["name"]: sample for entry, sample in zip(metadata, media, strict=True)}
    assert (large["a.jpg"].shape, large["b.mp4"], len(large["c.pcd.bin"])) == ((3, 400, 400), files["b.mp4"], 50)
    assert {key for sample in streamable_set.webdataset() for key in sample} >= {"jpg", "mp4", "pcd.bin"}
    with pytest.raises(LoaderError, match=r"c\.pcd\.bin.*no 'red'"):
        streamed(streamable_set, point_fields=["red"])
