"""Streams with `short_side` or `long_side`: what they yield, what they store, and how their copies are evicted."""

import io
import json
import shutil

import numpy as np
import pytest
from django.utils import timezone
from PIL import Image, ImageDraw

from curation.sets import parts
from scenebox import IntegrityError, InvalidInput
from scenebox.clients import streaming as client
from scenebox.geometry import decode_mask, encode_mask
from scenebox.images import ORIENTATION_TAG, turn_upright
from scenebox.loader import StreamableSet, mix
from streaming import packing, planning, resizing
from tests.streaming.helpers import ids_in, list_files, pack_in_format_1
from tests.support.images import encoded, streamed, write_image, write_images
from tests.support.media import write_video

FEW = 'asset.name < "0010"'


@pytest.fixture
def photos(sec, tmp_path):
    """Index 40 images of 96x64 as the set `s`, each with a box and a weight, and return their paths."""
    paths = write_images(tmp_path / "images", 40, (96, 64))
    sec.index(tmp_path / "images", set_id="s")
    sec.add_assets(
        {"uri": str(path), "metadata": {"w": 1}, "annotations": [{"label": "ab"[n % 2], "bbox": [8, 4, 40, 20]}]}
        for n, path in enumerate(paths)
    )
    return paths


def count_written(server, sec):
    """Return how many originals each pack job has stored, and how many copies."""
    results = [job["result"] for job in server.jobs(sec, "pack_media")]
    return [(result["media_packed"], result.get("images_resized", 0)) for result in results]


def get_shapes(streamable_set, **options):
    return {image.shape for images, _, _ in streamable_set.batches(7, **options) for image in images}


def let_urls_expire(monkeypatch):
    now = timezone.now()
    monkeypatch.setattr("streaming.eviction.get_oldest_valid_signature", lambda: now)


@pytest.mark.slow
def test_geometry_matches_the_copy_in_every_orientation(sec, tmp_path):
    left, top, right, bottom = 50, 31, 210, 122
    upright = Image.new("RGB", (403, 301))
    ImageDraw.Draw(upright).rectangle((left, top, right - 1, bottom - 1), "white")
    corners = [[left, top], [right, top], [right, bottom], [left, bottom]]
    annotations = [
        {"label": "x", "bbox": [left, top, right - left, bottom - top], "area": (right - left) * (bottom - top)},
        {"label": "x", "polygons": [corners]},
        {"label": "x", "points": corners},
        {"label": "x", "keypoints": [[*corner, 2] for corner in corners]},
        {"label": "x", "mask": encode_mask(np.asarray(upright)[..., 0] > 0)},
        {"label": "x", "area": 7},
    ]
    (folder := tmp_path / "images").mkdir()
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[ORIENTATION_TAG] = orientation
        stored = turn_upright(upright, {6: 8, 8: 6}.get(orientation, orientation))
        (folder / f"{orientation}.jpg").write_bytes(encoded(stored, exif=exif, quality=95))
    sec.index(folder, set_id="s")
    sec.add_assets({"uri": str(path), "annotations": annotations} for path in folder.iterdir())

    samples = streamed(sec.get_streamable_set("s", short_side=50))
    assert len(samples) == 8
    for name, (image, metadata, found) in samples.items():
        asset, by_type = metadata["asset"], {annotation["type"]: annotation for annotation in found}
        assert (asset["width"], asset["height"], asset["orientation"]) == (403, 301, int(name[0]))
        assert (asset["resized_height"], asset["resized_width"]) == image.shape[1:] == (50, 67)
        # Each edge is measured by how much of the pixels between it and the middle is white.
        white = image[1].numpy() / 255
        row, column = white[13], white[:, 22]
        edges = [22 - row[:22].sum(), 13 - column[:13].sum(), 22 + row[22:].sum(), 13 + column[13:].sum()]
        rows, columns = np.nonzero(mask := decode_mask(by_type["mask"]["mask"]))
        x, y, width, height = by_type["box"]["bbox"]
        outlines = [
            [[x, y], [x + width, y + height]],
            by_type["polygon"]["polygons"][0],
            by_type["polyline"]["points"],
            [point[:2] for point in by_type["keypoints"]["keypoints"]],
            [[columns.min(), rows.min()], [columns.max() + 1, rows.max() + 1]],
        ]
        for outline in outlines:
            assert [*np.min(outline, 0), *np.max(outline, 0)] == pytest.approx(edges, abs=0.5)
        assert mask.shape == (50, 67)
        assert by_type["box"]["attributes"]["area"] == pytest.approx(width * height)
        assert by_type["classification"]["attributes"]["area"] == 7


