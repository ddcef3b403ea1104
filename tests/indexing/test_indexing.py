import hashlib
import os

import pytest
import urllib3

from scenebox import InvalidInput, NotFound, PermissionDenied
from tests.support.images import by_path, encoded, picture, streamed, write_image, write_images


def counts(report):
    return report.added, report.updated, report.unchanged, report.missing


def test_an_asset_has_its_digest_size_and_address(sec, tmp_path):
    path = write_image(tmp_path / "a b" / "é.JPG", size=(40, 30))
    sec.index(tmp_path)
    [asset] = sec.search()
    assert asset["metadata"]["asset"] == {
        "id": asset["id"],
        "type": "image",
        "uri": str(path),
        "path": "a b/é.JPG",
        "name": "é.JPG",
        "folder": "a b",
        "tags": [],
        "bytes": path.stat().st_size,
        "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
        "format": "jpg",
        "mode": "RGB",
        "width": 40,
        "height": 30,
        "orientation": 1,
    }


def test_broken_files_are_listed_together_and_stop_nothing(sec, tmp_path):
    write_images(tmp_path, 10)
    whole = encoded(picture(0, (300, 300)))
    (tmp_path / "half.jpg").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<!DOCTYPE html><title>404</title>")
    os.mkfifo(tmp_path / "pipe.jpg")
    (tmp_path / "dangling.jpg").symlink_to("gone.jpg")
    (tmp_path / os.fsdecode(b"latin\xe9.jpg")).write_bytes(whole)
    (tmp_path / "._0001.jpg").write_text("a resource fork, which is no problem")
    report = sec.index(tmp_path)
    assert report.added == sec.count() == 10
    reasons = {problem["path"]: problem["reason"] for problem in report.problems}
    expected = {"half": "truncated", "empty": "empty", "page": "web page", "pipe": "regular", "dangling": "not exist"}
    expected["latin\ufffd"] = "UTF-8"
    assert reasons.keys() == {f"{name}.jpg" for name in expected}
    assert all(words in reasons[f"{name}.jpg"] for name, words in expected.items())


@pytest.mark.slow
def test_a_second_run_sees_what_changed_and_keeps_what_vanished(sec, tmp_path):
    changed, vanishing, touched, *_ = write_images(tmp_path, 1_200, (8, 8))
    assert counts(sec.index(tmp_path)) == (1_200, 0, 0, 0)
    sec.add_assets([{"uri": vanishing, "annotations": [{"label": "kept"}]}])
    write_image(changed, seed=9_999, size=(9, 9))
    original = vanishing.read_bytes()
    vanishing.unlink()
    (tmp_path / "1199.jpg").unlink()
    touched.touch()
    write_image(tmp_path / "new.png")

    assert counts(sec.index(tmp_path)) == (1, 1, 1_197, 2)
    assert by_path(sec, "asset.width = 9").keys() == {changed.name}
    assert by_path(sec, 'asset.missing = true and object(label = "kept")').keys() == {vanishing.name}
    vanishing.write_bytes(original)
    assert counts(sec.index(tmp_path)) == (0, 1, 1_199, 1)


@pytest.mark.slow
def test_other_spellings_of_a_source_add_nothing(sec, tmp_path):
    write_images(tmp_path / "photos" / "inner", 3)
    (tmp_path / "shortcut").symlink_to(tmp_path / "photos")
    sec.index(tmp_path / "photos")
    for spelling in ("photos/", "shortcut", "photos/inner", "photos/inner/..", "."):
        assert sec.index(f"{tmp_path}/{spelling}").added == 0
    assert sec.index((tmp_path / "photos").as_uri()).unchanged == sec.count() == 3


