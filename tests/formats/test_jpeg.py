"""The quick check of JPEGs agrees with the one that decodes them."""

import random

import pytest

from curation.formats import jpeg
from curation.formats.images import read_image_info
from scenebox.errors import InvalidInput
from tests.support.images import encoded, picture


def read(reader, data):
    try:
        return reader(data)
    except InvalidInput:
        return None


@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 1}, {"progressive": True}])
def test_whole_cut_and_damaged_files_get_the_same_facts_or_are_refused_alike(options):
    whole, rng = encoded(picture(1), **options), random.Random(0)
    files = [whole, whole + bytes(9), whole[:-2], whole[:-40], whole[:100]]
    for _ in range(300):
        at = rng.choice([rng.randrange(3, len(whole)), rng.randrange(len(whole) - 60, len(whole))])
        files.append(whole[:at] + rng.choice([b"", b"\xff"]) + rng.randbytes(1) + whole[at + 1 :])
    expected = [read(read_image_info, data) for data in files]
    assert [read(jpeg.read_jpeg_info, memoryview(data)) for data in files] == expected
    assert expected[0] and None in expected[5:]


def test_the_pictures_of_one_camera_are_decoded_once(monkeypatch):
    decoded = []
    monkeypatch.setattr(jpeg, "read_image_info", lambda data: decoded.append(data) or read_image_info(data))
    files = [encoded(picture(seed, (33, 17))) for seed in range(3)]
    assert [jpeg.read_jpeg_info(memoryview(data))["width"] for data in files] == [33] * 3
    assert len(decoded) == 1