@pytest.mark.slow
def test_copies_are_made_once_for_the_project_and_no_original_is_packed(server, sec, photos, monkeypatch):
    monkeypatch.setattr(packing, "_MAX_IMAGES_PER_CHUNK", 8)
    monkeypatch.setattr(parts, "MAX_MEAN_ROWS", 25)
    first = sec.get_streamable_set("s", short_side=16)
    assert get_shapes(first) == {(3, 16, 24)}
    assert len(list_files(server, sec, "media")) >= 5
    sizes = sec.storage()
    assert (sizes["media"], sizes["resized"]) == (
        0,
        sum(path.stat().st_size for path in list_files(server, sec, "media")),
    )

    write_image(photos[0].with_name("new.jpg"), seed=500, size=(96, 64))
    sec.index(photos[0].parent, set_id="s")
    sec.tag(["seen"], query="")
    second = sec.get_streamable_set("s", short_side=16)
    assert len(streamed(second)) == 41
    assert len(streamed(second.filter(FEW))) == len(streamed(sec.get_streamable_set(query=FEW, short_side=16))) == 10
    assert count_written(server, sec) == [(0, 40), (0, 1), (0, 0), (0, 0)]


@pytest.mark.slow
def test_each_setting_has_its_own_copies_which_come_from_packed_originals(server, sec, photos):
    originals = pack_in_format_1(server, sec, "s")
    order = ids_in(originals.batches(8, shuffle=True))
    shutil.rmtree(photos[0].parent)
    assert get_shapes(sec.get_streamable_set("s", long_side=48)) == {(3, 32, 48)}
    sec.get_streamable_set(query=FEW)
    rough, fine = (sec.get_streamable_set(query=FEW, short_side=32, quality=quality) for quality in (20, 99))
    assert 2 * rough[0][1]["asset"]["resized_bytes"] < fine[0][1]["asset"]["resized_bytes"]
    assert count_written(server, sec) == [(0, 40), (10, 0), (0, 10), (0, 10)]
    again = sec.get_streamable_set("s")
    assert (get_shapes(again), ids_in(again.batches(8, shuffle=True))) == ({(3, 64, 96)}, order)


@pytest.mark.slow
def test_what_needs_no_copy_streams_as_it_is(server, sec, tmp_path):
    folder = tmp_path / "media"
    kept = [write_image(folder / "small.png", 1, (40, 20)), write_video(folder / "clip.mp4")]
    write_image(folder / "large.png", 2, (80, 40))
    exif = Image.Exif()
    exif[ORIENTATION_TAG] = 6
    (folder / "turned.jpg").write_bytes(encoded(Image.new("RGB", (10, 16)), exif=exif))
    sec.index(folder, set_id="s")
    streamable_set = sec.get_streamable_set("s", short_side=20)
    samples = streamed(streamable_set, decode="bytes")
    for path in kept:
        content, metadata, _ = samples[path.name]
        assert content == path.read_bytes() and "resized_width" not in metadata["asset"]
    assert Image.open(io.BytesIO(samples["turned.jpg"][0])).size == (16, 10)
    assert count_written(server, sec) == [(2, 2)]
    suffixes = {
        json.loads(sample["json"])["metadata"]["asset"]["name"]: sample for sample in streamable_set.webdataset()
    }
    assert suffixes["large.png"]["jpg"] == samples["large.png"][0]

    # A batch is one array if the streamed images have one size, whatever the originals have.
    [(images, _, _)] = streamable_set.filter('asset.format = "png"').batches(2)
    assert images.shape == (2, 3, 20, 40)
    sec.get_streamable_set(query='asset.name = "small.png"')
    [(images, _, _)] = sec.get_streamable_set(query='asset.name = "small.png"', long_side=100).batches(2)
    assert images.shape == (1, 3, 20, 40)


@pytest.mark.slow
def test_every_kind_of_stream_has_the_copies(sec, photos, tmp_path):
    small, whole = sec.get_streamable_set("s", short_side=16), sec.get_streamable_set("s")
    for stream in (small.filter("asset.width = 96 and " + FEW), small.balanced(), small.weighted("w")):
        assert get_shapes(stream, shuffle=True) == {(3, 16, 24)}
    image, metadata, [annotation] = small[3]
    assert (image.size, annotation["bbox"]) == ((24, 16), [2, 1, 10, 5])
    assert small.get(metadata["asset"]["id"])[0] == image
    assert streamed(small, image_size=(32, 12))["0000.jpg"][2][0]["bbox"] == [1, 2, 5, 10]
    crops = sec.get_streamable_set("s", short_side=16, unit="object", classes=["b"])
    assert (len(crops), get_shapes(crops)) == (20, {(3, 5, 10)})

    mixed = mix([small, whole, sec.get_streamable_set("s", long_side=48)])
    shapes = {(3, 16, 24), (3, 64, 96), (3, 32, 48)}
    for stream, expected in ((small, {(3, 16, 24)}), (mixed, shapes)):
        stream.save_manifest(tmp_path / "saved")
        saved = StreamableSet.from_manifest(tmp_path / "saved", sec.public_key())
        assert get_shapes(saved, cache_dir=tmp_path / "cache") == expected
        assert ids_in(saved.batches(8, shuffle=True)) == ids_in(stream.batches(8, shuffle=True))
    with pytest.raises(InvalidInput, match="Self-contained shards hold originals"):
        small.shard_urls()


