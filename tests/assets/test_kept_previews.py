"""Previews of huge images are made once and in bounded memory, and all are shown when they cannot be kept."""

import errno
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest
from PIL import Image

from curation.assets import previews
from curation.formats import images
from curation.storage import folder
from scenebox.images import ORIENTATION_TAG, turn_upright, upright_rgb
from tests.support.images import encoded, picture, write_image


def test_a_huge_image_is_converted_once_for_all_who_open_it(server, sec, tmp_path, monkeypatch):
    monkeypatch.setattr(previews, "_HUGE_PIXELS", 1_000)
    monkeypatch.setattr(images, "_MAX_LOSSLESS_PIXELS", 1_000)
    monkeypatch.setattr(images, "encode_for_browser", encode := mock.Mock(wraps=images.encode_for_browser))
    picture(0, (400, 300)).save(tmp_path / "a.png")
    sec.index(tmp_path, set_id="s")
    sec.commit_set("s")
    project, browser = f"{server.url}/projects/{sec.project}", server.browser()
    urls = [f"{project}/assets/{sec.assets_in_set('s')[0]}/picture", f"{project}/sets/s@v1/samples/0/picture?full=1"]
    with ThreadPoolExecutor(6) as pool:
        [content] = {answer.content for answer in pool.map(browser.get, urls * 3)}
    assert (Image.open(io.BytesIO(content)).size, encode.call_count) == ((400, 300), 1)


@pytest.mark.parametrize(("mode", "orientation"), [("RGB", 1), ("RGBA", 6), ("P", 3), ("1", 8), ("LA", 5)])
def test_shrinking_in_strips_gives_the_pixels_of_shrinking_at_once(monkeypatch, mode, orientation):
    source = Image.fromarray(np.random.default_rng(0).integers(0, 256, (203, 301, 4), np.uint8)).convert(mode)
    (exif := Image.Exif())[ORIENTATION_TAG] = orientation
    data = encoded(source, "PNG", exif=exif)
    monkeypatch.setattr(images, "_MAX_PIXELS_AT_ONCE", 0)
    monkeypatch.setattr(images, "_PIXELS_PER_STRIP", 5_000)
    shrunk = images.decode_downscaled(data, 128)
    assert shrunk.size == ((86, 128) if orientation >= 5 else (128, 86))
    whole = turn_upright(upright_rgb(source, for_display=True).resize((128, 86)), orientation)
    assert np.abs(np.asarray(shrunk, int) - np.asarray(whole, int)).max() <= 1


MEASURE = """
import re, sys
from curation.formats import images
facts = {"format": sys.argv[1][-3:], "orientation": 1, "mode": "RGB", "width": 12_000, "height": 8_400}
images.encode_for_browser(open(sys.argv[1], "rb").read(), facts)
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.long
@pytest.mark.parametrize(("name", "mode", "megabytes"), [("a.jpg", "RGB", 250), ("a.png", "RGBA", 700)])
def test_100_megapixels_take_bounded_memory(tmp_path, name, mode, megabytes):
    Image.new(mode, (12_000, 8_400), "teal").save(tmp_path / name, compress_level=1)
    peak = subprocess.run([sys.executable, "-c", MEASURE, tmp_path / name], check=True, capture_output=True).stdout
    assert int(peak) // 1_024 < megabytes


def test_thumbnails_are_shown_from_a_full_store_and_kept_once_there_is_room(server, sec, tmp_path):
    write_image(tmp_path / "a.jpg")
    sec.index(tmp_path, set_id="s")
    sec.commit_set("s")
    project, browser = f"{server.url}/projects/{sec.project}", server.browser()
    urls = [f"{project}/assets/{sec.assets_in_set('s')[0]}/thumbnail", f"{project}/sets/s@v1/samples/0/picture"]
    with mock.patch.object(folder, "atomic_write", side_effect=OSError(errno.ENOSPC, "No space left on device")):
        assert {browser.get(url).content[:2] for url in urls} == {b"\xff\xd8"}
        refused = server.api("POST", f"projects/{sec.project}/uploads/?name=a.csv", body=b"a")
    assert refused.status == 503 and "is full (No space left on device)" in refused.json()["error"]["message"]
    assert sec.storage()["thumbnails"] == 0
    assert len(browser.get(urls[0]).content) == sec.storage()["thumbnails"]