def test_nothing_outside_a_source_is_read(sec, tmp_path):
    secret = write_image(tmp_path / "source-private" / "secret.jpg", seed=1)
    inside = write_image(tmp_path / "source" / "inside.jpg")
    source = inside.parent
    (source / "file-link.jpg").symlink_to(secret)
    (source / "folder-link").symlink_to(secret.parent)
    (source / "loop").symlink_to(source)
    (source / "twin.jpg").symlink_to(inside)
    report = sec.index(source)
    assert by_path(sec).keys() == {"inside.jpg", "twin.jpg"}
    assert [problem["path"] for problem in report.problems] == ["file-link.jpg", "folder-link", "twin.jpg"]

    for uri in (secret, source / ".." / "source-private" / "secret.jpg", source / "folder-link" / "secret.jpg"):
        for probe in (True, False):
            with pytest.raises(PermissionDenied, match="outside the project's sources"):
                sec.add_assets([{"uri": uri}], probe=probe)
    with pytest.raises(PermissionDenied, match="leads out of the source"):
        sec.add_assets([{"uri": source / "file-link.jpg"}])

    [url] = sec.get_asset_manager().get_url_in_batch([by_path(sec)["inside.jpg"]["id"]]).values()
    inside.unlink()
    inside.symlink_to(secret)
    assert urllib3.request("GET", url).status == 403


def test_a_source_around_the_data_directory_does_not_open_it(server, sec):
    write_image(server.data_dir / "store" / "of-another-project.jpg")
    assert sec.index(server.data_dir.parent).added == 0
    ids = sec.add_assets([{"uri": server.data_dir / "admin-token"}], probe=False)
    [url] = sec.get_asset_manager().get_url_in_batch(ids).values()
    assert urllib3.request("GET", url).status == 403


@pytest.mark.parametrize(
    ("source", "error", "words"),
    [
        ("/no/such/folder", NotFound, "as the server sees it"),
        (__file__, InvalidInput, "is a file"),
        ("http://127.0.0.1:9/images", InvalidInput, "s3://bucket/prefix"),
        ("s3://bucket/a/../b", InvalidInput, "'..' part"),
        (" ", InvalidInput, "empty"),
    ],
)
def test_an_unusable_source_is_named(sec, source, error, words):
    with pytest.raises(error, match=words):
        sec.index(source)


def test_a_path_pattern_becomes_metadata(sec, tmp_path):
    write_image(tmp_path / "2024" / "drive_7" / "cam_left_0012.JPG")
    write_image(tmp_path / "stray.jpg")
    report = sec.index(tmp_path, path_pattern="{drive}/cam_{camera}_{frame}.jpg")
    assert sec.count('drive = "drive_7" and camera = "left" and frame = "0012"') == 1
    assert [problem["path"] for problem in report.problems] == ["stray.jpg"]
    with pytest.raises(InvalidInput, match="brace"):
        sec.index(tmp_path, path_pattern="{drive/x.jpg")


def test_odd_keys_in_a_bucket_keep_their_own_bytes(s3, s3_sec):
    bucket = s3.new_bucket()
    names = ["a b.jpg", "a+b.jpg", "a%20b.jpg", "a#1?.jpg", "é.jpg", "a&b=c;'\".jpg"]
    files = {name: encoded(picture(seed)) for seed, name in enumerate(names)}
    for name, data in files.items():
        s3.put(bucket, f"photos/{name}", data)
    s3.put(bucket, "photos-private/other.jpg", files["a b.jpg"])
    assert s3_sec.index(f"s3://{bucket}/photos/", set_id="odd").added == len(files)

    samples = streamed(s3_sec.get_streamable_set("odd"), decode="bytes")
    urls = s3_sec.get_asset_manager().get_url_in_batch(s3_sec.assets_in_set("odd"))
    for name, (data, metadata, _) in samples.items():
        assert data == files[name] == urllib3.request("GET", urls[metadata["asset"]["id"]]).data
    with pytest.raises(PermissionDenied):
        s3_sec.add_assets([{"uri": f"s3://{bucket}/photos-private/other.jpg"}])
    with pytest.raises(NotFound, match="bucket"):
        s3_sec.index("s3://no-such-bucket/photos")


def test_sizes_are_upright(sec, shared_data):
    assert sec.index(shared_data / "exif-orientation").added == 18
    assert sec.count('asset.name matches "Landscape*" and asset.width = 1800 and asset.height = 1200') == 9
    assert sec.count('asset.name matches "Portrait*" and asset.width = 1200 and asset.height = 1800') == 9


def test_every_invalid_png_is_refused_and_every_valid_one_taken(sec, shared_data):
    report = sec.index(shared_data / "pngsuite" / "png")
    assert report.added == 161
    assert [problem["path"][0] for problem in report.problems] == ["x"] * 14