@pytest.mark.slow
def test_raw_values_and_targets_come_from_the_copy(sec, tmp_path):
    depths = np.arange(60 * 90, dtype=np.uint16).reshape(60, 90) * 12
    (path := tmp_path / "depth.png").write_bytes(encoded(Image.fromarray(depths), "PNG"))
    sec.index(tmp_path, set_id="s")
    sec.add_assets([{"uri": str(path), "annotations": [{"label": "x", "polygons": [[9, 6, 39, 6, 39, 30, 9, 30]]}]}])
    small = sec.get_streamable_set("s", short_side=20)
    [([image], _, [classes])] = small.batches(1, decode="raw", target="semantic")
    assert image.dtype == np.uint16 and np.array_equal(image[0], depths[1::3, 1::3])
    expected = np.full((20, 30), 255)
    expected[2:10, 3:13] = 0
    assert np.array_equal(classes, expected)
    [(_, _, [target])] = small.batches(1, decode="raw", target="detection", image_size=(40, 30))
    assert target["boxes"].tolist() == [[3, 4, 13, 20]]


@pytest.mark.slow
def test_a_box_without_an_area_never_yields_the_whole_copy(sec, photos):
    with pytest.warns(match="has no area"):
        sec.add_annotation(sec.assets_in_set("s")[0], {"label": "line", "bbox": [48.5, 4, 0, 20]})
    # The box lies inside a pixel of the original, and between two of the copy.
    write_image(photos[0], size=(97, 64))
    sec.index(photos[0].parent, set_id="s")
    assert len(sec.get_streamable_set("s", unit="object", classes=["line"])) == 1
    with pytest.warns(match="leaves out 1 annotations"):
        assert len(sec.get_streamable_set("s", unit="object", classes=["line"], short_side=16)) == 0


@pytest.mark.slow
def test_a_state_resumes_only_at_its_own_size(sec, photos):
    def make_loader(**size):
        return sec.get_streamable_set("s", **size).batches(8, shuffle=True)

    order, loader = ids_in(make_loader(short_side=16)), make_loader(short_side=16)
    next(iter(loader))
    state = json.loads(json.dumps(loader.state_dict()))
    assert state["resize"] == [{"short_side": 16, "quality": 90}]
    (resumed := make_loader(short_side=16)).load_state_dict(state)
    assert ids_in(resumed) == order[8:]
    for other in ({}, {"long_side": 16}, {"short_side": 16, "quality": 80}):
        with pytest.raises(InvalidInput, match=r"use get_streamable_set\(set_id='s@v1', short_side=16, quality=90\)"):
            make_loader(**other).load_state_dict(state)
    with pytest.raises(InvalidInput, match=r"is of the originals.*use get_streamable_set\(set_id='s@v1'\)"):
        resumed.load_state_dict(make_loader().state_dict())


@pytest.mark.slow
def test_training_outlives_an_eviction_in_its_order_even_if_the_new_copies_differ(server, sec, files, monkeypatch):
    streamable_set = sec.get_streamable_set("s", short_side=12)
    order = ids_in(streamable_set.batches(8, shuffle=True))
    before = sec.storage()["resized"]
    assert sec.evict_shards("s@v1")["bytes_freed"] > before
    assert list_files(server, sec, "media") == list_files(server, sec, "plans") == []

    encode = resizing._encode
    monkeypatch.setattr(resizing, "_encode", lambda *arguments: (encode(*arguments)[0] + bytes(30_000), "jpg"))
    assert ids_in(streamable_set.batches(8, shuffle=True)) == order
    assert ids_in(sec.get_streamable_set("s", short_side=12).batches(8, shuffle=True)) == order
    assert sec.storage()["resized"] > 10 * before


@pytest.mark.slow
def test_idle_copies_are_freed_unless_they_could_not_be_made_again(server, sec, photos, monkeypatch):
    def read_page():
        return server.browser().get(f"{server.url}/projects/{sec.project}/storage/").text

    streamable_set = sec.get_streamable_set("s", short_side=16)
    assert sec.free_storage()["bytes_freed"] == 0
    assert "<code>short_side=16, quality=90</code>" in read_page() and "Free up to" not in read_page()
    let_urls_expire(monkeypatch)
    assert "Free up to" in read_page()
    sec.free_storage()
    assert list_files(server, sec, "media") == list_files(server, sec, "plans") == []
    assert len(streamed(streamable_set)) == 40

    photos[0].unlink()
    found = sec.verify("s@v1")
    assert (len(found.lost), found.only_packed) == (1, [])
    with pytest.raises(IntegrityError, match=r"smaller copies of s@v1 are kept.*0000\.jpg"):
        sec.evict_shards("s@v1")
    let_urls_expire(monkeypatch)
    sec.free_storage()
    assert len(streamed(streamable_set)) == 40


