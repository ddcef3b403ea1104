import io

import numpy as np
import pytest
from PIL import Image

from curation.formats import images, media, point_clouds, videos
from curation.formats.crops import crop_around, make_crop
from tests.support.images import encoded
from tests.support.media import frame_number, sweep, write_video


def read_properties(name, data):
    return media.read_media_info(name, io.BytesIO(data)) | {"type": media.get_media_type(name)}


@pytest.mark.parametrize("bbox", [[1500, 900, 40, 20], [0, 0, 2000, 1000], [-50, 990, 80, 80], [3000, 9, 0, 0]])
def test_a_crop_lies_inside_the_image_and_shows_that_part(bbox):
    x, y = np.meshgrid(np.arange(2_000) / 8, np.arange(1_000) / 4)
    data = encoded(Image.fromarray(np.dstack([x, y, x]).astype(np.uint8)), quality=95)
    properties = read_properties("a.jpg", data)
    crop = crop_around({"bbox": bbox, "attributes": {}}, properties)
    assert 0 <= crop.left <= 2_000 - crop.width and 0 <= crop.top <= 1_000 - crop.height
    red, green, _ = np.asarray(Image.open(io.BytesIO(make_crop(properties, io.BytesIO(data), crop)))).mean(axis=(0, 1))
    assert (red, green) == pytest.approx(((crop.left + crop.width / 2) / 8, (crop.top + crop.height / 2) / 4), abs=2)


@pytest.mark.parametrize(
    ("name", "times"), [("a.mp4", None), ("a.avi", None), ("a.webm", None), ("a.mp4", [n * n * 9 for n in range(20)])]
)
def test_any_frame_is_found_by_its_number(tmp_path, name, times):
    data = write_video(tmp_path / name, times=times).read_bytes()
    properties = read_properties(name, data)
    assert [frame_number(videos.read_frame(io.BytesIO(data), properties, n)) for n in (0, 7, 13, 19)] == [0, 7, 13, 19]


@pytest.mark.parametrize("name", ["100_0306.AVI", pytest.param("ftyp3gp5.mp4", marks=pytest.mark.slow)])
def test_a_copy_for_browsers_is_upright_and_has_every_frame(shared_data, name):
    data, copy = (shared_data / "videos" / "consumer" / name).read_bytes(), io.BytesIO()
    properties = read_properties(name, data)
    list(videos.write_playable(io.BytesIO(data), properties, copy))
    converted = read_properties("copy.webm", copy.getvalue())
    assert [converted[key] for key in ("width", "height", "frames")] == [
        properties[key] for key in ("width", "height", "frames")
    ]


def test_every_valid_png_is_shown_at_its_size(shared_data):
    paths = [path for path in (shared_data / "pngsuite").rglob("*.png") if not path.name.startswith("x")]
    assert len(paths) == 161
    for path in paths:
        properties = read_properties(path.name, data := path.read_bytes())
        shown = Image.open(io.BytesIO(images.encode_for_browser(data, properties)[0]))
        assert (shown.mode, shown.size) == ("RGB", (properties["width"], properties["height"]))


def test_a_large_cloud_is_thinned_evenly(monkeypatch):
    monkeypatch.setattr(point_clouds, "MAX_POINTS_SHOWN", 1_000)
    points = sweep(20_000)
    points[:, 2] = np.arange(20_000) % 20
    properties = read_properties("a.bin", points.tobytes())
    sample = np.frombuffer(point_clouds.sample_points(io.BytesIO(points.tobytes()), properties), "<f4").reshape(-1, 3)
    assert (len(sample), len(set(sample[:, 2]))) == (pytest.approx(1_000, rel=0.1), 20)