@pytest.mark.slow
def test_a_copy_never_stands_in_for_its_original(server, sec, photos):
    original = photos[0].read_bytes()
    sec.get_streamable_set("s", short_side=16)
    photos[0].unlink()
    with pytest.raises(IntegrityError, match=r"0000\.jpg"):
        sec.get_streamable_set("s")
    photos[0].write_bytes(original)
    other = sec.get_streamable_set(query='asset.name != "0000.jpg"').version
    photos[20].unlink()
    sec.delete_version(other)
    assert len(streamed(sec.get_streamable_set("s"))) == 40


@pytest.mark.slow
def test_purging_an_asset_erases_its_copies(server, sec, photos, monkeypatch):
    def count_stored():
        return sum(secret in path.read_bytes() for path in list_files(server, sec, "media"))

    monkeypatch.setattr(planning, "MIN_WASTED_BYTES", 0)
    monkeypatch.setattr(planning, "_MAX_COST_RATIO", 0)
    first = sec.get_streamable_set("s", short_side=16)
    secret = streamed(first.filter(FEW), decode="bytes")["0000.jpg"][0]
    assert count_stored() == 2 and sec.storage()["copies"]
    sec.delete_assets('asset.name = "0000.jpg"')
    second = sec.get_streamable_set("s", short_side=16)
    assert len(sec.empty_trash().shards) == 2
    shutil.rmtree(photos[0].parent)
    sec.delete_version(first.version)
    assert count_stored() == 0
    assert (len(streamed(second)), get_shapes(second)) == (39, {(3, 16, 24)})


@pytest.mark.slow
def test_a_damaged_copy_is_named_and_made_again(server, sec, photos):
    streamable_set = sec.get_streamable_set("s", short_side=16)
    [path] = list_files(server, sec, "media")
    sound = path.read_bytes()
    path.write_bytes(sound[:700] + bytes([sound[700] ^ 1]) + sound[701:])
    with pytest.raises(IntegrityError, match=path.name):
        streamed(streamable_set)
    assert len(streamed(sec.get_streamable_set("s", short_side=16, force_recreate=True))) == 40
    assert count_written(server, sec) == [(0, 40), (0, 1)]


def test_an_image_that_cannot_be_resized_is_named(sec, photos, monkeypatch):
    open_image, damaged = resizing.open_image, photos[7].read_bytes()
    monkeypatch.setattr(resizing, "open_image", lambda data: open_image(data[:700] if data == damaged else data))
    with pytest.raises(IntegrityError, match=r"0007\.jpg \(Asset \d+: The image cannot be resized"):
        sec.get_streamable_set("s", short_side=16)


@pytest.mark.slow
def test_a_server_that_ignores_the_size_is_noticed(sec, photos, monkeypatch):
    streamable_set, fetch = sec.get_streamable_set("s", short_side=16), client._fetch_signed_manifest
    sec.evict_shards("s@v1")
    monkeypatch.setattr(client, "_fetch_signed_manifest", lambda to, body: fetch(to, body | {"short_side": None}))
    for call in (
        lambda: sec.get_streamable_set("s", short_side=16),
        lambda: streamable_set.filter(FEW),
        lambda: streamed(streamable_set),
    ):
        with pytest.raises(IntegrityError, match="has the originals, and not smaller copies with short_side=16"):
            call()


@pytest.mark.slow
def test_the_client_and_the_api_refuse_bad_sizes(server, sec):
    def post(**body):
        return server.api("POST", f"projects/{sec.project}/streamable-sets/", json={"query": "", **body})

    bad = [{name: value} for name in ("short_side", "long_side") for value in (0, -1, 2.5, True, 16_385, 10**30, "a")]
    bad += [{"quality": value, "short_side": 8} for value in (0, 101, 0.9, True, None)]
    for arguments in [*bad, {"short_side": 8, "long_side": 8}, {"quality": 80}]:
        with pytest.raises(InvalidInput, match=next(iter(arguments))):
            sec.get_streamable_set(query="", **arguments)
        response = post(formats=[2], **arguments)
        assert response.status == 400 and next(iter(arguments)) in response.data.decode()
    assert server.jobs(sec, "commit") == []
    assert "need format 2" in post(short_side=8).data.decode()
    assert list(sec.get_streamable_set(query="", short_side=np.int64(8)).batches(2)) == []
